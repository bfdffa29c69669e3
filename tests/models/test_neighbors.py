import pytest
import torch

from mil_bench import Batch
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
