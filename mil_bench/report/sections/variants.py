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
from mil_bench.report.studies import GRID_OPTIONS, NOISE

NOISELESS = (
    "Evaluating GDF-MIL without its Gumbel noise departs from the released code, and can lower the scores of settings "
    f"with many clusters or no gated bag path. The option {NOISE}=true keeps the noise."
)


def section(context: Context) -> Section:
    found = Section("Ablation and parameter grid")
    ablation, grid, first = context.studies.ablation, context.studies.grid, context.metrics[0]
    for name, study in (("ablation", ablation), ("grid", grid)):
        if len(study.rows) > 1 or not set(study.rows) <= set(context.main.rows):
            for metric in context.metrics:
                table = score_table(study, metric, name)
                detail = study is grid or metric != first
                found.tables.append(replace(table, notes=[*table.notes, *caveats(study)], detail=detail))
    if len(ablation.rows) > 1 and ablation.means(first).notna().any(axis=None):
        if complete := [row for row in ablation.rows if row.model.name == PROPOSED]:
            full = min(complete, key=lambda row: len(row.model.options))
            found.tables.append(interval_table(ablation, first, full, "ablation-intervals"))
        caption = " ".join(
            [captions.SPREAD, captions.setting(ablation, first), *problems(ablation), *caveats(ablation)]
        )
        found.pictures.append(ablation_bars(ablation, first, context.looks, caption))
    if panels := grid_tables(grid, first):
        caption = (
            f"{METRICS[first]}, as the mean over folds, on one colour scale. A blank was not run or is not whole. "
            f"{captions.setting(grid, first)} The best setting of a map is picked on test folds, so it is optimistic."
        )
        found.pictures.append(heat_maps(panels, METRICS[first], " ".join([caption, *caveats(grid)])))
    return found


def caveats(study: Comparison) -> list[str]:
    return [NOISELESS] if any(row.model.all_options.get(NOISE) is False for row in study.rows) else []


def grid_tables(grid: Comparison, metric: str) -> list[dict[str, pd.DataFrame]]:
    """For each bag path, a table of clusters by neighbours for each dataset."""

    def place(row: Row) -> tuple[object, ...]:
        return tuple(row.model.all_options.get(name) for name in GRID_OPTIONS)

    def heading(row: Row) -> str:
        if NOISE not in row.model.options:
            return row.model.display_name
        return f"{row.model.display_name}, noise {'on' if row.model.options[NOISE] else 'off'}"

    means = grid.means(metric)
    paths = grouped(grid.rows, lambda row: (heading(row), assignments(row.overrides)))
    labelled = len({overrides for _, overrides in paths}) > 1
    panels = []
    for (name, overrides), rows in paths.items():
        table = means.loc[[row.label for row in rows]].set_axis(pd.MultiIndex.from_tuples(map(place, rows)))
        title = name + f" ({overrides})" * (labelled and bool(overrides))
        maps = {f"{title}\n{dataset}": table[dataset].unstack() for dataset in table if table[dataset].count() > 1}
        panels += [maps] * bool(maps)
    return panels
