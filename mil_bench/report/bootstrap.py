"""Intervals for a score on one test set, by drawing its patients with replacement."""

import warnings

import numpy as np

from mil_bench.metrics import METRICS, settled
from mil_bench.report.cells import Cell

RESAMPLES = 2000


def resampled(cell: Cell, metric: str) -> np.ndarray:
    """The mean score of the cell's models in each draw. Cells with the same test bags get the same draws."""
    if metric in cell.resampled:
        return cell.resampled[metric]
    from scipy.stats import bootstrap

    first = cell.records[0]
    numbers = np.unique(first.test_groups or first.test, return_inverse=True)[1]
    patients, bags = np.arange(numbers.max() + 1), np.arange(len(numbers))

    def score(drawn: np.ndarray) -> float:
        rows = bags.repeat(np.bincount(drawn, minlength=len(patients))[numbers])
        scores = [METRICS[metric](first.arrays[0][rows], r.arrays[1][rows], first.protocol) for r in cell.records]
        return sum(scores) / len(scores)

    if len(patients) == 1:
        return np.full(RESAMPLES, np.nan)
    with warnings.catch_warnings(action="ignore"):  # a draw may hold one class, and is then passed over
        random = np.random.default_rng(0)
        found = bootstrap(
            [patients], score, n_resamples=RESAMPLES, vectorized=False, method="percentile", random_state=random
        )
    cell.resampled[metric] = found.bootstrap_distribution
    return found.bootstrap_distribution


def bounds(draws: np.ndarray) -> tuple[float, float] | None:
    """The ends of the middle 95% of the draws that are defined. None if none is."""
    if np.isnan(draws).all():
        return None
    size = np.nanmax(np.abs(draws))
    low, high = (settled(float(end), size) + 0.0 for end in np.nanpercentile(draws, [2.5, 97.5]))
    return low, high
