"""How sure a score or a difference is: over a dataset's folds, or by a bootstrap of its one test set."""

from dataclasses import replace

import numpy as np

from mil_bench.metrics import withheld
from mil_bench.report.bootstrap import bounds, resampled
from mil_bench.report.cells import Cell, mean
from mil_bench.report.document import ABSENT, WITHHELD, Entry, with_interval, with_margin
from mil_bench.report.stats import MOST_FREEDOM, Estimate, Term, corrected_variance, pooled

METHODS = (
    "the corrected resampled t-test, or on one test set a bootstrap (for a difference, widened by any seeds' spread)"
)


def _labels(cell: Cell) -> list[object]:
    return [cell.records[0].dataset.classes, *(record.labels for record in cell.distinct)]


def _unpaired(first: Cell, second: Cell) -> Entry | None:
    """Why two whole cells cannot be compared fold by fold, if they cannot."""
    if [record.test for record in first.distinct] != [record.test for record in second.distinct]:
        return Entry("other folds", remark="the two were tested on different splits, so their folds cannot be paired")
    if _labels(first) != _labels(second):
        return Entry("other labels", remark="the two were given different labels, so their scores cannot be compared")
    return None


def _draws(cell: Cell, metric: str, less: Cell | None) -> np.ndarray:
    return resampled(cell, metric) - (resampled(less, metric) if less else 0)


def estimate(cell: Cell, metric: str, less: Cell | None = None) -> Term:
    """A whole cell's score, or its difference from another's. An unknown variance is NaN.

    On one test set, the estimate holds the luck of the test bags alone.
    """
    if less and _unpaired(cell, less):
        return Term(Estimate(mean(cell.scores(metric)) - mean(less.scores(metric)), np.nan, 1))
    values = cell.by_fold(lambda record: cell.score(record, metric))
    if less:
        values = values - less.by_fold(lambda record: less.score(record, metric))
    values = values[~np.isnan(values)]
    if cell.has_one_test_set and len(values):
        draws = _draws(cell, metric, less)
        variance = np.nan if np.isnan(draws).all() else float(np.nanvar(draws))
        seeds = []
        for side in filter(None, (cell, less)):
            if spread := side.seed_spread(metric):
                seeds.append(Estimate(0, spread**2 / side.seeds, side.seeds - 1))
        return Term(Estimate(mean(values), variance, MOST_FREEDOM), seeds)
    if len(values) < 2:
        return Term(Estimate(mean(values), np.nan, 1))
    ratio = sum(len(record.test) for record in cell.records) / sum(record.train_size for record in cell.records)
    return Term(Estimate(mean(values), corrected_variance(values, ratio), len(values) - 1))


def with_its_interval(cell: Cell, metric: str, style: str, less: Cell | None = None) -> Entry:
    """The estimate ± half its 95% interval or, on one test set, with the percentile interval.

    A score has its seeds' spread printed beside it. A difference has not, so its interval is widened by theirs.
    """
    term = estimate(cell, metric, less)
    found = term.estimate
    if cell.has_one_test_set and not np.isnan(found.value):
        ends = bounds(_draws(cell, metric, less))
        if ends and less and term.seeds:
            added = pooled([term], [1], [0]).margin() - found.margin()
            ends = ends[0] - added, ends[1] + added
        return with_interval(found.value + 0.0, ends, style)
    if np.isnan(found.variance):
        return Entry("n/a", remark="an interval needs a score in two folds or more")
    return with_margin(found.value + 0.0, found.margin(), style)


def paired_difference(first: Cell | None, second: Cell | None, metric: str, decimals: int = 3) -> Entry:
    """The first less the second, in bold where its 95% interval excludes zero."""
    if first is None or second is None or first is second or not (first.whole and second.whole):
        return ABSENT
    if withheld(metric, first.positive_unknown):
        return WITHHELD
    found = _unpaired(first, second) or with_its_interval(first, metric, f"+.{decimals}f", second)
    return replace(found, bold=found.ends is not None and (found.ends[0] > 0 or found.ends[1] < 0))
