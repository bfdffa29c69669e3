"""Adaptive bag mapping (the paper's equations 1-3): a bag of any size becomes a fixed number of cluster nodes."""

import torch
from torch import Tensor, nn

from mil_bench.layers.layout import Layout
from mil_bench.layers.products import Linear


class BagMapping(nn.Module):
    def __init__(self, width: int, clusters: int, temperature: float, noise_at_evaluation: bool) -> None:
        super().__init__()
        self.cluster_scores = Linear(width, clusters)
        self.temperature, self.noise_at_evaluation = temperature, noise_at_evaluation

    def forward(self, embedded: Tensor, bags: Layout) -> Tensor:
        """[T, h] -> [B, K, h]: each node is a sum of instances under Gumbel-softmax assignments."""
        scores = self.cluster_scores(embedded)
        if self.training or self.noise_at_evaluation:
            uniform = torch.rand_like(scores).clamp_min_(torch.finfo(scores.dtype).tiny)
            scores = scores - uniform.log_().neg_().log_()
        assignments = (scores / self.temperature).softmax(1)
        return bags.pool(assignments, embedded)
