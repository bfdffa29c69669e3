"""Models by datasets: bag scores, and instance scores where the data has instance labels."""

from mil_bench.report import captions
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.scores import cell_table, score_table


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
    return found
