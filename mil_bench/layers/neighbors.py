"""Distances and neighbour search inside a bag. Searches go in chunks of rows, so their memory is linear in its size."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from mil_bench.batches.batch import Batch
from mil_bench.batches.layout import Layout, join

CHUNK_PAIRS = 2**23
WITHOUT_FLOAT64 = {"mps"}


def precise(values: Tensor) -> Tensor:
    """In float64. Apple's GPUs have none, so from there the values move to the CPU."""
    return (values.cpu() if values.device.type in WITHOUT_FLOAT64 else values).double()


def distances(first: Tensor, second: Tensor) -> Tensor:
    """`precise` Euclidean distances, with exact zeros between equal rows."""
    first, second = precise(first), precise(second)
    scale = first.square().sum(1, keepdim=True) + second.square().sum(1)
    squares = torch.addmm(scale, first, second.T, alpha=-2)
    return squares.masked_fill_(squares <= 1e-13 * scale, 0).sqrt_()


def positions(bag: Batch) -> Tensor:
    """[n, ...] by which one bag's instances are near each other: their coordinates if it has some, else their features.

    A third axis keeps the slides of one patient apart.
    """
    if bag.coordinates is None:
        return bag.dense
    spots = precise(bag.coordinates) - precise(bag.coordinates.amin(0))
    return torch.cat([spots, (2 * spots.max() + 2) * precise(bag.slides)[:, None]], 1)


def nearest(features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's min(count, n − 1) nearest other rows, nearest first and lowest index on ties: distances, indices."""
    size = len(features)
    features = precise(features)
    count = min(count, size - 1)
    places = torch.arange(size, device=features.device)
    found, indices = [], []
    for rows in places.split(max(1, CHUNK_PAIRS // size)):
        # Rounded to float32, distances that are equal but for the order of a sum tie.
        gaps = distances(features[rows], features).float().scatter_(1, rows[:, None], torch.inf)
        # Non-negative floats order as their bits do, so one integer key sorts by distance and then by index.
        keys = gaps.view(torch.int32).long().mul_(size).add_(places)
        indices.append(keys.topk(count, largest=False).indices)
        found.append(gaps.gather(1, indices[-1]))
    return join(found).double(), join(indices)


def best_matches(queries: Tensor, keys: Tensor, layout: Layout, count: int) -> tuple[Tensor, Tensor]:
    """For each row, the `count` highest query·key products within its bag: scores and packed rows, both [T, count].

    A bag with fewer rows fills its spare slots with a score of -inf and its own first row.
    """
    scores, indices = [], []
    for (_, group, own_queries), (_, _, own_keys) in zip(layout.split(queries), layout.split(keys), strict=True):
        padded_keys = group.pad(own_keys).mT
        taken = min(count, group.longest)
        chunks = group.pad(own_queries).split(max(1, CHUNK_PAIRS // (group.count * group.longest)), 1)
        best = [torch.baddbmm(group.mask_bias[:, None], chunk, padded_keys).topk(taken) for chunk in chunks]
        spare = (0, count - taken)
        scores.append(F.pad(group.unpad(torch.cat([top.values for top in best], 1)), spare, value=-torch.inf))
        indices.append(F.pad(group.unpad(torch.cat([top.indices for top in best], 1)), spare))
    found = join(scores)
    return found, join(indices).masked_fill(found.isneginf(), 0) + layout.spread(layout.starts)[:, None]


def gather_rows(values: Tensor, neighbors: Tensor) -> Tensor:
    """[T, h] at rows [T, k] -> [T, k, h]."""
    return values.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)


def neighbor_sum(values: Tensor, neighbors: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of `gather_rows`, without building it: [T, h]."""
    return F.embedding_bag(neighbors, values, mode="sum", per_sample_weights=weights)


def symmetric_graph(bag: Batch) -> tuple[Tensor, Tensor]:
    """One bag's adjacency, normalised by its degrees, as E + Eᵀ: the columns [n, 8] of E's entries, and their values.

    With coordinates, instances within 1.5 grid steps are joined. Otherwise each is joined to its eight nearest by
    features. A bag of one has the adjacency [1].
    """
    gaps, others = nearest(positions(bag), 8)
    itself = torch.arange(bag.total, device=others.device)[:, None]
    if bag.total == 1:
        return itself.expand(1, 8), F.pad(torch.full((1, 1), 0.5, device=bag.device, dtype=bag.dtype), (0, 7))
    joined = gaps <= (torch.inf if bag.coordinates is None else 1.5 * gaps[:, 0].median())
    both_ways = ((others[others] == itself[:, :, None]) & joined[others]).any(2)
    weights = joined.to(bag.dtype) / (1 + both_ways.to(bag.dtype))
    scales = weights.sum(1).index_add(0, others.flatten(), weights.flatten()).clamp_min(1).rsqrt()
    spare = (0, 8 - others.shape[1])
    return F.pad(others, spare), F.pad(scales[:, None] * weights * scales[others], spare)


def _free_cell(cell: tuple[int, int], taken: set[tuple[int, int]]) -> tuple[int, int]:
    """The cell itself, or a free one in the nearest ring around it."""
    reach = 0
    while True:
        for across, down in product(range(-reach, reach + 1), repeat=2):
            if (other := (cell[0] + across, cell[1] + down)) not in taken:
                return other
        reach += 1


def grid_cells(bag: Batch) -> tuple[Tensor]:
    """[n, 2] a cell of its own for each instance of a bag with coordinates, counted from 0.

    A grid step is the median distance to the nearest instance. A patient's slides lie side by side, and rows and
    columns with no instance are left out.
    """
    assert bag.coordinates is not None
    cells: list[tuple[int, int]] = []
    taken: set[tuple[int, int]] = set()
    for spots in precise(bag.coordinates).cpu().split(bag.slides.bincount().tolist()):
        distinct = spots.unique(dim=0)
        step = nearest(distinct, 1)[0].median() if len(distinct) > 1 else 1
        left = max((across + 1 for across, _ in cells), default=0)
        for across, down in ((spots - spots.amin(0)) / step + 0.5).long().tolist():
            cells.append(_free_cell((left + across, down), taken))
            taken.add(cells[-1])
    return (torch.stack([axis.unique(return_inverse=True)[1] for axis in torch.tensor(cells).T], 1),)
