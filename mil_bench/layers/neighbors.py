"""Distances and neighbour search inside a bag. Searches go in chunks of rows, so their memory is linear in its size."""

import math
from collections.abc import Iterator
from itertools import count as integers

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mil_bench.batches.batch import Batch
from mil_bench.batches.layout import Layout, join

CHUNK_PAIRS = 2**23
TREE_AXES, TREE_CHUNK = 3, 128  # a k-d tree serves up to this many axes, and this many rows at a time
TREE_FROM = 1024  # below this many rows, all pairs cost no more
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


def _first_copies(points: np.ndarray, copies: int) -> np.ndarray:
    """The indices, in order, of the rows that fewer than `copies` earlier rows are equal to."""
    order = np.lexsort(points.T)
    surplus = order[copies:][(points[order[copies:]] == points[order[:-copies]]).all(1)]
    return np.delete(np.arange(len(points)), surplus)


def _has_exact_squares(points: Tensor) -> bool:
    """Whether `distances` sums these rows' squares without rounding, as it does for whole or half pixels.

    Otherwise a distance's last bits depend on its place in the matrix product, and ties would fall otherwise in a part.
    """
    unit = 2.0 ** (math.frexp(points.abs().max().item())[1] - 25)  # six products of 25 bits fit float64's 53
    return bool((points % unit == 0).all())


def _chunks_by_tree(points: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Chunks of rows that lie together, each with all the rows that can be among the `count` nearest of one of them."""
    from scipy.spatial import KDTree  # a slow import, which runs on small bags are spared

    spots = points.cpu().numpy()
    eligible = _first_copies(spots, count + 1)  # later copies lose every tie
    tree = KDTree(spots[eligible])
    reach = tree.query(spots, [count + 1])[0][:, 0]
    reach += 1e-6 * (reach + np.linalg.norm(spots, axis=1))  # more than `distances` and float32 can round away
    for rows in np.array_split(KDTree(spots).indices, max(1, len(spots) // TREE_CHUNK)):
        candidates = eligible[np.unique(np.concatenate(tree.query_ball_point(spots[rows], reach[rows])))]
        yield torch.as_tensor(rows, device=points.device), torch.as_tensor(candidates, device=points.device)


def _nearest_by_tree(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The tree only rules rows out. The rest are ranked as among all pairs, so ties fall the same way."""
    found = points.new_empty(len(points), count)
    indices = torch.empty_like(found, dtype=torch.long)
    for rows, candidates in _chunks_by_tree(points, count):
        gaps = distances(points[rows], points[candidates]).float().masked_fill_(rows[:, None] == candidates, torch.inf)
        best = _least(gaps, count)
        found[rows], indices[rows] = gaps.gather(1, best).double(), candidates[best]
    return found, indices


def _least(gaps: Tensor, count: int) -> Tensor:
    """The columns of each row's `count` least float32 values, least first and lowest column on ties."""
    columns = torch.arange(gaps.shape[1], device=gaps.device)
    # Non-negative floats order as their bits do, so one integer key sorts by value and then by column.
    return gaps.view(torch.int32).long().mul_(len(columns)).add_(columns).topk(count, largest=False).indices


def nearest(features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's min(count, n − 1) nearest other rows, nearest first and lowest index on ties: distances, indices.

    The time is n log n for coordinates in pixels, and otherwise quadratic.
    """
    size = len(features)
    features = precise(features)
    count = min(count, size - 1)
    if size >= TREE_FROM and features.shape[1] <= TREE_AXES and _has_exact_squares(features):
        return _nearest_by_tree(features, count)
    found, indices = [], []
    for rows in torch.arange(size, device=features.device).split(max(1, CHUNK_PAIRS // size)):
        # Rounded to float32, distances that are equal but for the order of a sum tie.
        gaps = distances(features[rows], features).float().scatter_(1, rows[:, None], torch.inf)
        indices.append(_least(gaps, count))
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


def _rings(across: int, down: int) -> Iterator[tuple[int, int]]:
    """The cells around this one, ring by ring, and in each ring column by column."""
    for reach in integers(1):
        for right in range(-reach, reach + 1):
            for below in range(-reach, reach + 1) if abs(right) == reach else (-reach, reach):
                yield across + right, down + below


def _kept_apart(cells: np.ndarray) -> np.ndarray:
    """[n, 2] in turn, each row keeps its cell or, if that is taken, gets a free one in the nearest ring around it."""
    if len(_first_copies(cells, 1)) == len(cells):
        return cells
    taken: dict[tuple[int, int], None] = {}  # in the order of the rows
    searches: dict[tuple[int, int], Iterator[tuple[int, int]]] = {}  # each goes on where it stopped
    for cell in map(tuple, cells.tolist()):
        if cell in taken:
            cell = next(other for other in searches.setdefault(cell, _rings(*cell)) if other not in taken)
        taken[cell] = None
    return np.array(list(taken))


def grid_cells(bag: Batch) -> tuple[Tensor]:
    """[n, 2] a cell of its own for each instance of a bag with coordinates, counted from 0.

    A grid step is the median distance to the nearest instance. A patient's slides lie side by side, and rows and
    columns with no instance are left out.
    """
    assert bag.coordinates is not None
    cells = np.empty((0, 2), dtype=np.int64)
    for spots in precise(bag.coordinates).cpu().split(bag.slides.bincount().tolist()):
        distinct = torch.from_numpy(np.unique(spots.numpy(), axis=0))
        step = nearest(distinct, 1)[0].median() if len(distinct) > 1 else 1
        wanted = ((spots - spots.amin(0)) / step + 0.5).long().numpy()
        wanted[:, 0] += cells[:, 0].max(initial=-1) + 1
        cells = _kept_apart(np.concatenate([cells, wanted]))
    return (torch.stack([axis.unique(return_inverse=True)[1] for axis in torch.from_numpy(cells).T], 1),)
