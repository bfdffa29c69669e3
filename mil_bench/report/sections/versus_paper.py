"""Our figures beside those printed in the paper."""

from dataclasses import replace

import numpy as np

from mil_bench.catalogue.datasets import DOMAINS
from mil_bench.metrics import METRICS
from mil_bench.report import captions, published
from mil_bench.report.cells import Cell, Column, Comparison, Row, mean
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Section, Table, number
from mil_bench.report.prose import joined, when
from mil_bench.report.scores import dataset_table, entry_columns, problems, with_divergence
from mil_bench.settings.protocols import PAPER

_SOURCE = (
    f"Published: {published.CITATION}. Those scores are from the best epoch on the test fold, and GDF-MIL's also "
    "from the best of 30 settings."
)


def section(context: Context) -> Section:
    main, printed = context.main, published.figures("scores")
    places = [(row, c) for row, c in main.cells if c.domain in DOMAINS and (row.model.spec, c.name) in printed]
    metrics = [name for name in context.metrics if name in next(iter(printed.values()))]
    if not places or not metrics:
        return Section("")
    part = main.around(places)
    reseeded = any("seed" in record.overrides for cell in part.cells.values() for record in cell.records)
    if not part.protocol.as_published:
        standing = (
            "This is not a reproduction: the published scores follow another protocol, and do not rank with ours."
        )
    elif reseeded or any(row.overrides for row in part.rows) or any(column.own_splits for column in part.columns):
        standing = "This follows the paper's protocol with changes, and a changed run is not a reproduction."
    else:
        standing = "This is a reproduction under the paper's protocol."
    tables = [_overview(part, metrics, standing)]
    tables += [_by_dataset(part, metric, standing) for metric in metrics]
    return Section("Beside the published figures", [standing], [*tables, _timings(part)])


def _as_published(cell: Cell, metric: str) -> np.ndarray:
    """Each fold's score, computed as the paper does: its AUC ranks predicted labels."""
    scores = cell.by_fold(lambda record: METRICS[metric](*record.arrays, PAPER.name))
    return scores[~np.isnan(scores)]


def _heading(metric: str) -> str:
    return METRICS[metric].heading + when(metric == "auc", " from labels")


def _overview(part: Comparison, metrics: list[str], standing: str) -> Table:
    printed, suspects = published.figures("scores"), published.suspects("scores")
    rows, shown = [], set[str]()
    for row in part.rows:
        cells = {(row.model.spec, c.name): cell for c, cell in part.across(row, part.columns).items()}
        cells = {at: cell for at, cell in cells.items() if at in printed and at not in suspects}
        cells = {at: cell for at, cell in cells.items() if all(len(cell.scores(metric)) for metric in metrics)}
        shown |= {name for _, name in cells}
        entries = [Entry(row.marked), number(len(cells), "d")]
        for metric in metrics:
            ours = mean(np.array([mean(_as_published(cell, metric)) for cell in cells.values()]))
            theirs = mean(np.array([printed[at][metric] for at in cells]))
            entries += [number(ours), number(theirs), number(ours - theirs, "+.3f")]
        rows.append(entries)
    header = [f"{_heading(metric)}, {side}" for metric in metrics for side in ("ours", "published", "gap")]
    means = "Means over the datasets that have both figures, without the cells that look like printing errors."
    caption = joined(_caption(part, metrics, standing), means, captions.marks(part))
    table = Table("published", "Ours and the published scores", caption, ["Model", "Datasets", *header], rows)
    table = table.over([column for column in part.columns if column.name in shown])
    return with_divergence(table, part, range(2, len(table.header), 3))


def _caption(part: Comparison, metrics: list[str], standing: str) -> str:
    auc = when("auc" in metrics, "AUC is computed from predicted labels on both sides, as in the paper.")
    return joined(standing, "Ours:", captions.setting(part), _SOURCE, auc)


def _printed(table: str, row: Row, column: Column, name: str) -> Entry:
    at = row.model.spec, column.name
    if (figures := published.figures(table).get(at)) is None:
        return ABSENT
    value, spread = figures[name], figures.get(f"{name}_std")
    shown = number(value, ",.0f") if spread is None else Entry(f"{value:.3f} ± {spread:.3f}", value, spread)
    doubt = published.suspects(table).get(at)
    return replace(shown, text=f"{shown.text} ?", remark=f"suspect: {doubt}") if doubt else shown


def _doubts(table: str, part: Comparison) -> list[str]:
    suspects = published.suspects(table)
    found = [
        f"{row.label} on {column.label}, {suspects[row.model.spec, column.name]}"
        for column in part.columns
        for row in part.rows
        if (row.model.spec, column.name) in suspects
    ]
    return [f"? marks a likely printing error: {'; '.join(found)}."] if found else []


def _by_dataset(part: Comparison, metric: str, standing: str) -> Table:
    columns = []
    for column, ours in zip(part.columns, entry_columns(part, lambda cell: _as_published(cell, metric)), strict=True):
        columns += [ours, [_printed("scores", row, column, metric) for row in part.rows]]
    title = f"Ours and published, by dataset: {_heading(metric)}"
    caption = joined(_caption(part, [metric], standing), captions.SPREAD)
    notes = [*_doubts("scores", part), *problems(part)]
    table = dataset_table(part, f"published-{metric}", title, caption, columns, notes, " ours", " published")
    return replace(with_divergence(table, part), detail=True, metric=metric)


def _timings(part: Comparison) -> Table:
    columns = [[_printed("timings", row, column, "epoch_ms") for row in part.rows] for column in part.columns]
    caption = (
        f"From {published.CITATION}. Measured by the authors on an RTX 5060 Ti under the paper protocol (5 folds, one "
        "bag a step, the epoch chosen on the test fold). They do not compare with times from other hardware."
    )
    title = "Published milliseconds an epoch"
    return dataset_table(part, "published-time", title, caption, columns, _doubts("timings", part)).as_costs()
