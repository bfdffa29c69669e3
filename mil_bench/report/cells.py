"""The rows, columns and cells that every table is made of."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mil_bench.catalogue.datasets import DOMAINS, families
from mil_bench.metrics import METRICS, settled, withheld
from mil_bench.report.divergence import diverged
from mil_bench.report.prose import when
from mil_bench.settings.protocols import Protocol
from mil_bench.store.record import ModelInfo, Record


@dataclass(frozen=True)
class Row:
    """One model with one set of options and overrides. No two rows of a protocol have the same label."""

    label: str
    model: ModelInfo = field(compare=False)
    overrides: dict[str, object] = field(compare=False)

    @property
    def marked(self) -> str:
        return (
            self.label
            + when(self.model.graph, "†")
            + when(self.model.transductive, "‡")
            + when(self.model.reduced, "§")
        )


@dataclass(frozen=True)
class Column:
    """One dataset with one content. No two columns of a protocol have the same label."""

    label: str
    name: str
    fingerprint: str
    domain: str
    own_splits: bool
    family: str = ""
    accepted: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # each doubt's name and finding
    positive_unknown: bool = field(default=False, compare=False)  # it has two classes, and neither was named positive

    @property
    def listed(self) -> bool:
        return self.domain in DOMAINS and self.family in families()

    @property
    def group(self) -> str:
        """Its family's name, under which a report shows it. The user's own datasets go together."""
        return self.family if self.listed else "Digits" if self.domain == "digits" else "Your data"


@dataclass(frozen=True)
class Cell:
    """The folds of one row on one column, in order of repeat and fold."""

    records: tuple[Record, ...]
    folds: int
    repeats: int
    positive_unknown: bool = False  # as its column says
    resampled: dict[str, np.ndarray] = field(default_factory=dict, init=False, compare=False)  # see bootstrap.py

    @cached_property
    def finished(self) -> list[Record]:
        return [record for record in self.records if record.error is None]

    @property
    def expected(self) -> int:
        return self.folds * self.repeats

    @property
    def whole(self) -> bool:
        return len(self.finished) == self.expected

    @property
    def status(self) -> str:
        """What stands in a table in place of the score of a cell that is not whole."""
        if len(self.finished) < len(self.records):
            return f"failed {len(self.records) - len(self.finished)}/{self.expected}"
        return f"partial {len(self.finished)}/{self.expected}"

    @property
    def reason(self) -> str:
        errors = dict.fromkeys(" ".join(record.error.split()) for record in self.records if record.error)
        reason = "; ".join(errors) or f"{self.expected - len(self.finished)} of {self.expected} folds not yet run"
        return reason if len(reason) <= 240 else reason[:237] + "..."

    @cached_property
    def diverged(self) -> bool:
        """Whether it has a score, and a fold that diverged is part of it."""
        return self.whole and any(map(diverged, self.records))

    def score(self, record: Record, metric: str) -> float | None:
        """The score of one of the cell's folds. None where it is undefined or withheld."""
        return None if withheld(metric, self.positive_unknown) else record.score(metric)

    def scores(self, metric: str) -> np.ndarray:
        """The score in each fold where it is defined. Empty unless the cell is whole."""
        values = [self.score(record, metric) for record in self.finished] if self.whole else []
        return np.array([value for value in values if value is not None], dtype=float)

    def predicting(self, predictions: Iterable[list[list[float]]], **fields: Any) -> "Cell":
        """The same folds with other predictions, which no training stands behind."""
        fields |= {name: {} for name in ("scores", "history", "seconds", "notes", "environment")}
        fields |= {"tuning": None, "external": None, "epoch": 0, "parameters": 0}
        pairs = zip(self.records, predictions, strict=True)
        return replace(self, records=tuple(replace(record, probabilities=rows, **fields) for record, rows in pairs))

    @property
    def has_one_test_set(self) -> bool:
        """Whether all folds test the same bags. A bootstrap then takes the place of the spread over folds."""
        return self.whole and all(record.test == self.records[0].test for record in self.records)

    @cached_property
    def held_out(self) -> tuple[tuple[tuple[str, ...], ...], ...]:
        """For each fold, its test bags and the bags on which it was tuned."""
        return tuple((tuple(r.test), tuple(r.tuning.bags if r.tuning else ())) for r in self.records)

    def first(self, repeats: int) -> "Cell":
        if repeats == self.repeats:
            return self
        return replace(self, records=tuple(r for r in self.records if r.repeat < repeats), repeats=repeats)


