from dataclasses import replace
from itertools import count, product

import numpy as np
import pytest
import torch

from mil_bench import Batch
from mil_bench.batches.batch import Bag
from mil_bench.layers import neighbors
from models.harness import close, random_bags
from models.literal import euclidean, nearest_others


@pytest.fixture(params=["whole", "chunked"])
def any_chunks(request, monkeypatch):
    if request.param == "chunked":
        monkeypatch.setattr(neighbors, "CHUNK_PAIRS", 200)


def test_distances_are_zero_between_equal_rows_alone():
    (rows,) = random_bags([20], 50)
    rows = (torch.cat([rows, rows[:5]]) + 100).float()
    gaps, expected = neighbors.distances(rows, rows), euclidean(rows.double(), rows.double())
    close(gaps, expected)
    assert torch.equal(gaps == 0, expected == 0)


@pytest.mark.parametrize("size", [1, 2, 7, 45])
@pytest.mark.parametrize("ties", [False, True])
def test_nearest_equals_a_stable_sort(size, ties, any_chunks):
    (rows,) = random_bags([size], 3)
    rows = rows.round() if ties else rows
    gaps, indices = neighbors.nearest(rows, 6)
    assert indices.tolist() == nearest_others(rows, 6)
    close(gaps, euclidean(rows, rows).gather(1, indices), 1e-6)


def test_distances_that_differ_by_rounding_alone_tie():
    (row,) = random_bags([1], 40)
    rows = torch.cat([torch.zeros_like(row), *(row[:, torch.randperm(40)] for _ in range(30))])
    assert neighbors.nearest(rows, 6)[1][0].tolist() == [1, 2, 3, 4, 5, 6]


def random_slides(seed):
    """One to three slides: grids with holes, in pixels or microns, heaps of copies, scattered spots and far islands."""
    random, slides = np.random.default_rng(seed), []
    for _ in range(random.integers(1, 4)):
        size = random.choice([2, 9, 17, 150, 400])
        grid = random.permutation(np.indices((21, 21)).reshape(2, -1).T)[:size]
        kinds = [
            grid * 256,
            grid * 224 + random.integers(0, 3, (size, 2)),
            grid[random.integers(0, 1 + size // 30, size)] * 112.5,
            random.integers(0, 100_000, (size, 2)),
            grid + (grid[:, :1] > 10) * 2e6,
            grid * [512, 0],
            grid * 224 * 0.2527,
        ]
        slides.append(kinds[random.integers(len(kinds))] + random.integers(0, 50_000, 2))
    spots = np.concatenate(slides)
    bag = Bag(len(spots), torch.zeros(len(spots), 1), slide_sizes=tuple(map(len, slides)))
    return Batch([replace(bag, coordinates=lambda: spots)], 1, torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("seed", range(60))
def test_the_tree_finds_exactly_what_all_pairs_do(seed, monkeypatch):
    spots = neighbors.positions(random_slides(seed))
    expected = {wanted: neighbors.nearest(spots, wanted) for wanted in (1, 8, 15)}
    monkeypatch.setattr(neighbors, "TREE_FROM", 2)
    monkeypatch.setattr(neighbors, "TREE_CHUNK", 16)
    for wanted, (gaps, indices) in expected.items():
        found = neighbors.nearest(spots, wanted)
        assert torch.equal(found[0], gaps) and torch.equal(found[1], indices)


@pytest.mark.parametrize("step", [256, 0])
def test_a_large_slide_is_not_searched_pair_by_pair(step, monkeypatch):
    pairs, measure = [], neighbors.distances
    monkeypatch.setattr(neighbors, "distances", lambda a, b: pairs.append(len(a) * len(b)) or measure(a, b))
    spots = torch.cartesian_prod(torch.arange(100.0), torch.arange(100.0)) * step
    assert neighbors.nearest(spots, 4)[1][101].tolist() == ([1, 100, 102, 201] if step else [0, 1, 2, 3])
    assert sum(pairs) < 400 * len(spots)


@pytest.mark.parametrize("seed", range(15))
def test_grid_cells_equal_placing_each_instance_in_turn(seed):
    bag, cells = random_slides(seed), {}
    for spots in bag.coordinates.double().split(bag.slides.bincount().tolist()):
        distinct = spots.unique(dim=0)
        step = neighbors.nearest(distinct, 1)[0].median() if len(distinct) > 1 else 1
        left = max((x + 1 for x, _ in cells), default=0)
        for x, y in ((spots - spots.amin(0)) / step + 0.5).long().tolist():
            squares = ((left + x + i, y + j) for r in count() for i, j in product(range(-r, r + 1), repeat=2))
            cells[next(cell for cell in squares if cell not in cells)] = None
    expected = [np.unique(axis, return_inverse=True)[1].tolist() for axis in zip(*cells, strict=True)]
    assert neighbors.grid_cells(bag)[0].T.tolist() == expected


@pytest.mark.parametrize("sizes", [(1,), (3, 2), (9, 1, 4, 30), (2, 230, 7)], ids=str)
def test_best_matches_stay_inside_each_bag(sizes, any_chunks):
    queries, keys = (torch.cat(random_bags(sizes, seed=seed)).requires_grad_() for seed in (1, 2))
    batch = Batch.of(random_bags(sizes))
    scores, indices = neighbors.best_matches(queries, keys, batch, 6)
    products = (queries @ keys.T).masked_fill(batch.owners[:, None] != batch.owners, -torch.inf)
    best, rows = torch.nn.functional.pad(products, (0, 6), value=-torch.inf).topk(6)
    real = best.isfinite()
    close(scores, best)
    assert torch.equal(indices, rows.where(real, batch.starts[batch.owners, None]))
    close(*(torch.autograd.grad(found[real].sin().sum(), [queries, keys]) for found in (scores, best)))


def test_neighbor_sum_weighs_the_gathered_rows():
    values, weights = random_bags([8, 8], 3)
    rows = torch.randint(8, (8, 3))
    close(neighbors.gather_rows(values, rows), values[rows])
    close(neighbors.neighbor_sum(values, rows, weights), (weights[:, :, None] * values[rows]).sum(1))
