"""The `shortcut` row: a small forest on what should not matter, a bag's size and the norms of its instances.

One regression serves every task. Its targets are the indicators of the classes, the labels themselves or, for survival,
the martingale residuals of a model without covariates (Therneau, Grambsch and Fleming, Biometrika 1990).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mil_bench.data.dataset import Bags, Dataset
from mil_bench.data.splits import Split
from mil_bench.store.record import ByBag
from mil_bench.training.fold import as_stored

TREES = 25
DEPTH = 6
LEAF_BAGS = 5  # or a quarter of the training bags, if that is fewer
BAGS_A_TREE = 1000  # at most, so that a large cohort takes no longer


@dataclass(frozen=True)
class Shortcut:
    """The predictions of one fold's forest, as a record keeps them."""

    test: ByBag
    external: ByBag | None


def _describe(bags: Bags) -> np.ndarray:
    """[bags, 5]: the size, and the smallest, largest, mean and standard deviation of the norms."""
    return np.column_stack([bags.sizes, [bags.norms(index) for index in range(len(bags))]])


def _excess_events(outcomes: np.ndarray) -> np.ndarray:
    """Each bag's event flag, less the Nelson-Aalen estimate of the events that were due by its time."""
    times, events = outcomes.T
    _, place, leaving = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = leaving[::-1].cumsum()[::-1]
    return np.asarray(events - (np.bincount(place, events) / at_risk).cumsum()[place])


def _targets(dataset: Dataset, train: np.ndarray) -> np.ndarray:
    labels = dataset.labels[train]
    if dataset.classes:
        return np.eye(len(dataset.classes))[labels]
    return _excess_events(labels) if dataset.task == "survival" else labels.astype(float)


def fit_shortcuts(dataset: Dataset, splits: list[Split]) -> list[Shortcut]:
    """For each split, a forest that has seen its training bags alone."""
    own, other = _describe(dataset.bags), dataset.external
    external = _describe(other.bags) if other else own[:0]
    shortcuts = []
    for split in splits:
        predict = _fit(own[split.train], _targets(dataset, split.train))
        test = dict(zip((dataset.ids[bag] for bag in split.test), predict(own[split.test]), strict=True))
        shortcuts.append(Shortcut(test, dict(zip(other.ids, predict(external), strict=True)) if other else None))
    return shortcuts


def _fit(train: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], list[list[float]]]:
    from sklearn.ensemble import RandomForestRegressor

    # The trees work in float32 and have absolute tolerances, so they get neither side in the user's units.
    units = np.array([1, *[train[:, 1:].max() or 1] * 4])
    offset, spread = targets.min(), np.ptp(targets) or 1
    forest = RandomForestRegressor(
        TREES,
        max_depth=DEPTH,
        min_samples_leaf=max(1, min(LEAF_BAGS, len(train) // 4)),
        max_samples=min(len(train), BAGS_A_TREE),
        random_state=0,
    ).fit(train / units, (targets - offset) / spread)

    def predict(bags: np.ndarray) -> list[list[float]]:
        predictions = forest.predict(np.minimum(bags, train.max(0)) / units) * spread + offset
        return list(as_stored(predictions.reshape(len(bags), -1)).tolist())

    return predict
