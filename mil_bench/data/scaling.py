"""Feature scaling, fitted on training bags alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mil_bench.data.dataset import SPARSE_ABOVE, Bags, MemoryBags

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


def large_features(bags: Bags, among: np.ndarray, slack: float = 1.0) -> np.ndarray:
    """Whether each feature is set in most instances, with a root mean square above LARGE. `slack` lowers both bars."""
    counts, squares, total = np.zeros(bags.width), np.zeros(bags.width), bags.sizes[among].sum()
    for index in among:
        rows = bags.compressed(index) if isinstance(bags, MemoryBags) else sparse.csr_array(bags[index])
        counts += np.bincount(rows.indices, minlength=bags.width)
        squares += np.bincount(rows.indices, np.square(rows.data, dtype=np.float64), bags.width)
    return (counts > slack * total / 2) & (squares > total * (slack * LARGE) ** 2)


def _standardising(bags: Bags, train: np.ndarray) -> Scaling:
    """One pass, as the bags may be on disk. Sums about the first instance do not cancel, and are 0 for a constant."""
    origin, sums, squares, nonzeros = bags[train[0]][0], np.zeros(bags.width), np.zeros(bags.width), 0
    for index in train:
        bag = bags[index]
        nonzeros += int(np.count_nonzero(bag))
        shifted = np.subtract(bag, origin, dtype=np.float64)
        sums += shifted.sum(0)
        squares += np.einsum("ij,ij->j", shifted, shifted)
    values = int(bags.sizes[train].sum()) * bags.width
    shift = sums * bags.width / values
    deviation = np.sqrt((squares * bags.width / values - shift**2).clip(0)).astype(np.float32)
    mean, scale = (origin + shift).astype(np.float32), np.where(deviation > 0, deviation, np.float32(1))
    return Scaling(1 - nonzeros / values > SPARSE_ABOVE, mean, scale)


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
        squares = sum(np.square(scaling.apply(bags[index]), dtype=np.float64).sum() for index in train)
        scaling = replace(scaling, divisor=float(np.float32(np.sqrt(squares / instances))) or 1.0)
    return scaling
