"""The ablation of GDF-MIL and its grid of clusters and neighbours."""

from dataclasses import replace

import pandas as pd

from mil_bench.report import captions
from mil_bench.report.cells import METRICS, Comparison, Row
from mil_bench.report.collect import PROPOSED, assignments, grouped
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.figures.studies import ablation_bars, heat_maps
from mil_bench.report.scores import problems, score_table
from mil_bench.report.sections.intervals import interval_table
from mil_bench.report.studies import GRID_OPTIONS


def section(context: Context) -> Section:
    found = Section("Ablation and parameter grid")
    ablation, grid, first = context.studies.ablation, context.studies.grid, context.metrics[0]
    for name, study in (("ablation", ablation), ("grid", grid)):
        if len(study.rows) > 1 or not set(study.rows) <= set(context.main.rows):
            for metric in context.metrics:
                found.tables.append(replace(score_table(study, metric, name), detail=study is grid or metric != first))
    if len(ablation.rows) > 1 and ablation.means(first).notna().any(axis=None):
        if full := next((row for row in ablation.rows if row.model.spec == PROPOSED), None):
            found.tables.append(interval_table(ablation, first, full, "ablation-intervals"))
        caption = f"{captions.SPREAD} {captions.setting(ablation, first)}"
        found.pictures.append(ablation_bars(ablation, first, context.looks, " ".join([caption, *problems(ablation)])))
    if panels := grid_tables(grid, first):
        caption = (
            f"{METRICS[first]}, as the mean over folds, on one colour scale. A blank was not run or is not whole. "
            f"{captions.setting(grid, first)} The best setting of a map is picked on test folds, so it is optimistic."
        )
        found.pictures.append(heat_maps(panels, METRICS[first], caption))
    return found


def grid_tables(grid: Comparison, metric: str) -> list[dict[str, pd.DataFrame]]:
    """For each bag path, a table of clusters by neighbours for each dataset."""

    def place(row: Row) -> tuple[object, ...]:
        return tuple({**row.model.defaults, **row.model.options}.get(name) for name in GRID_OPTIONS)

    means = grid.means(metric)
    paths = grouped(grid.rows, lambda row: (row.model.display_name, assignments(row.overrides)))
    labelled = len({overrides for _, overrides in paths}) > 1
    panels = []
    for (name, overrides), rows in paths.items():
        table = means.loc[[row.label for row in rows]].set_axis(pd.MultiIndex.from_tuples(map(place, rows)))
        title = name + f" ({overrides})" * (labelled and bool(overrides))
        maps = {f"{title}\n{dataset}": table[dataset].unstack() for dataset in table if table[dataset].count() > 1}
        panels += [maps] * bool(maps)
    return panels
