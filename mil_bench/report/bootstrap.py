"""Intervals for a score on one test set, by drawing its patients with replacement."""

import warnings

import numpy as np

from mil_bench.metrics import METRICS, settled
from mil_bench.report.cells import Cell

RESAMPLES = 2000


def resampled(cell: Cell, metric: str) -> np.ndarray:
    """The mean score of the cell's models in each draw. Cells with the same test bags get the same draws."""
    if metric not in cell.resampled:
        from scipy.stats import bootstrap

        first = cell.records[0]
        numbers = np.unique(first.test_groups or first.test, return_inverse=True)[1]
        patients, bags = np.arange(numbers.max() + 1), np.arange(len(numbers))

        def score(drawn: np.ndarray) -> float:
            rows = bags.repeat(np.bincount(drawn, minlength=len(patients))[numbers])
            labels = first.arrays[0][rows]
            return sum(METRICS[metric](labels, r.arrays[1][rows], first.protocol) for r in cell.records) / len(
                cell.records
            )

        cell.resampled[metric] = np.full(RESAMPLES, np.nan)
        if len(patients) > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # a draw may hold one class, and is then passed over
                random = np.random.default_rng(0)
                found = bootstrap(
                    [patients], score, n_resamples=RESAMPLES, vectorized=False, method="percentile", random_state=random
                )
            cell.resampled[metric] = found.bootstrap_distribution
    return cell.resampled[metric]


def bounds(draws: np.ndarray) -> tuple[float, float] | None:
    """The middle 95% of those that are defined."""
    if np.isnan(draws).all():
        return None
    size = np.nanmax(np.abs(draws))
    low, high = (settled(float(end), size) + 0.0 for end in np.nanpercentile(draws, [2.5, 97.5]))
    return low, high
