"""Folds. Every model gets the same ones, and a group is never on both sides."""

from dataclasses import dataclass, field

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.tasks import TASKS

_NONE = np.array([], dtype=np.int64)


@dataclass(frozen=True)
class Split:
    train: np.ndarray  # in the order in which a protocol that does not shuffle visits them
    test: np.ndarray = field(default_factory=_NONE.copy)
    validation: np.ndarray = field(default_factory=_NONE.copy)
    given_validation: bool = False  # by the user, and not drawn from the training bags


def stratified_folds(dataset: Dataset, folds: int, seed: int) -> list[Split]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    TASKS[dataset.task].refuse_folds(dataset, folds)
    strata = TASKS[dataset.task].strata(dataset)
    grouped = bool(dataset.groups or dataset.ties)
    splitter = (StratifiedGroupKFold if grouped else StratifiedKFold)(folds, shuffle=True, random_state=seed)
    parts = splitter.split(strata, strata, dataset.group_numbers if grouped else None)
    return [Split(train, test) for train, test in parts]


def permuted_folds(dataset: Dataset, folds: int, seed: int) -> list[Split]:
    """Equal slices of one permutation, as GDF-MIL's authors cut them. What is left over is never tested."""
    TASKS[dataset.task].refuse_folds(dataset, folds)
    groups = dataset.group_numbers
    places = np.argsort(np.random.RandomState(seed).permutation(groups.max() + 1))[groups]
    order = np.argsort(places, kind="stable")
    tested_in = places[order] // ((groups.max() + 1) // folds)
    return [Split(order[tested_in != fold], order[tested_in == fold]) for fold in range(folds)]


def given_folds(dataset: Dataset, tests: list[np.ndarray]) -> list[Split]:
    return [Split(np.setdiff1d(np.arange(len(dataset)), test), test) for test in tests]


def parted_groups(dataset: Dataset, repeats: list[list[Split]]) -> np.ndarray:
    """The numbers of the groups that some fold has on two of its sides."""
    parted = np.zeros(len(dataset), bool)
    for split in (split for folds in repeats for split in folds):
        sides = [np.unique(dataset.group_numbers[side]) for side in (split.train, split.validation, split.test)]
        parted |= np.bincount(np.concatenate(sides), minlength=len(dataset)) > 1
    return np.flatnonzero(parted)


def inner_folds(labels: np.ndarray, groups: np.ndarray, parts: int, random: np.random.Generator) -> list[np.ndarray]:
    """Up to `parts` disjoint sets of positions: the groups are shuffled, sorted by class and dealt in turn.

    Unlike scikit-learn's splitters this takes classes of any rarity, which a training fold may well have.
    """
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    order = random.permutation(len(firsts))
    order = order[np.argsort(labels[firsts][order], kind="stable")]
    dealt = (np.argsort(order) % parts)[numbers]
    return [np.flatnonzero(dealt == part) for part in range(min(parts, len(firsts)))]


def part_of_training(dataset: Dataset, train: np.ndarray, size: int | float, seed: tuple[int, ...]) -> np.ndarray:
    """So many bags of each stratum, or this share of each. With one seed, a smaller part lies inside a larger one.

    Groups are taken whole, in a shuffled order, until the stratum has enough bags.
    """
    strata = TASKS[dataset.task].strata(dataset)[train]
    turns = np.random.default_rng(seed).permutation(len(dataset))[dataset.group_numbers[train]]
    taken = np.zeros(len(train), bool)
    for stratum in np.unique(strata):
        own = np.sort(turns[strata == stratum])
        count = size if isinstance(size, int) else max(1, round(size * len(own)))
        taken |= np.isin(turns, own[:count])
    return train[taken]


def with_validation(dataset: Dataset, split: Split, seed: int) -> Split:
    """Hold out a fifth of the training bags."""
    train, strata = split.train, TASKS[dataset.task].strata(dataset)
    held = inner_folds(strata[train], dataset.group_numbers[train], 5, np.random.default_rng(seed))[-1]
    return Split(np.delete(train, held), split.test, train[held])
