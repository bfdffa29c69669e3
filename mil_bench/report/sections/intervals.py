"""Intervals within one dataset: over its folds, or by a bootstrap of its one test set."""

from dataclasses import replace

import numpy as np

from mil_bench.metrics import METRICS, withheld
from mil_bench.report import captions
from mil_bench.report.bootstrap import bounds, resampled
from mil_bench.report.cells import Cell, Comparison, Row, mean
from mil_bench.report.document import ABSENT, Entry, Table, with_interval, with_seeds, with_spread
from mil_bench.report.prose import joined, when
from mil_bench.report.scores import WITHHELD, dataset_table, problems, score_entry, with_divergence
from mil_bench.report.stats import corrected_margin

OVER_FOLDS = (
    "Mean over folds ± half the width of its 95% interval, by the corrected resampled t-test, which allows for the "
    "overlap of training folds."
)


def interval_table(comparison: Comparison, metric: str, versus: Row, name: str, title: str = "Intervals") -> Table:
    paired = len(comparison.rows) > 1
    columns = []
    for column in comparison.columns:
        cells, decimals = comparison.down(column), comparison.decimals(metric, column)
        columns.append([_score(cell, metric, decimals) for cell in cells])
        if paired:
            base = comparison.cells.get((versus, column))
            columns.append([paired_difference(base, cell, metric, decimals) for cell in cells])
    difference = (
        f"Difference: {versus.label} less the row, in the same folds or draws, in bold where the interval excludes "
        "zero. Intervals are not adjusted for the number of comparisons."
    )
    method = captions.spread(comparison, OVER_FOLDS)
    caption = joined(captions.setting(comparison, metric), method, when(paired, difference))
    title, notes = f"{title}: {METRICS[metric].heading}", [*comparison.notes, *problems(comparison)]
    suffixes = ["", " difference"] if paired else []
    table = dataset_table(comparison, f"{name}-{metric}", title, caption, columns, notes, *suffixes)
    scores = table.header[1 :: table.together]  # a row is better where `versus` less the row is lower
    lowest = scores if METRICS[metric].lower_is_better else set(table.header) - set(scores)
    return with_divergence(replace(table, spread="margin", metric=metric, lowest_first=lowest), comparison)


def _score(cell: Cell | None, metric: str, decimals: int) -> Entry:
    if cell is None or not len(cell.scores(metric)) or cell.has_one_test_set:
        return score_entry(cell, metric, decimals)
    return with_seeds(_interval(cell.scores(metric), cell, f".{decimals}f"), cell.seed_spread(metric), f".{decimals}f")


def _labels(cell: Cell) -> list[object]:
    return [cell.records[0].dataset.classes, *(record.labels for record in cell.distinct)]


def paired_difference(first: Cell | None, second: Cell | None, metric: str, decimals: int = 3) -> Entry:
    """The first less the second, in bold where its 95% interval excludes zero."""
    if first is None or second is None or first is second or not (first.whole and second.whole):
        return ABSENT
    if withheld(metric, first.positive_unknown):
        return WITHHELD
    if [record.test for record in first.distinct] != [record.test for record in second.distinct]:
        return Entry("other folds", remark="the two were tested on different splits, so their folds cannot be paired")
    if _labels(first) != _labels(second):
        return Entry("other labels", remark="the two were given different labels, so their scores cannot be compared")
    scores = [cell.by_fold(lambda record: record.score(metric)) for cell in (first, second)]
    differences = scores[0] - scores[1]
    if first.has_one_test_set and not np.isnan(differences).any():
        interval = bounds(resampled(first, metric) - resampled(second, metric))
        found = with_interval(mean(differences) + 0.0, interval, f"+.{decimals}f")
        return replace(found, bold=interval is not None and (interval[0] > 0 or interval[1] < 0))
    found = _interval(differences[~np.isnan(differences)], first, f"+.{decimals}f")
    return replace(found, bold=abs(found.value or 0) > (found.spread or 0))


def _interval(values: np.ndarray, cell: Cell, style: str) -> Entry:
    if len(values) < 2:
        return Entry("n/a", remark="an interval needs a score in two folds or more")
    ratio = sum(len(record.test) for record in cell.records) / sum(record.train_size for record in cell.records)
    return with_spread(mean(values) + 0.0, corrected_margin(values, ratio), style)
