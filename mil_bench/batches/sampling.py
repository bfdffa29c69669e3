"""`--sample-instances`: the training bags as one step sees them, with a fresh sample of each large one."""

from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.batch import Bag, SparseRows
from mil_bench.batches.reading import Deferred


def _features(train: BagSet, index: int, rows: np.ndarray) -> Tensor:
    return train.batch([index]).dense.index_select(0, train.layout.tensor(rows))


def _coordinates(bag: Bag, rows: np.ndarray) -> np.ndarray | None:
    return None if (spots := bag.coordinates()) is None else spots[rows]


def _sample(train: BagSet, index: int, rows: np.ndarray) -> Bag:
    """It remembers no graph of the whole bag, so a model builds the sample's own."""
    bag = train.bags[index]
    sample = Bag(len(rows), partial(_features, train, index, rows), coordinates=partial(_coordinates, bag, rows))
    if isinstance(bag.source, Deferred):
        sample.source = replace(bag.source, rows=rows)
    elif isinstance(bag.source, SparseRows):
        sample.source = SparseRows.of(_features(train, index, rows))
    if bag.slide_sizes:
        sizes = np.diff(np.searchsorted(rows, np.cumsum([0, *bag.slide_sizes])))
        sample.slide_sizes = sizes[sizes > 0].tolist()
    return sample


def sampled(train: BagSet, step: np.ndarray, most: int | None, random: np.random.Generator) -> BagSet:
    """Each of the step's bags with at most `most` of its instances, in their own order. Smaller bags draw nothing."""
    large = [index for index in np.unique(step) if most and train.bags[index].size > most]
    if not large:
        return train
    bags = list(train.bags)
    for index in large:
        bags[index] = _sample(train, index, np.sort(random.choice(bags[index].size, most, replace=False)))
    return replace(train, bags=bags)
