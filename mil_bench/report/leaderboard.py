"""Each model's mean score over the ranked datasets, how sure it is, and which models cannot be told from the best."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mil_bench.metrics import METRICS
from mil_bench.report import captions
from mil_bench.report.cells import Comparison, Row, mean
from mil_bench.report.document import ABSENT, Entry, Table, only_interval, with_margin
from mil_bench.report.estimates import estimate
from mil_bench.report.paper_table import STRESS, difference_note
from mil_bench.report.prose import when
from mil_bench.report.ranking import LEFT_OUT, Ranking, labels_by
from mil_bench.report.references import DIVERGED, cautions, meanings
from mil_bench.report.scores import best_of, by_row, legend, noting, problems, with_marks
from mil_bench.report.stats import MOST_FREEDOM, Estimate, Term, pooled

METHOD = "Each family of datasets counts alike. The 95% intervals hold for these datasets alone."


def overall(main: Comparison, ranking: Ranking, label: str, less: str | None = None) -> Estimate:
    """A ranked row's mean, or its difference from another's. Where units differ, it is a share of the usual score."""
    row, weights = main.row(label), ranking.weights
    bases = [main.cells[main.row(less), column] if less else None for column in ranking.columns]
    terms = [estimate(main.cells[row, c], ranking.metric, base) for c, base in zip(ranking.columns, bases, strict=True)]
    if ranking.mixes_units:
        weights /= ranking.block.abs().mean().replace(0, 1).to_numpy()
    return pooled(terms, list(weights), [main.samples[column] for column in ranking.columns])


def behind_the_best(main: Comparison, ranking: Ranking) -> pd.DataFrame:
    """From the best `score` down: each ranked row's `gap` to the best, and the `margin` that a gap must pass to count.

    The margins allow for the best having been picked among all, by Bonferroni's correction.
    """
    scores = ranking.overall
    if ranking.mixes_units:
        scores = pd.Series({label: overall(main, ranking, label).value for label in ranking.order})
    best, *others = order = sorted(ranking.order, key=lambda label: -ranking.sign * scores[label])
    gaps = [overall(main, ranking, best, less=label) for label in others]
    found = {"gap": [0, *(round(ranking.sign * each.value, 12) for each in gaps)], "score": scores[order]}
    return pd.DataFrame({**found, "margin": [np.nan, *(each.margin(len(others)) for each in gaps)]}, order)


def _difference(found: Estimate, style: str) -> Entry:
    margin = found.margin()
    shown = with_margin(round(found.value, 12), margin, f"+{style}")
    return ABSENT if np.isnan(margin) else replace(shown, bold=abs(round(found.value, 12)) > margin)


def leaderboard(main: Comparison, ranking: Ranking, versus: Row) -> Table:
    """rank.js works out the same table for a choice of models and families."""
    labels, lower, style = ranking.order, ranking.sign < 0, ranking.style
    rank = "Rank by family" if ranking.uneven else "Mean rank"
    kinds = {rank: "rank"}
    columns = {rank: best_of(ranking.standing[labels], ".2f", lowest=True)}
    if not ranking.mixes_units:
        less = f"Less {versus.label}"
        paired = [label for label in labels if label != versus.label] if versus.label in labels else []
        gaps = {label: _difference(overall(main, ranking, label, versus.label), style) for label in paired}
        kinds = {ranking.heading: "mean", "95% interval": "interval", less: "difference", **kinds}
        columns[ranking.heading] = best_of(ranking.overall[labels], style, lower)
        columns["95% interval"] = [only_interval(overall(main, ranking, label).ends, style) for label in labels]
        columns[less] = [gaps.get(label, ABSENT) for label in labels]
        if len(groups := labels_by(ranking.columns, "group")) > 1:
            for group, names in groups.items():
                kinds[group] = "group"
                columns[group] = best_of(map(mean, ranking.block.loc[labels, names].to_numpy()), style, lower)
    rows, texts = by_row(map(main.row, labels), (columns[name] for name in kinds)), meanings(main)
    for label, line in zip(labels, rows, strict=True):
        line[1] = with_marks(line[1], when(main.has_diverged(main.row(label), ranking.columns), DIVERGED), texts)
    by_name = replace(main, rows=sorted(main.rows, key=lambda row: row.label))
    unranked = [Entry("left out"), *[ABSENT] * (len(kinds) - 1)]
    rows += [[Entry(row.marked), *unranked] for row in by_name.rows if row.label not in labels]
    table = Table(
        f"leaderboard-{ranking.metric}",
        f"Leaderboard: {ranking.heading}",
        [METHOD, f"Rank 1 is the best. The best of a column is {STRESS}."],
        ["Model", *kinds],
        rows,
        [
            *captions.notes(by_name, ranking.metric),
            *problems(by_name),
            *cautions(by_name, main.columns, ranking.metric),
        ],
        captions.splits(main),
        in_title=ranking.columns,
        metric=ranking.metric,
        lowest_first=kinds if lower else [rank],
        ranking=_for_the_page(main, ranking, versus, list(kinds.values())),
    ).over(main.columns)
    paired_note = [] if ranking.mixes_units else [difference_note(versus, in_bold=True)]
    return noting(table, [*legend(table, texts), *paired_note, *ranking.notes])


def _for_the_page(main: Comparison, ranking: Ranking, versus: Row, kinds: list[str]) -> dict[str, object]:
    """A cell has its score, its difference from `versus`, and whether it diverged. JSON has null in place of NaN."""

    def numbers(term: Term) -> list[list[float | None]]:
        return [[None if np.isnan(number) else number for number in each] for each in (term.estimate, *term.seeds)]

    cells: dict[str, dict[str, dict[str, object]]] = {row.label: {} for row in main.rows}
    for (row, column), cell in main.cells.items():
        own = cells[row.label][column.label] = {"diverged": cell.diverged}
        if len(cell.scores(ranking.metric)):
            own["score"] = numbers(estimate(cell, ranking.metric))
            if row != versus and (base := main.cells.get((versus, column))) and len(base.scores(ranking.metric)):
                own["gap"] = numbers(estimate(cell, ranking.metric, base))
    return {
        "kinds": ["name", *kinds],
        "sign": ranking.sign,
        "decimals": ranking.decimals,
        "hasUnit": METRICS[ranking.metric].has_unit,
        "samples": [(column.label, sample) for column, sample in main.samples.items()],
        "versus": versus.label,
        "leftOut": LEFT_OUT,
        "quantiles": [Estimate(0, 1, freedom).margin() for freedom in range(1, MOST_FREEDOM + 1)],
        "cells": [[label, list(own.items())] for label, own in cells.items()],
    }
