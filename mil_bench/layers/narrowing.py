"""The rule for wide inputs, for methods whose layers are d×d."""

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from torch import Tensor, nn

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.batch import Batch

WIDE_ABOVE = 512
NARROW_WIDTH = 256
_LARGEST_GRAM = 4096


def _top_eigenvectors(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Up to 256 eigenvalues and vectors, largest first, without those of the null space."""
    values, vectors = scipy.linalg.eigh(gram, subset_by_index=(max(0, len(gram) - NARROW_WIDTH), len(gram) - 1))
    kept = np.flatnonzero(values > 1e-10 * max(values[-1], 0))[::-1]
    return values[kept], vectors[:, kept]


class Narrowing(nn.Module):
    """Above 512 features, a frozen projection on the top 256 right singular vectors of the training instances.

    With more than 4,096 features and as many instances, the vectors come from a seeded sample of 4,096 instances.
    """

    basis: Tensor

    def __init__(self, in_dim: int) -> None:
        super().__init__()
        self.active = in_dim > WIDE_ABOVE
        self.width = NARROW_WIDTH if self.active else in_dim
        self.register_buffer("basis", torch.empty(0))

    def fit(self, train: BagSet, random: np.random.Generator) -> None:
        if not self.active:
            return
        if train.width <= min(_LARGEST_GRAM, train.layout.total):
            gram = np.zeros((train.width, train.width))
            for index in range(len(train)):
                features = train.batch([index]).dense
                gram += (features.T @ features).cpu().numpy()
            _, vectors = _top_eigenvectors(gram)
        else:
            rows = train.sample_instances(_LARGEST_GRAM, random)[0].cpu().numpy()
            if train.batch([0]).is_sparse:
                matrix = scipy.sparse.csr_array(rows).astype(np.float64)
                gram = (matrix @ matrix.T).toarray()
            else:
                matrix = rows.astype(np.float64)
                gram = matrix @ matrix.T
            values, left = _top_eigenvectors(gram)
            vectors = matrix.T @ (left / np.sqrt(values))
        signs = np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])
        basis = np.zeros((train.width, NARROW_WIDTH))
        basis[:, : len(signs)] = vectors * signs
        self.basis = train.layout.tensor(basis)

    def forward(self, bags: Batch) -> Tensor:
        if not self.active:
            return bags.dense
        if not self.basis.numel():
            raise RuntimeError(f"With more than {WIDE_ABOVE} features this model must be fitted before it is called.")
        return bags.project(self.basis)
