"""What a report is made of, before it takes any format. All text here is plain: the renderers escape it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Entry:
    """One cell of a table. `text` is for reading; `value`, `spread` and `remark` are for sorting and for CSV."""

    text: str
    value: float | None = None
    spread: float | None = None
    bold: bool = False
    remark: str = ""
    interval: tuple[float, float] | None = None


ABSENT = Entry("–")


def number(value: float | None, style: str = ".3f", bold: bool = False) -> Entry:
    if value is None or value != value:
        return ABSENT
    return Entry(format(value, style), float(value), bold=bold)


def amount(value: float | None) -> Entry:
    """A time or a size, to about three digits."""
    return number(value, ",.0f" if value and value >= 100 else ".3g" if value and value >= 0.1 else ".3f")


def with_interval(value: float, interval: tuple[float, float] | None, style: str = ".3f") -> Entry:
    text = format(value, style) + (f" [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else "")
    return Entry(text, value, interval=interval)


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

    def widths(self) -> list[int]:
        """Of each column, in characters."""
        return [max([len(name), *(len(row[i].text) for row in self.rows)]) for i, name in enumerate(self.header)]

    def parts(self, widths: list[int], limit: int, height: int | None = None) -> Iterator["Table"]:
        """Pieces whose `widths` add up to `limit` or less, where that can be done. Each repeats the first column."""
        pieces = [[0]]
        for start in range(1, len(self.header), self.together):
            run = list(range(start, start + self.together))
            if len(pieces[-1]) > 1 and sum(widths[i] for i in pieces[-1] + run) > limit:
                pieces.append([0])
            pieces[-1] += run
        height = height or len(self.rows)
        for piece in pieces:
            for top in range(0, len(self.rows), height):
                rows = [[row[i] for i in piece] for row in self.rows[top : top + height]]
                yield replace(self, header=[self.header[i] for i in piece], rows=rows)


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    commands: list[tuple[str, str]] = field(default_factory=list)  # what is missing, and the command that supplies it

    def __bool__(self) -> bool:
        return bool(self.text or self.tables or self.pictures or self.commands)
