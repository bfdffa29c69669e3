"""Learning curves: each model's score against the number of training bags."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mil_bench.metrics import METRICS
from mil_bench.report.cells import Cell, Column, Comparison
from mil_bench.report.collect import collect
from mil_bench.report.context import Context
from mil_bench.report.document import Picture, Section, Table
from mil_bench.report.figures.curves import Point, learning_curves
from mil_bench.report.figures.style import looks
from mil_bench.report.grouping import grouped
from mil_bench.report.paper_table import STRESS, score_table
from mil_bench.report.references import figure_caption
from mil_bench.report.scores import noting, score_entry
from mil_bench.store.record import Record

NESTING = "Each training size is a stratified part of the next, by whole patients, and all have the same test bags."


def size_of(record: Record) -> str:
    size = record.settings.get("train_size", 1.0)
    return f"{size} a class" if isinstance(size, int) else f"{100 * size:g}%"


def _with_size_in_dataset(record: Record) -> Record:
    """So that a size is a column, and not a row."""
    overrides = {name: value for name, value in record.overrides.items() if name != "train_size"}
    dataset = replace(record.dataset, name=f"{record.dataset.name}, {size_of(record)}")
    return replace(
        record, overrides=overrides, dataset=dataset, design={**record.design, "curve_of": record.dataset.name}
    )


def _training_bags(curves: Comparison, column: Column) -> float:
    cell = next(filter(None, curves.down(column)))
    return float(np.mean([record.train_size for record in cell.records]))


def _dataset(column: Column) -> str:
    return column.name.rpartition(", ")[0]


def by_size(records: Sequence[Record]) -> Comparison | None:
    """The models that were trained at several sizes on a dataset, with a column for each size."""
    owned = grouped(records, lambda record: record.owner).values()
    on_curves = [record for own in owned if len(set(map(size_of, own))) > 1 for record in own]
    if not on_curves:
        return None
    found = collect(list(map(_with_size_in_dataset, on_curves)))
    return found.among(found.rows, sorted(found.columns, key=lambda c: (_dataset(c), _training_bags(found, c))))


def table_of(curves: Comparison, metric: str, stress: str = STRESS) -> Table:
    table = score_table(curves, metric, "learning", "Learning curves", stress=stress)
    return noting(replace(table, in_title=()), [NESTING])


def _point(cell: Cell | None, metric: str) -> Point:
    """The score, between the ends of the spread that its table shows."""
    found = score_entry(cell, metric, 3)
    low, high = found.ends or (found.value, found.value)
    return low, found.value, high


def section(context: Context, records: Sequence[Record]) -> Section:
    found = Section("Learning curves")
    if (curves := by_size(records)) is None:
        return found
    shown = looks(curves.rows, curves.rows)
    for metric in context.metrics:
        found.tables.append(table := table_of(curves, metric))
        points = {
            dataset: {
                _training_bags(curves, column): [_point(cell, metric) for cell in curves.down(column)]
                for column in columns
            }
            for dataset, columns in grouped(curves.columns, _dataset).items()
        }
        heading = METRICS[metric].heading
        about = f"{heading}, as the mean over folds, against the mean number of training bags."
        bars = "Bars span one standard deviation over folds each way or, on one test set, the 95% bootstrap interval."
        caption = figure_caption(curves, curves.columns, about, bars, NESTING, metric=metric)
        draw = partial(learning_curves, points, heading, [shown[row.label] for row in curves.rows])
        found.pictures.append(Picture(table.name, table.title, caption, draw, metric))
    return found
