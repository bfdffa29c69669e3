"""The comparison table for a terminal."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from mil_bench.report.cells import check_metrics
from mil_bench.report.collect import by_protocol, collect
from mil_bench.report.document import Table
from mil_bench.report.render.escape import one_line
from mil_bench.report.scores import score_table
from mil_bench.report.studies import divide
from mil_bench.store.record import Record

WIDTH = 100


def terminal_table(records: Sequence[Record], metric: str = "acc") -> str:
    """Models by datasets, in blocks that fit 100 columns, with a caption. Each protocol has its own table."""
    check_metrics([metric])
    tables = []
    for found in by_protocol(records).values():
        studies = divide(collect(found))
        for name, part in (("comparison", studies.main), ("ablation", studies.ablation), ("grid", studies.grid)):
            if part is studies.main or not set(part.rows) <= set(studies.main.rows):
                tables.append(score_table(part, metric, name, best="starred"))
    return "\n\n".join(map(_plain, tables)) or "No results."


def _plain(table: Table) -> str:
    blocks = []
    for part in table.parts([width + 4 for width in table.widths()], WIDTH + 4):
        rows = [[one_line(entry.text) + "*" * entry.bold for entry in row] for row in part.rows]
        blocks.append(tabulate(rows, list(map(one_line, part.header)), disable_numparse=True))
    text = [textwrap.fill(one_line(line), WIDTH) for line in (f"{table.title}. {table.caption}", *table.notes)]
    return "\n\n".join([*blocks, "\n".join(text)])