def on_commonest_folds(cells: Collection[Cell]) -> Cell:
    """One of the cells whose folds most of them share. In a tie the ids of the bags decide, and not a cell's place."""
    counts = Counter(cell.held_out for cell in cells)
    return max(cells, key=lambda cell: (counts[cell.held_out], cell.held_out))


def mean(values: np.ndarray) -> float:
    """The mean, rounded so that the order of the sum breaks no tie. NaN for no values."""
    return settled(float(values.mean()), np.abs(values).max()) if len(values) else np.nan


@dataclass(frozen=True)
class Comparison:
    """Rows by columns under one protocol."""

    protocol: Protocol
    rows: list[Row]
    columns: list[Column]
    cells: dict[tuple[Row, Column], Cell]
    notes: tuple[str, ...] = ()
    task: str = "classification"
    ensembles: dict[Column, Cell] = field(default_factory=dict)  # under `tuned`; see ensemble.py

    def among(self, rows: list[Row], columns: list[Column] | None = None) -> "Comparison":
        """These rows alone. In each column, every cell is cut to the repeats that all of them were asked to run."""
        cells, uneven = {}, []
        for column in self.columns if columns is None else columns:
            present = {row: self.cells[row, column] for row in rows if (row, column) in self.cells}
            repeats = {cell.repeats for cell in present.values()}
            cells.update({(row, column): cell.first(min(repeats)) for row, cell in present.items()})
            if len(repeats) > 1:
                uneven.append(column.label)
        note = f"On {', '.join(uneven)}, some models have more repeats than others. Only the shared repeats are used."
        columns = list(dict.fromkeys(column for _, column in cells))
        rows = [row for row in rows if any((row, column) in cells for column in columns)]
        return replace(self, rows=rows, columns=columns, cells=cells, notes=(note,) if uneven else ())

    def around(self, places: Iterable[tuple[Row, Column]]) -> "Comparison":
        """The rows and the columns that hold any of these places."""
        rows, columns = map(set, zip(*places, strict=True))
        return self.among([row for row in self.rows if row in rows], [c for c in self.columns if c in columns])

    def down(self, column: Column) -> list[Cell | None]:
        """A column's cell in each row, or None where it was not run."""
        return [self.cells.get((row, column)) for row in self.rows]

    def across(self, row: Row, columns: Iterable[Column]) -> dict[Column, Cell]:
        """The cells that a row has in these columns."""
        return {column: self.cells[row, column] for column in columns if (row, column) in self.cells}

    def whole_cells(self, column: Column) -> dict[Row, Cell]:
        return {row: cell for row in self.rows if (cell := self.cells.get((row, column))) and cell.whole}

    def frame(self, values: dict[tuple[Row, Column], float]) -> pd.DataFrame:
        """Values by row label and column label, with NaN in the gaps."""
        grid = [[values.get((row, column), np.nan) for column in self.columns] for row in self.rows]
        return pd.DataFrame(grid, [row.label for row in self.rows], [c.label for c in self.columns], dtype=float)

    def means(self, metric: str) -> pd.DataFrame:
        return self.frame({place: mean(cell.scores(metric)) for place, cell in self.cells.items()})

    def decimals(self, metric: str, column: Column) -> int:
        """How many decimals every score, spread and difference on this dataset is shown with."""
        return METRICS[metric].decimals(mean(cell.scores(metric)) for cell in self.whole_cells(column).values())

    def labelled(self, labels: Collection[str]) -> list[Column]:
        """The columns that have these labels."""
        return [column for column in self.columns if column.label in labels]

    def row(self, label: str) -> Row:
        return next(row for row in self.rows if row.label == label)
