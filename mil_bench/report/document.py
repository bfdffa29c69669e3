"""What a report is made of, before it takes any format. All text here is plain: the renderers escape it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import isnan
from typing import Any

from mil_bench.report import captions
from mil_bench.report.cells import Column
from mil_bench.report.grouping import grouped
from mil_bench.report.notes import Note, as_notes, sentences
from mil_bench.report.prose import listed, when

Images = tuple[bytes, bytes]  # PNG and PDF
FEW_DATASETS = 8  # a table of more is parted by family


@dataclass(frozen=True)
class Entry:
    """One cell of a table. `text` is for reading; `value`, `spread` and `remark` are for sorting and for CSV."""

    text: str
    value: float | None = None
    spread: float | None = None
    bold: bool = False
    remark: str = ""
    interval: tuple[float, float] | None = None
    underlined: bool = False
    seed_spread: float | None = None
    spread_name: str = "sd"  # what follows ±, as CSV heads it
    contends: bool = False  # for the best of its column

    @property
    def ends(self) -> tuple[float, float] | None:
        """Those of its interval, or of its ±."""
        if self.value is None or self.spread is None:
            return self.interval
        return self.value - self.spread, self.value + self.spread

    @property
    def shown(self) -> float | None:
        """The value as its text rounds it."""
        return None if self.value is None else float(self.text.split()[0].replace(",", ""))


ABSENT = Entry("–")
WITHHELD = Entry("n/a", remark="depends on which class is positive: give --positive-class")


def digits(value: float, style: str = ".3f") -> str:
    """The value in this format, but never "-0.000"."""
    return format(value, style.replace(".", "z.", 1) if style.lstrip("+").startswith(".") else style)


def number(value: float | None, style: str = ".3f") -> Entry:
    if value is None or isnan(value):
        return ABSENT
    return Entry(digits(value, style), float(value))


def with_spread(value: float, spread: float | None, style: str = ".3f") -> Entry:
    rest = "" if spread is None else f" ± {digits(spread, style.lstrip('+'))}"
    return Entry(digits(value, style) + rest, value, spread)


def with_margin(value: float, margin: float, style: str = ".3f") -> Entry:
    """With half the width of its interval."""
    return replace(with_spread(value, margin, style), spread_name="margin")


def amount(value: float | None) -> Entry:
    """A time or a size, to about three digits."""
    return number(value, ",.0f" if value and value >= 100 else ".3g" if value and value >= 0.1 else ".3f")


def with_interval(value: float, interval: tuple[float, float] | None, style: str = ".3f") -> Entry:
    ends = when(interval, f" {only_interval(interval, style).text}")
    return Entry(digits(value, style) + ends, value, interval=interval)


def only_interval(ends: tuple[float, float] | None, style: str) -> Entry:
    if ends is None or isnan(ends[0]):
        return ABSENT
    return Entry(f"[{digits(ends[0], style)}, {digits(ends[1], style)}]", interval=ends)


def label_of(name: Entry) -> str:
    """The label of the row that starts with this entry."""
    return name.text.rstrip("†‡§")


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    subject: str  # the title, less the datasets
    caption: Sequence[Note | str]
    header: list[str]
    rows: list[list[Entry]]
    notes: Sequence[Note | str] = ()
    background: Sequence[Note | str] = ()  # further notes for a reader of the report, which a paper goes without
    behind: Sequence[Sequence[Column]] = ()  # for the columns from the second on: the datasets whose results each holds
    needs: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a heading or a row -> the rows that it rests on
    detail: bool = False  # folded away on the page
    together: int = 1  # a split keeps the columns after the first in runs of this many
    in_title: Sequence[Column] | None = None  # the datasets that its title names, if not all
    part: str = ""  # as in "1 of 2"
    metric: str = ""  # if each metric of the report has such a table
    lowest_first: Collection[str] = ()  # the headings under which less is better
    rules: Sequence[int] = ()  # the rows that have a line above them. Sorting moves no row across one.
    upper: Sequence[str] = ()  # a heading over each heading; neighbours that share one are joined
    cites: Mapping[str, str] = field(default_factory=dict)  # a name in the first column or the header -> its key
    sources: Mapping[str, str] = field(default_factory=dict)  # for the caption: a family of datasets -> its key
    ranking: Mapping[str, Any] | None = None  # for a leaderboard: what the page needs to rank a choice anew

    @property
    def flat_header(self) -> list[str]:
        return [f"{over} {name}".strip() for over, name in zip(self.upper, self.header, strict=False)] or self.header

    @property
    def datasets(self) -> list[Column]:
        return list(dict.fromkeys(column for columns in self.behind for column in columns))

    @property
    def title(self) -> str:
        datasets = self.datasets if self.in_title is None else self.in_title
        names = [column.label for column in datasets]
        where = listed(names) if len(names) <= 3 else f"{len(names)} datasets"
        if len(names) > 1 and all(column.listed for column in datasets):
            where = listed(dict.fromkeys(column.group for column in datasets))
        return self.subject + when(datasets, f" on {where}") + when(self.part, f" (part {self.part})")

    @property
    def all_notes(self) -> list[Note]:
        return as_notes([*self.notes, *captions.doubts(self.datasets), *captions.validation_scored(self.datasets)])

    def said(self, notes: Sequence[Note | str], escape: Callable[[str], str] = str) -> list[str]:
        return sentences(notes, [column.label for column in self.datasets], escape)

    def over(self, datasets: Sequence[Column]) -> "Table":
        """The same table, in which every column draws on all of these datasets."""
        return replace(self, behind=[datasets] * (len(self.header) - 1))

    def _with_notes(self, keep: Callable[[Note], bool]) -> "Table":
        caption, notes, background = (
            list(filter(keep, as_notes(each))) for each in (self.caption, self.notes, self.background)
        )
        return replace(self, caption=caption, notes=notes, background=background)

    def with_columns(self, places: list[int]) -> "Table":
        found = replace(
            self,
            header=[self.header[place] for place in places],
            upper=[self.upper[place] for place in places if self.upper],
            rows=[[row[place] for place in places] for row in self.rows],
            behind=[self.behind[place - 1] for place in places[1:] if self.behind],
        )
        gone = {column.label for column in set(self.datasets) - set(found.datasets)}
        return found._with_notes(lambda note: note.dataset not in gone)

    def without_empty_rows(self) -> "Table":
        kept = [place for place, row in enumerate(self.rows) if any(entry != ABSENT for entry in row[1:])]
        rows, rules = [self.rows[place] for place in kept], [sum(place < rule for place in kept) for rule in self.rules]
        gone = {label_of(row[0]) for row in self.rows} - {label_of(row[0]) for row in rows}
        return replace(self, rows=rows, rules=rules)._with_notes(lambda note: note.row not in gone)

    def by_family(self) -> list["Table"]:
        """A table with columns for many datasets, as one for each family. Any other columns go first, on their own."""
        groups = {place: own[0].group if len(own) == 1 else "" for place, own in enumerate(self.behind, 1)}
        found = grouped(groups, groups.__getitem__)
        if self.ranking or len(self.datasets) <= FEW_DATASETS or len(found) < 2:
            return [self]
        return [self.with_columns([0, *places]).without_empty_rows() for places in found.values()]

    def parts(self, widths: list[int], limit: int) -> Iterator["Table"]:
        """Pieces whose `widths` add up to `limit` or less, where that can be done. Each repeats the first column."""
        pieces = [[0]]
        for start in range(1, len(self.header), self.together):
            run = list(range(start, min(start + self.together, len(self.header))))
            if len(pieces[-1]) > 1 and sum(widths[i] for i in pieces[-1] + run) > limit:
                pieces.append([0])
            pieces[-1] += run
        return map(self.with_columns, pieces)


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    draw: partial[Images]  # its arguments are plain data, by which a later report can tell that it has not changed
    metric: str = ""


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    commands: list[tuple[str, str]] = field(default_factory=list)  # what is missing, and the command that supplies it
    files: dict[str, str] = field(default_factory=dict)  # further files, by name, to which it links
    open: bool = False  # not folded away on the page

    def __bool__(self) -> bool:
        return bool(self.text or self.tables or self.pictures or self.commands)


@dataclass(frozen=True)
class Answer:
    """The top of a report, for one metric."""

    metric: str
    heading: str
    sentences: list[str]
    leaderboard: Table | None
