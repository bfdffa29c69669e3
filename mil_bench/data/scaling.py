"""Feature scaling, fitted on training bags alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mil_bench.data.dataset import SPARSE_ABOVE, Bags, MemoryBags
from mil_bench.data.summaries import Moments

LARGE = 100  # among sparse features, one that is mostly set and this large would drown the others


@dataclass(frozen=True)
class Scaling:
    sparse: bool  # over 90% of the training values are zero
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    divisor: float = 1.0  # of sparse features

    def apply(self, bag: np.ndarray) -> np.ndarray:
        if self.mean is not None:
            bag = bag - self.mean
            bag /= self.scale
        return bag if self.divisor == 1 else bag / np.float32(self.divisor)


def _kept_moments(bags: Bags, among: np.ndarray) -> Moments | None:
    """Of these bags together, if each one's are kept. Any other bags take a pass."""
    if bags.moments(among[0]) is None:
        return None
    return Moments.joined(filter(None, map(bags.moments, among)))


def large_features(bags: Bags, among: np.ndarray, slack: float = 1.0) -> np.ndarray:
    """Whether each feature is set in most instances, with a root mean square above LARGE. `slack` lowers both bars."""
    counts, squares, total = np.zeros(bags.width), np.zeros(bags.width), bags.sizes[among].sum()
    if moments := _kept_moments(bags, among):
        counts, squares = moments.nonzeros, moments.squares()
    else:
        for index in among:
            rows = bags.compressed(index) if isinstance(bags, MemoryBags) else sparse.csr_array(bags[index])
            counts += np.bincount(rows.indices, minlength=bags.width)
            squares += np.bincount(rows.indices, np.square(rows.data, dtype=np.float64), bags.width)
    return (counts > slack * total / 2) & (squares > total * (slack * LARGE) ** 2)


def _by_a_pass(bags: Bags, train: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Means, variances and non-zeros. Sums about the first instance do not cancel, and are 0 for a constant."""
    origin, sums, squares, nonzeros = bags[train[0]][0], np.zeros(bags.width), np.zeros(bags.width), 0
    for index in train:
        bag = bags[index]
        nonzeros += int(np.count_nonzero(bag))
        shifted = np.subtract(bag, origin, dtype=np.float64)
        sums += shifted.sum(0)
        squares += np.einsum("ij,ij->j", shifted, shifted)
    values = int(bags.sizes[train].sum()) * bags.width
    shift = sums * bags.width / values
    return origin + shift, (squares * bags.width / values - shift**2).clip(0), nonzeros


def _standardising(bags: Bags, train: np.ndarray) -> Scaling:
    if moments := _kept_moments(bags, train):
        mean, variance, nonzeros = moments.mean, moments.deviations / moments.count, int(moments.nonzeros.sum())
    else:
        mean, variance, nonzeros = _by_a_pass(bags, train)
    values = int(bags.sizes[train].sum()) * bags.width
    deviation = np.sqrt(variance).astype(np.float32)
    scale = np.where(deviation > 0, deviation, np.float32(1))
    return Scaling(1 - nonzeros / values > SPARSE_ABOVE, mean.astype(np.float32), scale)


def _sum_of_squares(bags: Bags, train: np.ndarray, scaling: Scaling) -> float:
    """Of the training values, once they are scaled."""
    if (moments := _kept_moments(bags, train)) is None:
        return float(sum(np.square(scaling.apply(bags[index]), dtype=np.float64).sum() for index in train))
    if scaling.mean is None or scaling.scale is None:
        return float(moments.squares().sum())
    return float((moments.squares(scaling.mean) / np.square(scaling.scale, dtype=np.float64)).sum())


def fit_scaling(bags: Bags, train: np.ndarray, *, standardise: bool, rescale: bool = False) -> Scaling:
    """Standardise each feature over the training instances, or of sparse ones the few large. A constant is centred."""
    instances = int(bags.sizes[train].sum())
    if not (isinstance(bags, MemoryBags) and 1 - bags.nonzeros[train].sum() / (instances * bags.width) > SPARSE_ABOVE):
        if not standardise:
            return Scaling(sparse=False)
        if not (full := _standardising(bags, train)).sparse:
            return full
    scaling = Scaling(sparse=True)
    if standardise and (large := large_features(bags, train)).any():
        full = _standardising(bags, train)
        assert full.mean is not None and full.scale is not None
        scaling = Scaling(True, np.where(large, full.mean, np.float32(0)), np.where(large, full.scale, np.float32(1)))
    if rescale:
        squares = _sum_of_squares(bags, train, scaling)
        scaling = replace(scaling, divisor=float(np.float32(np.sqrt(squares / instances))) or 1.0)
    return scaling
