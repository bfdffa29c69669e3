"""A table's cells, whatever file they came from."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mil_bench.common.errors import InputError


def name_key(name: str) -> str:
    """A column's name without case, spaces and punctuation: `Slide ID` is `slide_id`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def name_keys(names: str) -> frozenset[str]:
    return frozenset(map(name_key, names.split()))


@dataclass(frozen=True)
class Unjoined:
    """What only one of a table and its --slide-table has."""

    rows: int  # of patients with no slide
    slides: int  # of patients with no row
    names: tuple[str, ...]  # those patients, and the slides that have no patient


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    names: list[str]
    columns: list[pa.Array]  # trimmed text, or the types of a Parquet file
    lines: np.ndarray  # where each row stands in the file, from 1
    unit: str = "line"
    decimal: str | None = None  # the decimal mark, where the format fixes it
    separator: str = ","
    positions: dict[str, int] = field(default_factory=dict)  # the columns of those roles that the layout fixes
    notes: tuple[str, ...] = ()
    outputs: tuple[int, ...] = ()  # columns that the format marks as labels, which are never features
    unwanted: tuple[int, ...] = ()  # other columns that are known to be no features
    nominal: tuple[int, ...] = ()  # columns that the format declares as categories
    # The values of the last columns, where the format is sparse. Their arrays in `columns` only give the type.
    matrix: sparse.csr_array | None = None
    unjoined: Unjoined | None = None  # set where the rows are those of a patient, once for each slide

    def __post_init__(self) -> None:
        if not len(self.lines):
            raise InputError(f"{self.path} has no rows of data.")

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def where(self, row: int, column: int | None = None) -> str:
        return f"{self.path}, {self.place(row)}" + ("" if column is None else f", column {self.names[column]!r}")

    def tally(self, rows: np.ndarray) -> str:
        """For a refusal that names the first of these rows: a sentence that counts them, if there are several."""
        lines = np.unique(self.lines[rows])
        if len(lines) < 2:
            return ""
        rest = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
        return f" There are {len(lines):,} such rows: {self.unit}s {', '.join(map(str, lines[:5]))}{rest}."

    @property
    def matrix_start(self) -> int:
        """The first column that is in `matrix`."""
        return len(self.names) - (0 if self.matrix is None else self.matrix.shape[1])

    def cells(self, column: int) -> pa.Array:
        if self.matrix is None or column < self.matrix_start:
            return self.columns[column]
        return pa.array(self.matrix[:, [column - self.matrix_start]].toarray().ravel())

    def rows(self, chosen: np.ndarray) -> "Table":
        start = self.matrix_start
        columns = [column.take(chosen) for column in self.columns[:start]] + self.columns[start:]
        matrix = None if self.matrix is None else self.matrix[chosen]
        return replace(self, columns=columns, lines=self.lines[chosen], matrix=matrix)

    def with_columns(self, columns: dict[str, pa.Array]) -> "Table":
        """A table of the same rows, with only these columns."""
        return Table(self.path, list(columns), list(columns.values()), self.lines, self.unit)

    def named(self, keys: Collection[str]) -> list[int]:
        return [column for column, name in enumerate(self.names) if name_key(name) in keys]

    def is_plain(self, column: int) -> bool:
        """Whether a column holds text or numbers. One of Parquet's may hold anything."""
        kind = self.columns[column].type
        return not (pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType))

    def is_text(self, column: int) -> bool:
        return self.is_plain(column) and not pa.types.is_primitive(self.columns[column].type)

    def strings(self, column: int) -> pa.Array:
        try:
            return pc.utf8_trim_whitespace(self.cells(column).cast(pa.large_string()).fill_null(""))
        except pa.ArrowException:
            raise InputError(
                f"{self.path}: column {self.names[column]!r} holds {self.columns[column].type}, which is neither "
                "text nor numbers. Leave it out with --ignore-columns."
            ) from None

    def coded(self, column: int) -> tuple[list[str], np.ndarray]:
        """A column's different texts in order of appearance, and each row's position among them."""
        encoded = self.strings(column).dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def meanings(self, column: int, meaning: Callable[[str], Hashable]) -> np.ndarray:
        """A number for each row, which is the same for cells that mean the same."""
        texts, codes = self.coded(column)
        numbers: dict[Hashable, int] = {}
        return np.array([numbers.setdefault(meaning(text), len(numbers)) for text in texts])[codes]


def text_column(texts: Sequence[str]) -> pa.Array:
    return pa.array(texts, pa.large_string())


class CellStore:
    """Collects rows of text at a few bytes a cell, where Python's strings would take sixty."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._chunks: list[pa.Array] = []
        self._pending: list[str] = []
        self.lines: list[int] = []

    def add(self, line: int, cells: list[str]) -> None:
        self._pending += cells
        self.lines.append(line)
        if len(self._pending) > 1_000_000:
            self._pack()

    def _pack(self) -> None:
        """Column after column within a chunk, which is small enough for the processor's cache."""
        cells, self._pending = pc.utf8_trim_whitespace(text_column(self._pending)), []
        self._chunks.append(cells.take(np.arange(len(cells)).reshape(-1, self.width).T.ravel()))

    def columns(self) -> list[pa.Array]:
        self._pack()
        chunks = [(chunk, len(chunk) // self.width) for chunk in self._chunks]
        return [pa.concat_arrays([chunk.slice(at * rows, rows) for chunk, rows in chunks]) for at in range(self.width)]
