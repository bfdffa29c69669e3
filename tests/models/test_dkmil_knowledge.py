import numpy as np
import pytest
import torch

from baselines.parts import dkmil_knowledge as module
from models.harness import close, random_bags, spy
from models.literal import euclidean


def gather(bags):
    return module.gather_knowledge(bags.__getitem__, np.array([len(bag) for bag in bags]), np.random.default_rng(0))


def tagged_bags(sizes):
    """Bags whose first feature tells which bag an instance came from."""
    return [torch.cat([torch.full((len(bag), 1), i / 1024), bag], 1) for i, bag in enumerate(random_bags(sizes, 3))]


def owners(rows):
    return (rows[:, 0] * 1024).long().tolist()


def as_set(rows):
    return set(map(tuple, rows.tolist()))


@pytest.mark.parametrize("seed", range(3))
def test_density_peaks_follow_their_definition(seed):
    (pool,) = random_bags([40], 3, seed)
    gaps = euclidean(pool, pool)
    density = (-((gaps / (0.2 * gaps.max())) ** 2)).exp().sum(1)
    separation = [min(gaps[i, density > density[i]], default=torch.inf) for i in range(40)]
    assert module.density_peaks(gaps) == sorted(range(40), key=lambda i: -density[i] * separation[i])[:3]


def test_identical_instances_have_the_first_as_their_peak():
    assert module.density_peaks(torch.zeros(6, 6)) == [0]


def test_central_instances_are_the_middles_of_three_clusters():
    cluster = torch.tensor([[1.0, 0], [0, 0], [-1, 0], [0, 1], [0, -1]])
    pool = torch.cat([cluster, cluster + 30, cluster - 30])
    assert sorted(module.central_instances(pool, np.random.default_rng(0))) == [1, 6, 11]


@pytest.mark.parametrize("seed", range(3))
def test_each_medoid_is_the_middle_of_the_points_nearest_to_it(seed):
    (points,) = random_bags([30], 2, seed)
    gaps = euclidean(points, points)
    found = module.medoids(gaps, np.random.default_rng(seed))
    assert len(set(found)) == 3
    for medoid in found:
        members = [point for point in range(30) if gaps[point, medoid] == gaps[point, found].min()]
        assert gaps[medoid, members].sum() == min(gaps[point, members].sum() for point in members)


def test_bag_affinities_follow_their_definition(monkeypatch):
    clusterings, bags = spy(monkeypatch, module, "centres"), random_bags([4, 1, 9, 6], 3)
    found = module.bag_affinities(bags, torch.cat(bags), np.random.default_rng(0))
    expected = 0
    for _, anchors in clusterings:
        profiles = torch.stack([euclidean(bag, anchors).mean(0) for bag in bags])
        expected += (-euclidean(profiles, profiles)).exp() / 2
    close(found, expected)


@pytest.mark.parametrize(("count", "drawn"), [(4, 4), (30, 10), (139, 13), (600, 50)])
def test_ten_rounds_give_the_prototypes_and_the_reference_bags(count, drawn, monkeypatch):
    peaks, centres, medoids, tables = (
        spy(monkeypatch, module, name) for name in ("density_peaks", "central_instances", "medoids", "bag_affinities")
    )
    bags = tagged_bags([2] * count)
    prototypes, references, sizes = gather(bags)
    pools = [arguments[0] for arguments, _ in centres]
    assert [len(pool) for pool in pools] == [2 * drawn] * 10
    assert any(len(as_set(pool)) < len(pool) for pool in pools)  # drawn with replacement
    picks = [as_set(pool[a + b]) for pool, (_, a), (_, b) in zip(pools, peaks[::2], centres, strict=True)]
    assert [as_set(rows) for rows in prototypes.split([len(rows) for rows in picks])] == picks
    assert as_set(prototypes) <= as_set(torch.cat(bags))
    chosen = set()
    for pool, (_, table), by_medoids, by_peaks in zip(pools, tables, medoids, peaks[1::2], strict=True):
        for arguments, places in (by_medoids, by_peaks):
            assert arguments[0] is table and len(places) == 3
            chosen.update(owners(pool[::2][places]))
    assert owners(references) == np.repeat(sorted(chosen), 2).tolist()
    assert sizes.tolist() == [2] * len(chosen)


def test_large_reference_bags_are_cut_to_an_equal_share_of_512_rows():
    bags = tagged_bags([3, 70] * 10)
    _, references, sizes = gather(bags)
    for rows in references.split(sizes.tolist()):
        bag = bags[owners(rows)[0]]
        assert len(rows) == len(as_set(rows)) == min(len(bag), 512 // len(sizes))
        assert as_set(rows) <= as_set(bag)
