"""The row `ensemble` of a tuned report: models picked greedily on validation bags (Caruana et al., 2004)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mil_bench.metrics import merit
from mil_bench.report.cells import Cell, Column, Comparison, on_commonest_folds, on_shared_repeats
from mil_bench.store.record import ModelInfo, Record, Tuning

ROUNDS = 25
ENSEMBLE = ModelInfo("ensemble", "ensemble", {}, "1")


def select(members: Sequence[Tuning]) -> np.ndarray:
    """Each member's weight. A round adds the one that helps most, perhaps again, and the first best round is kept.

    Members that help equally share the round, so that none gains by its place in the list.
    """
    predictions = np.array([each.probabilities[each.chosen] for each in members])  # [members, bags, classes]
    merit_of = partial(merit, members[0].metrics, np.array(members[0].labels))
    total = np.zeros_like(predictions[0])
    counts = np.zeros(len(members))
    rounds = []
    for size in range(1, (ROUNDS if len(members) > 1 else 1) + 1):
        merits = np.array([merit_of((total + each) / size) for each in predictions])
        picked = merits == merits.max()
        total += predictions[picked].mean(0)
        counts += picked / picked.sum()
        rounds.append((merit_of(total / size), counts / size))
    return max(rounds, key=lambda each: each[0])[1]


def _by_predictions(member: tuple[str, Record]) -> tuple[Any, ...]:
    """A sum's last digit depends on the order of its terms, and can tip a tie. This order owes nothing to names."""
    _, record = member
    assert record.tuning
    return record.tuning.probabilities[record.tuning.chosen], record.probabilities


def ensembles(comparison: Comparison) -> dict[Column, Cell]:
    """For each column, the ensemble of the whole cells on its commonest folds. Its records' notes hold the weights."""
    found = {}
    for column in comparison.columns:
        cells = {row.label: cell for row, cell in comparison.whole_cells(column).items() if cell.records[0].tuning}
        if not cells:
            continue
        most = max(cell.records[0].train_size for cell in cells.values())  # of a learning curve, only the top counts
        cells = {
            label: cell
            for label, cell in cells.items()
            if "train_size" not in cell.records[0].settings or cell.records[0].train_size == most
        }
        cells = dict(zip(cells, on_shared_repeats(list(cells.values())), strict=True))
        usual = on_commonest_folds(cells.values())
        cells = {label: cell for label, cell in cells.items() if cell.held_out == usual.held_out}
        predictions, notes = [], []
        for records in zip(*(cell.records for cell in cells.values()), strict=True):
            members = dict(sorted(zip(cells, records, strict=True), key=_by_predictions))
            weights = select([record.tuning for record in members.values() if record.tuning])
            predictions.append(np.tensordot(weights, [record.arrays[1] for record in members.values()], 1).tolist())
            notes.append({label: float(weight) for label, weight in zip(members, weights, strict=True) if weight})
        cell = usual.predicting(predictions, model=ENSEMBLE, key="")
        records = tuple(replace(record, notes=shares) for record, shares in zip(cell.records, notes, strict=True))
        found[column] = replace(cell, records=records)
    return found
