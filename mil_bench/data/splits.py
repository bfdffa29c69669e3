"""Folds. Every model gets the same ones, and a group is never on both sides."""

from dataclasses import dataclass

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.errors import InputError


@dataclass(frozen=True)
class Split:
    train: np.ndarray  # in the order in which a protocol that does not shuffle visits them
    test: np.ndarray
    validation: np.ndarray


_NONE = np.array([], dtype=np.int64)


def group_numbers(dataset: Dataset) -> np.ndarray:
    """Each bag's group. Without groups, each bag is its own."""
    return np.unique(dataset.groups, return_inverse=True)[1] if dataset.groups else np.arange(len(dataset))


def _refuse_rare_classes(dataset: Dataset, folds: int) -> None:
    groups, unit = group_numbers(dataset), "groups" if dataset.groups else "bags"
    for label, name in enumerate(dataset.classes):
        members = np.flatnonzero(dataset.labels == label)
        count = len(np.unique(groups[members]))
        if count < folds:
            fix = f"Use --folds {count}, or merge" if count > 1 else "Merge"
            raise InputError(
                f"{dataset.name}: class {name!r} is too rare for {folds} folds. The number of {unit} that have it is "
                f"{count} (bag {dataset.ids[members[0]]!r} is one). {fix} or remove the class."
            )


def stratified_folds(dataset: Dataset, folds: int, seed: int) -> list[Split]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    _refuse_rare_classes(dataset, folds)
    splitter = (StratifiedGroupKFold if dataset.groups else StratifiedKFold)(folds, shuffle=True, random_state=seed)
    parts = splitter.split(dataset.labels, dataset.labels, group_numbers(dataset) if dataset.groups else None)
    return [Split(train, test, _NONE) for train, test in parts]


def permuted_folds(dataset: Dataset, folds: int, seed: int) -> list[Split]:
    """Equal slices of one permutation, as GDF-MIL's authors cut them. What is left over is never tested."""
    _refuse_rare_classes(dataset, folds)
    groups = group_numbers(dataset)
    places = np.argsort(np.random.RandomState(seed).permutation(groups.max() + 1))[groups]
    order = np.argsort(places, kind="stable")
    tested_in = places[order] // ((groups.max() + 1) // folds)
    return [Split(order[tested_in != fold], order[tested_in == fold], _NONE) for fold in range(folds)]


def given_folds(dataset: Dataset, tests: list[np.ndarray]) -> list[Split]:
    return [Split(np.setdiff1d(np.arange(len(dataset)), test), test, _NONE) for test in tests]


def inner_folds(labels: np.ndarray, groups: np.ndarray, parts: int, random: np.random.Generator) -> list[np.ndarray]:
    """Up to `parts` disjoint sets of positions: the groups are shuffled, sorted by class and dealt in turn.

    Unlike scikit-learn's splitters this takes classes of any rarity, which a training fold may well have.
    """
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    order = random.permutation(len(firsts))
    order = order[np.argsort(labels[firsts][order], kind="stable")]
    dealt = (np.argsort(order) % parts)[numbers]
    return [np.flatnonzero(dealt == part) for part in range(min(parts, len(firsts)))]


def with_validation(dataset: Dataset, split: Split, seed: int) -> Split:
    """Hold out a fifth of the training bags."""
    train = split.train
    held = inner_folds(dataset.labels[train], group_numbers(dataset)[train], 5, np.random.default_rng(seed))[-1]
    return Split(np.delete(train, held), split.test, train[held])
