"""Models by datasets: bag scores, and instance scores where the data has instance labels."""

from dataclasses import replace
from functools import partial

import numpy as np

from mil_bench.report import captions
from mil_bench.report.cells import Cell, Column, Comparison, Row
from mil_bench.report.context import Context
from mil_bench.report.document import Picture, Section
from mil_bench.report.figures.outcomes import kaplan_meier, out_of_fold, predicted_against_true
from mil_bench.report.figures.predictions import predictions
from mil_bench.report.scores import cell_table, score_table

_FIGURES = {
    "survival": (
        kaplan_meier,
        "kaplan-meier",
        "Kaplan–Meier curves",
        "Each test fold is parted at its median predicted risk, and the folds are pooled.",
    ),
    "regression": (
        predicted_against_true,
        "predicted",
        "Predicted against true",
        "Each bag as predicted by the fold that tested it. The line is equality.",
    ),
}


def section(context: Context) -> Section:
    main = context.main
    found = Section("Comparison", tables=[score_table(main, metric) for metric in context.metrics])
    scored = [place for place, cell in main.cells.items() if len(cell.scores("instance_auc"))]
    if scored:
        rows, columns = map(set, zip(*scored, strict=True))
        part = main.among([row for row in main.rows if row in rows], [c for c in main.columns if c in columns])
        caption = (
            f"{captions.setting(part)} AUC of each model's instance scores against the true instance labels of the "
            f"test bags. Training saw bag labels only. {captions.SPREAD} The best of a column is in bold, ties too."
        )
        table = cell_table(part, "instance-auc", "Instance AUC", caption, lambda cell: cell.scores("instance_auc"))
        if silent := [row.label for row in main.rows if row not in rows]:
            table.notes.append(f"No instance AUC is stored for {captions.listed(silent)}.")
        found.tables.append(replace(table, detail=True))
    if main.task in _FIGURES:
        _add_outcomes(found, main)
    elif len(main.columns) == 1:
        _add_predictions(found, context)
    return found


def _whole_cells(main: Comparison, column: Column) -> dict[Row, Cell]:
    return {row: cell for row in main.rows if (cell := main.cells.get((row, column))) and cell.whole}


def _add_outcomes(found: Section, main: Comparison) -> None:
    draw, name, title, meaning = _FIGURES[main.task]
    for number, column in enumerate(main.columns):
        if outcomes := {row.marked: out_of_fold(cell) for row, cell in _whole_cells(main, column).items()}:
            caption = f"{meaning} {captions.setting(main.among(main.rows, [column]))}{captions.marks(main)}"
            own = name + f"-{number + 1}" * bool(number)
            found.pictures.append(Picture(own, f"{title}: {column.label}", caption, partial(draw, outcomes)))


def _add_predictions(found: Section, context: Context) -> None:
    main, (column,) = context.main, context.main.columns
    if not (cells := _whole_cells(main, column)):
        return
    pooled = {
        row.label: tuple(map(np.concatenate, zip(*(record.arrays for record in cell.records), strict=True)))
        for row, cell in cells.items()
    }
    classes = next(iter(cells.values())).records[0].dataset.classes
    which = f"The positive class is {classes[1]}." if len(classes) == 2 else "Curves pool each class against the rest."
    caption = (
        f"The test predictions of all folds together, so an area can differ from a table's mean over folds. {which} "
        "Calibration has five bins of equal counts. Confusion matrices are of the named models; grey lines are the "
        f"others. {captions.setting(main)}{captions.marks(main)}"
    )
    title = f"ROC, precision–recall, calibration and confusion on {column.label}"
    found.pictures.append(Picture("predictions", title, caption, partial(predictions, pooled, classes, context.looks)))
