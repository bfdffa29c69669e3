"""DKMIL's knowledge stage: prototype instances and reference bags, drawn from the training fold with no labels.

Departures: the reference bags keep at most 512 instances between them (uncapped, the model has 10 million weights on
text). A round clusters at most 5,000 instances, drawn at random. The official clustering of bags is left out, as its
result is never used. If a round's instances are all alike, the first is its density peak.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mil_bench.layers.neighbors import distances

ROUNDS, PICKS, REFERENCE_ROWS, LARGEST_POOL = 10, 3, 512, 5000


def central_instances(pool: Tensor, seed: int) -> list[int]:
    """The instance nearest to each centre of a mini-batch k-means."""
    from sklearn.cluster import MiniBatchKMeans

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when there are fewer distinct instances than clusters
        kmeans = MiniBatchKMeans(min(PICKS, len(pool)), random_state=seed, n_init=1).fit(pool.numpy())
    return distances(torch.from_numpy(kmeans.cluster_centers_), pool).argmin(1).tolist()


def density_peaks(pool: Tensor) -> list[int]:
    """The instances that are both dense and far from any denser one."""
    gaps = distances(pool, pool)
    if gaps.max() == 0:
        return [0]
    density = (gaps / (0.2 * gaps.max())).square_().neg_().exp_().sum(1)
    ranks = density.argsort(descending=True, stable=True).argsort()
    separation = gaps.masked_fill_(ranks >= ranks[:, None], torch.inf).amin(1)
    return (density * separation).argsort(descending=True, stable=True)[:PICKS].tolist()


def _at_most(rows: Tensor, most: int, random: np.random.Generator) -> Tensor:
    return rows if len(rows) <= most else rows[np.sort(random.choice(len(rows), most, replace=False))]


def gather_knowledge(
    features_of: Callable[[int], Tensor], sizes: np.ndarray, random: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The prototypes [P, d], the reference bags' instances [M, d], and those bags' sizes [Q]. All on the CPU."""
    draws = random.integers(len(sizes), size=(ROUNDS, min(50, max(10, len(sizes) // 10), len(sizes))))
    prototypes = []
    for drawn in draws:
        pool = _at_most(torch.cat([features_of(bag) for bag in drawn]), LARGEST_POOL, random)
        picks = central_instances(pool, int(random.integers(2**31))) + density_peaks(pool)
        prototypes.append(pool[list(dict.fromkeys(picks))])
    chosen = np.unique(draws)
    most = max(1, REFERENCE_ROWS // len(chosen)) if sizes[chosen].sum() > REFERENCE_ROWS else REFERENCE_ROWS
    references = [_at_most(features_of(bag), most, random) for bag in chosen]
    return torch.cat(prototypes), torch.cat(references), torch.tensor([len(bag) for bag in references])
