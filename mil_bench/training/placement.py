"""Scaled bags on the device: sparse, dense, or left on disk when they are too large to keep."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from scipy import sparse

from mil_bench.batches.bagset import BATCH_INSTANCES, BagSet
from mil_bench.batches.batch import Bag, CacheBudget, SparseRows
from mil_bench.batches.reading import OnDisk, ReadAhead
from mil_bench.data.dataset import Bags, Dataset, MemoryBags
from mil_bench.data.scaling import Scaling

RESIDENT_BYTES = 2**30


def _dense(bags: Bags, scaling: Scaling, index: int) -> np.ndarray:
    """A copy that torch may own."""
    scaled = scaling.apply(bag := bags[index])
    return bag.copy() if scaled is bag else np.ascontiguousarray(scaled)


def _sparse(bags: Bags, index: int, scaling: Scaling, device: torch.device) -> SparseRows:
    rows = bags.compressed(index) if isinstance(bags, MemoryBags) else sparse.csr_array(bags[index])
    if scaling.mean is not None:
        rows = sparse.csr_array(replace(scaling, divisor=1.0).apply(bags[index]))
    columns = torch.tensor(rows.indices, dtype=torch.int64, device=device)
    values = torch.tensor(rows.data / np.float32(scaling.divisor), device=device)
    return SparseRows(
        columns, values, np.diff(rows.indptr).astype(np.int64), rows.indices.astype(np.min_scalar_type(bags.width))
    )


def place_dataset(dataset: Dataset, scaling: Scaling, device: torch.device, largest_bag: int | None = None) -> BagSet:
    """All the bags, without labels. A model with a `largest_bag` gets batches of no more instances than that."""
    bags = dataset.bags
    resident = 4 * bags.width * int(bags.sizes.sum()) <= RESIDENT_BYTES
    cache_budget, reader = CacheBudget(), ReadAhead(partial(_dense, bags, scaling), 4 * bags.width * bags.sizes)

    def placed(index: int) -> Bag:
        source: SparseRows | OnDisk | torch.Tensor
        if scaling.sparse and (resident or isinstance(bags, MemoryBags)):
            source = _sparse(bags, index, scaling, device)
        else:
            read = OnDisk(reader, index, device)
            source = read() if resident else read
        bag = Bag(int(bags.sizes[index]), source, cache_budget)
        bag.slide_sizes = list(dataset.slides[index].values()) if dataset.slides else ()
        if dataset.coordinates:  # which are read only if a model asks for them
            bag.coordinates = cache(partial(dataset.coordinates.__getitem__, index))
        return bag

    limit = min(BATCH_INSTANCES, largest_bag or BATCH_INSTANCES)
    return BagSet([placed(index) for index in range(len(bags))], bags.width, device, torch.float32, None, limit)
