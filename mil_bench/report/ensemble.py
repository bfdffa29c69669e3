"""The row `ensemble` of a tuned report: models picked greedily on validation bags (Caruana et al., 2004)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mil_bench.metrics import merit
from mil_bench.report.cells import Cell, Column, Comparison
from mil_bench.store.record import ModelInfo, Tuning

ROUNDS = 25
ENSEMBLE = ModelInfo("ensemble", "ensemble", {}, "1")


def select(members: Sequence[Tuning]) -> np.ndarray:
    """A weight for each. A round adds the member that helps most, perhaps again, and the first best round is kept."""
    predictions = np.array([each.probabilities[each.chosen] for each in members])  # [members, bags, classes]
    labels, counts = np.array(members[0].labels), np.zeros(len(members))
    total, best, weights = np.zeros_like(predictions[0]), -np.inf, counts
    for size in range(1, (ROUNDS if len(members) > 1 else 1) + 1):
        merits = [merit(members[0].metrics, labels, (total + each) / size) for each in predictions]
        pick = int(np.argmax(merits))
        total += predictions[pick]
        counts[pick] += 1
        if merits[pick] > best:
            best, weights = merits[pick], counts / size
    return weights


def _bags(cell: Cell) -> list[tuple[list[str], list[str]]]:
    return [(record.test, record.tuning.bags) for record in cell.records if record.tuning]


def ensembles(comparison: Comparison) -> dict[Column, Cell]:
    """Of the whole cells that share a column's commonest folds. Each record's notes hold the weights, by row label."""
    found = {}
    for column in comparison.columns:
        cells = {row.label: cell for row in comparison.rows if (cell := comparison.cells.get((row, column)))}
        cells = {label: cell for label, cell in cells.items() if cell.whole and cell.records[0].tuning}
        if not cells:
            continue
        cells = {label: cell.first(min(cell.repeats for cell in cells.values())) for label, cell in cells.items()}
        folds = list(map(_bags, cells.values()))
        cells = {label: cell for label, cell in cells.items() if _bags(cell) == max(folds, key=folds.count)}
        predictions, notes = [], []
        for records in zip(*(cell.records for cell in cells.values()), strict=True):
            weights = select([record.tuning for record in records if record.tuning])
            predictions.append(np.tensordot(weights, [record.arrays[1] for record in records], 1).tolist())
            notes.append({label: float(weight) for label, weight in zip(cells, weights, strict=True) if weight})
        cell = next(iter(cells.values())).predicting(predictions, model=ENSEMBLE, key="")
        records = tuple(replace(record, notes=own) for record, own in zip(cell.records, notes, strict=True))
        found[column] = replace(cell, records=records)
    return found
