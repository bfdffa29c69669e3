"""Adaptive bag mapping (the paper's equations 1-3): a bag of any size becomes a fixed number of cluster nodes."""

import numpy as np
import torch
from torch import Tensor, nn

from mil_bench.batches.batch import Batch
from mil_bench.layers.neighbors import precise
from mil_bench.layers.products import Linear

DRAWS = 8


def content_ranks(bag: Batch) -> tuple[Tensor]:
    """[n] a numbering of the instances that follows from their features, whatever order they are stored in."""
    features = precise(bag.dense)
    direction = torch.from_numpy(np.random.RandomState(0).standard_normal(bag.width)).to(features.device)
    return ((features * direction).sum(1).argsort().argsort(),)


class BagMapping(nn.Module):
    def __init__(self, width: int, clusters: int, temperature: float, noise_at_evaluation: bool | None) -> None:
        super().__init__()
        self.cluster_scores = Linear(width, clusters)
        self.temperature, self.noise_at_evaluation = temperature, noise_at_evaluation

    def noise(self, scores: Tensor, bags: Batch) -> Tensor:
        """Gumbel noise for the scores [T, K], as [T, draws, K]."""
        if self.training or self.noise_at_evaluation:
            uniform = torch.rand_like(scores).clamp_min_(torch.finfo(scores.dtype).tiny)
            return uniform.log_().neg_().log_().neg_()[:, None]
        if self.noise_at_evaluation is not None:
            return torch.zeros_like(scores)[:, None]
        (ranks,) = bags.remember(content_ranks)
        table = np.random.RandomState(0).gumbel(size=(bags.longest, DRAWS, scores.shape[1]))  # a row for each rank
        return bags.tensor(table).index_select(0, torch.cat(ranks))

    def forward(self, embedded: Tensor, bags: Batch) -> Tensor:
        """[T, h] -> [B·draws, K, h]: each node is a sum of instances under Gumbel-softmax assignments."""
        scores = self.cluster_scores(embedded)
        assignments = ((scores[:, None] + self.noise(scores, bags)) / self.temperature).softmax(2)  # [T, draws, K]
        return bags.pool(assignments.flatten(1), embedded).reshape(-1, scores.shape[1], embedded.shape[1])
