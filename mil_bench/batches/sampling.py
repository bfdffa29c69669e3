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


def draw_samples(train: BagSet, step: np.ndarray, most: int | None, random: np.random.Generator) -> dict[int, Bag]:
    """`most` instances, in their own order, of each of the step's bags that has more. Smaller bags draw nothing."""
    large = [index for index in np.unique(step).tolist() if most and train.bags[index].size > most]
    rows = {index: np.sort(random.choice(train.bags[index].size, most, replace=False)) for index in large}
    return {index: _sample(train, index, own) for index, own in rows.items()}


def with_samples(train: BagSet, samples: dict[int, Bag]) -> BagSet:
    if not samples:
        return train
    bags = list(train.bags)
    for index, sample in samples.items():
        bags[index] = sample
    return replace(train, bags=bags)
