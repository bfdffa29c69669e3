"""Models by datasets: bag scores, and instance scores where the data has instance labels."""

from mil_bench.report import captions
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.figures.outcomes import kaplan_meier, predicted_against_true
from mil_bench.report.scores import cell_table, score_table

_FIGURES = {
    "survival": (kaplan_meier, "Each test fold is parted at its median predicted risk, and the folds are pooled."),
    "regression": (predicted_against_true, "Each bag as predicted by the fold that tested it. The line is equality."),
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
        found.tables.append(table)
    for number, column in enumerate(main.columns if main.task in _FIGURES else []):
        draw, meaning = _FIGURES[main.task]
        if cells := {row.marked: cell for row in main.rows if (cell := main.cells.get((row, column))) and cell.whole}:
            caption = f"{meaning} {captions.setting(main.among(main.rows, [column]))}{captions.marks(main)}"
            found.pictures.append(draw(cells, f"-{number + 1}" * bool(number), column.label, caption))
    return found
