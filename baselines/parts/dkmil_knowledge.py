"""DKMIL's knowledge stage: prototype instances and reference bags, drawn from the training fold with no labels.

Each of ten rounds draws some bags. Among their instances it picks three central ones and three density peaks, which
become prototypes. Among the bags it picks three medoids and three density peaks, which become reference bags. As in
the official code, the bags are clustered with their affinities in the place of distances.

Departures: the density-peak bags are among those drawn. The official code takes their places in the draw for indices
into the whole dataset, so it keeps some of the file's first bags, test bags included. The reference bags keep at most
512 instances between them (uncapped, the model has 10 million weights on text). A round clusters at most 5,000
instances, drawn at random. If they are all alike, the first is their density peak.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mil_bench.layers.neighbors import distances

ROUNDS, PICKS, REFERENCE_ROWS, LARGEST_POOL = 10, 3, 512, 5000
MEDOID_STEPS = 100


def centres(pool: Tensor, random: np.random.Generator) -> Tensor:
    """Of a mini-batch k-means."""
    from sklearn.cluster import MiniBatchKMeans

    kmeans = MiniBatchKMeans(min(PICKS, len(pool)), random_state=int(random.integers(2**31)), n_init=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when there are fewer distinct instances than clusters
        return torch.from_numpy(kmeans.fit(pool.numpy()).cluster_centers_)


def central_instances(pool: Tensor, random: np.random.Generator) -> list[int]:
    """The instance nearest to each centre."""
    return distances(centres(pool, random), pool).argmin(1).tolist()


def density_peaks(gaps: Tensor) -> list[int]:
    """The points that are both dense and far from any denser one, from the distances [n, n] between them."""
    if gaps.max() == 0:
        return [0]
    density = (gaps / (0.2 * gaps.max())).square_().neg_().exp_().sum(1)
    ranks = density.argsort(descending=True, stable=True).argsort()
    separation = gaps.masked_fill(ranks >= ranks[:, None], torch.inf).amin(1)
    return (density * separation).argsort(descending=True, stable=True)[:PICKS].tolist()


def medoids(gaps: Tensor, random: np.random.Generator) -> list[int]:
    """By k-medoids from a random start, on the distances [n, n]. A medoid stays in its own cluster, and wins ties."""
    current = random.permutation(len(gaps))[:PICKS].tolist()
    for _ in range(MEDOID_STEPS):
        clusters = [[medoid] for medoid in current]
        for point, nearest in enumerate(gaps[:, current].argmin(1).tolist()):
            if point not in current:
                clusters[nearest].append(point)
        moved = [members[int(gaps[members][:, members].sum(0).argmin())] for members in clusters]
        if moved == current:
            break
        current = moved
    return current


def bag_affinities(bags: list[Tensor], pool: Tensor, random: np.random.Generator) -> Tensor:
    """[bags, bags] exp(−‖u − v‖), where u and v hold two bags' mean distances to the centres of the pool.

    It is the mean over two clusterings.
    """
    tables = []
    for anchors in (centres(pool, random), centres(pool, random)):
        profiles = torch.stack([distances(bag, anchors).mean(0) for bag in bags])
        tables.append((profiles[:, None] - profiles).norm(dim=2).neg().exp())
    return torch.stack(tables).mean(0)


def _at_most(rows: Tensor, most: int, random: np.random.Generator) -> Tensor:
    return rows if len(rows) <= most else rows[np.sort(random.choice(len(rows), most, replace=False))]


def gather_knowledge(
    features_of: Callable[[int], Tensor], sizes: np.ndarray, random: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The prototypes [P, d], the reference bags' instances [M, d], and those bags' sizes [Q]. All on the CPU."""
    draws = random.integers(len(sizes), size=(ROUNDS, min(50, max(10, len(sizes) // 10), len(sizes))))
    prototypes = []
    picked_bags = []
    for drawn in draws:
        bags = [features_of(bag) for bag in drawn]
        pool = _at_most(torch.cat(bags), LARGEST_POOL, random)
        picks = central_instances(pool, random) + density_peaks(distances(pool, pool))
        prototypes.append(pool[list(dict.fromkeys(picks))])
        affinities = bag_affinities(bags, pool, random)
        picked_bags.append(drawn[medoids(affinities, random) + density_peaks(affinities)])
    chosen = np.unique(np.concatenate(picked_bags))
    most = max(1, REFERENCE_ROWS // len(chosen)) if sizes[chosen].sum() > REFERENCE_ROWS else REFERENCE_ROWS
    references = [_at_most(features_of(bag), most, random) for bag in chosen]
    return torch.cat(prototypes), torch.cat(references), torch.tensor([len(bag) for bag in references])
