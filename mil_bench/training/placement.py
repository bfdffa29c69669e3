"""A fold's bags on the device. Small or sparse data is scaled once, and any other as it is used."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from scipy import sparse

from mil_bench.batches.bagset import BATCH_INSTANCES, BagSet
from mil_bench.batches.batch import Bag, CacheBudget, SparseRows
from mil_bench.batches.reading import Deferred
from mil_bench.data.dataset import Bags, Dataset, MemoryBags
from mil_bench.data.scaling import Scaling
from mil_bench.training.supply import FoldSupply, Residence

SCALED_ONCE_BYTES = 2**28  # up to here, in float32, each fold has a scaled copy of its own
SPARSE_BYTES = 2**30  # up to here, sparse feature files are multiplied as sparse


def _sparse(bags: Bags, index: int, scaling: Scaling, device: torch.device) -> SparseRows:
    rows = bags.compressed(index) if isinstance(bags, MemoryBags) else sparse.csr_array(bags[index])
    if scaling.mean is not None:
        rows = sparse.csr_array(replace(scaling, divisor=1.0).apply(bags[index]))
    columns = torch.tensor(rows.indices, dtype=torch.int64, device=device)
    values = torch.tensor(rows.data / np.float32(scaling.divisor), device=device)
    return SparseRows(
        columns, values, np.diff(rows.indptr).astype(np.int64), rows.indices.astype(np.min_scalar_type(bags.width))
    )


def place_dataset(
    dataset: Dataset,
    scaling: Scaling,
    device: torch.device,
    largest_bag: int | None = None,
    residence: Residence | None = None,
) -> BagSet:
    """All the bags, without labels. A model with a `largest_bag` gets batches of no more instances than that.

    Without a `residence`, no bag is kept for later.
    """
    bags, cache_budget = dataset.bags, CacheBudget()
    nbytes = 4 * bags.width * int(bags.sizes.sum())
    supply = FoldSupply(bags, scaling, device, residence or Residence(room=0))

    def placed(index: int) -> Bag:
        source: SparseRows | Deferred | torch.Tensor
        if scaling.sparse and (nbytes <= SPARSE_BYTES or isinstance(bags, MemoryBags)):
            source = _sparse(bags, index, scaling, device)
        else:
            fetch = Deferred(supply, index)
            source = fetch() if nbytes <= SCALED_ONCE_BYTES else fetch
        bag = Bag(int(bags.sizes[index]), source, cache_budget)
        bag.slide_sizes = list(dataset.slides[index].values()) if dataset.slides else ()
        if dataset.coordinates:  # which are read only if a model asks for them
            bag.coordinates = cache(partial(dataset.coordinates.__getitem__, index))
        return bag

    limit = min(BATCH_INSTANCES, largest_bag or BATCH_INSTANCES)
    return BagSet([placed(index) for index in range(len(bags))], bags.width, device, torch.float32, None, limit)
