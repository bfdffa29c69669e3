"""Feature scaling, fitted on training bags alone."""

from dataclasses import dataclass

import numpy as np

from mil_bench.data.dataset import SPARSE_ABOVE, Bags, MemoryBags


@dataclass(frozen=True)
class Scaling:
    sparse: bool  # over 90% of the training values are zero
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    divisor: float = 1.0  # of sparse features

    def apply(self, bag: np.ndarray) -> np.ndarray:
        if self.mean is None:
            return bag if self.divisor == 1 else bag / np.float32(self.divisor)
        centred = bag - self.mean
        centred /= self.scale
        return centred


def _sparse_scaling(bags: Bags, train: np.ndarray, rescale: bool) -> Scaling:
    if not rescale:
        return Scaling(sparse=True)
    squares = sum(np.square(bags[index], dtype=np.float64).sum() for index in train)
    return Scaling(sparse=True, divisor=float(np.float32(np.sqrt(squares / bags.sizes[train].sum()))) or 1.0)


def fit_scaling(bags: Bags, train: np.ndarray, *, standardise: bool, rescale: bool = False) -> Scaling:
    """Standardise each feature over the training instances, unless they are sparse. A constant feature is centred."""
    values = int(bags.sizes[train].sum()) * bags.width
    if isinstance(bags, MemoryBags) and 1 - bags.nonzeros[train].sum() / values > SPARSE_ABOVE:
        return _sparse_scaling(bags, train, rescale)
    if not standardise:
        return Scaling(sparse=False)
    # One pass, as the bags may be on disk. Sums about the first instance do not cancel, and are 0 for a constant.
    origin, sums, squares, nonzeros = bags[train[0]][0], np.zeros(bags.width), np.zeros(bags.width), 0
    for index in train:
        bag = bags[index]
        nonzeros += int(np.count_nonzero(bag))
        shifted = np.subtract(bag, origin, dtype=np.float64)
        sums += shifted.sum(0)
        squares += np.einsum("ij,ij->j", shifted, shifted)
    if 1 - nonzeros / values > SPARSE_ABOVE:
        return _sparse_scaling(bags, train, rescale)
    shift = sums * bags.width / values
    deviation = np.sqrt((squares * bags.width / values - shift**2).clip(0)).astype(np.float32)
    return Scaling(False, (origin + shift).astype(np.float32), np.where(deviation > 0, deviation, np.float32(1)))
