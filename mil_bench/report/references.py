"""The `majority` row, and the marks on cells that have learned no more than it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mil_bench.metrics import METRICS, usual_metrics
from mil_bench.report.cells import Cell, Column, Comparison, mean, on_commonest_folds
from mil_bench.report.collect import by_protocol, collect
from mil_bench.store.record import Record

ONE_CLASS, NO_BETTER = "!", "?"


def _name(comparison: Comparison) -> str:
    return "majority" if comparison.task == "classification" else "constant"


def meanings(comparison: Comparison) -> dict[str, str]:
    return {ONE_CLASS: "predicts one class in most folds", NO_BETTER: f"is no better than the {_name(comparison)} row"}


def _constant(record: Record, cell: Cell) -> list[float]:
    """Format 1 did not store it, but there the other folds' test bags are this fold's training bags."""
    if record.constant is not None:
        return record.constant
    others = [other for other in cell.records if other.repeat == record.repeat and other is not record]
    counts = Counter(label for other in others for label in other.labels)
    return np.eye(len(record.dataset.classes))[max(sorted(counts), key=counts.__getitem__, default=0)].tolist()


def majority(cell: Cell) -> Cell:
    """A whole cell's folds, with every test bag given the largest class of the fold's training bags."""
    return cell.predicting([_constant(record, cell)] * len(record.test) for record in cell.records)


def reference_rows(comparison: Comparison) -> dict[str, dict[Column, Cell]]:
    """The rows that stand under the models, and are not ranked."""
    whole = {c: on_commonest_folds(own.values()) for c in comparison.columns if (own := comparison.whole_cells(c))}
    ensembles = {c: found.first(cell.repeats) for c, cell in whole.items() if (found := comparison.ensembles.get(c))}
    rows = {"ensemble": ensembles, _name(comparison): {column: majority(cell) for column, cell in whole.items()}}
    return {label: cells for label, cells in rows.items() if cells}


def marks(cell: Cell, metric: str) -> str:
    if not len(scores := cell.scores(metric)):
        return ""
    one_class = 2 * sum(bool(record.one_class) for record in cell.records) > len(cell.records)
    no_better = METRICS[metric].sign * (mean(scores) - mean(majority(cell).scores(metric))) <= 0
    return ONE_CLASS * one_class + NO_BETTER * no_better


def own_model_warnings(records: Sequence[Record]) -> list[str]:
    """A line for each of the user's models that has a mark."""
    lines = []
    for found in by_protocol(record for record in records if not record.model.revision.isdecimal()).values():
        table, metric = collect(found), usual_metrics(found[0].dataset.task)[0].name
        metric = "balanced_acc" if "class_weights" in found[0].settings else metric
        for row in table.rows:
            own = {column.label: marks(cell, metric) for (owner, column), cell in table.cells.items() if owner == row}
            faults = [
                f"{meaning} on {', '.join(names)}"
                for mark, meaning in meanings(table).items()
                if (names := [label for label, given in own.items() if mark in given])
            ]
            if faults:
                lines.append(
                    f"{row.label} {', and '.join(faults)} ({METRICS[metric].heading}). Look at its training loss "
                    "before you trust the score; another rate, or --protocol tuned, may help."
                )
    return lines
