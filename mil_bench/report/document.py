"""What a report is made of, before it takes any format. All text here is plain: the renderers escape it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mil_bench.report import captions
from mil_bench.report.cells import Column
from mil_bench.report.grouping import grouped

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

    @property
    def shown(self) -> float | None:
        """The value as its text rounds it."""
        return None if self.value is None else float(self.text.split()[0].replace(",", ""))


ABSENT = Entry("–")


def digits(value: float, style: str = ".3f") -> str:
    """The value in this format, but never "-0.000"."""
    return format(value, style.replace(".", "z.", 1) if style.lstrip("+").startswith(".") else style)


def number(value: float | None, style: str = ".3f") -> Entry:
    if value is None or value != value:
        return ABSENT
    return Entry(digits(value, style), float(value))


def with_spread(value: float, spread: float | None, style: str = ".3f") -> Entry:
    rest = "" if spread is None else f" ± {digits(spread, style.lstrip('+'))}"
    return Entry(digits(value, style) + rest, value, spread)


def with_seeds(found: Entry, spread: float | None, style: str = ".3f") -> Entry:
    """With the standard deviation over seeds, if there is one, after the rest."""
    if spread is None or found.value is None:
        return found
    return replace(found, text=f"{found.text} (±{digits(spread, style)})", seed_spread=spread)


def amount(value: float | None) -> Entry:
    """A time or a size, to about three digits."""
    return number(value, ",.0f" if value and value >= 100 else ".3g" if value and value >= 0.1 else ".3f")


def with_interval(value: float, interval: tuple[float, float] | None, style: str = ".3f") -> Entry:
    ends = f" [{digits(interval[0], style)}, {digits(interval[1], style)}]" if interval else ""
    return Entry(digits(value, style) + ends, value, interval=interval)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    notes: list[str] = field(default_factory=list)
    detail: bool = False  # folded away on the page
    together: int = 1  # a split keeps the columns after the first in runs of this many
    spread: str = "sd"  # what follows ±, as CSV heads it
    datasets: Sequence[Column] = ()  # those of the last runs of columns
    families: Sequence[str] = ()  # those of the last columns, where each stands for a whole family
    metric: str = ""  # if each metric of the report has such a table
    lowest_first: Collection[str] = ()  # the headings under which less is better
    rules: Sequence[int] = ()  # the rows that have a line above them. Sorting moves no row across one.
    upper: Sequence[str] = ()  # a heading over each heading; neighbours that share one are joined
    cites: Mapping[str, str] = field(default_factory=dict)  # a name in the first column or the header -> its key
    # For the columns from the second on that are not those of `datasets`: the datasets whose results each holds.
    behind: Sequence[Sequence[Column]] = ()
    sources: Mapping[str, str] = field(default_factory=dict)  # for the caption: a family of datasets -> its key

    @property
    def flat_header(self) -> list[str]:
        return [f"{over} {name}".strip() for over, name in zip(self.upper, self.header, strict=False)] or self.header

    @property
    def groups(self) -> list[str]:
        """For each column, the family of its dataset, or "" if it has none."""
        last = [column.group for column in self.datasets for _ in range(self.together)] or list(self.families)
        return [""] * (len(self.header) - len(last)) + last

    @property
    def datasets_by_column(self) -> list[Sequence[Column]]:
        """For each column, the datasets whose results it holds."""
        last = [[column] for column in self.datasets for _ in range(self.together)]
        neither = len(self.header) - 1 - len(self.behind) - len(last)
        return [(), *self.behind, *[()] * neither, *last]

    @property
    def doubts(self) -> list[str]:
        return captions.doubts(column for columns in self.datasets_by_column for column in columns)

    @property
    def validation_scored(self) -> list[str]:
        return captions.validation_scored(column for columns in self.datasets_by_column for column in columns)

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *self.doubts, *self.validation_scored, *captions.codes(self.datasets)]

    def over(self, datasets: Sequence[Column]) -> "Table":
        """The same table, in which every column that is not one dataset's draws on all of these."""
        return replace(self, behind=[datasets] * (len(self.header) - 1 - self.together * len(self.datasets)))

    def as_costs(self) -> "Table":
        """The same table as a detail, in every column of which less is better."""
        return replace(self, detail=True, lowest_first=self.header)

    def widths(self) -> list[int]:
        """The width of each column, in characters."""
        return [max([len(name), *(len(row[i].text) for row in self.rows)]) for i, name in enumerate(self.header)]

    def with_columns(self, places: list[int]) -> "Table":
        first = len(self.header) - self.together * len(self.datasets)
        numbers = dict.fromkeys((place - first) // self.together for place in places if place >= first)
        return replace(
            self,
            header=[self.header[place] for place in places],
            upper=[self.upper[place] for place in places if self.upper],
            rows=[[row[place] for place in places] for row in self.rows],
            datasets=[self.datasets[number] for number in numbers],
            behind=[self.behind[place - 1] for place in places if 0 < place <= len(self.behind)],
        )

    def by_family(self) -> list["Table"]:
        """A table of many datasets, as one for each family. Any other columns go with the first."""
        groups = self.groups
        found = grouped((place for place, group in enumerate(groups) if group), groups.__getitem__)
        if len(self.datasets) <= FEW_DATASETS or len(found) < 2:
            return [self]
        others = [place for place, group in enumerate(groups) if not group]
        return [
            replace(self.with_columns(others[: 1 if index else None] + places), title=f"{self.title}, {group}")
            for index, (group, places) in enumerate(found.items())
        ]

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

    def __bool__(self) -> bool:
        return bool(self.text or self.tables or self.pictures or self.commands)


@dataclass(frozen=True)
class Answer:
    """The top of a report, for one metric."""

    metric: str
    heading: str
    sentences: list[str]
    leaderboard: Table | None
    scores: dict[str, Any]  # what the page needs to rank a choice of models and families anew
