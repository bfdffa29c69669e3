"""Dynamic graph structure learning (the paper's equations 4-8): each node chooses its neighbours, then mixes with them.

Messages go both ways. A node first averages the nodes that chose it, and then reads the nodes that it chose.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mil_bench.batches.layout import Layout
from mil_bench.layers.neighbors import best_matches, neighbor_sum
from mil_bench.layers.products import Linear


class ClusterGraph:
    """Choices among the same number of nodes in every bag, held as [B, K, K] matrices."""

    def __init__(self, queries: Tensor, keys: Tensor, neighbors: int) -> None:
        scores = queries @ keys.mT
        self.chosen = torch.ones_like(scores)
        if neighbors < scores.shape[2]:
            top = scores.detach().topk(neighbors, sorted=False).indices
            self.chosen = torch.zeros_like(scores).scatter_(2, top, 1.0)
            scores = scores.masked_fill(self.chosen == 0, -torch.inf)
        self.weights = scores.softmax(2)

    def mean_of_choosers(self, values: Tensor) -> Tensor:
        return (self.chosen / self.chosen.sum(1, keepdim=True).clamp_min(1)).mT @ values

    def read_chosen(self, values: Tensor) -> Tensor:
        return self.weights @ values


class InstanceGraph:
    """Choices among packed instances, held as lists of neighbours so that memory is linear in a bag's size."""

    def __init__(self, queries: Tensor, keys: Tensor, neighbors: int, bags: Layout) -> None:
        scores, self.neighbors = best_matches(queries, keys, bags, min(neighbors, bags.longest))
        self.chosen, self.weights = scores.isneginf().logical_not().to(scores.dtype), scores.softmax(1)

    def mean_of_choosers(self, values: Tensor) -> Tensor:
        targets = self.neighbors.flatten()
        sums = torch.zeros_like(values).index_add(0, targets, (self.chosen[:, :, None] * values[:, None]).flatten(0, 1))
        counts = values.new_zeros(len(values)).index_add(0, targets, self.chosen.flatten())
        return sums / counts.clamp_min(1)[:, None]

    def read_chosen(self, values: Tensor) -> Tensor:
        return neighbor_sum(values, self.neighbors, self.weights)


class GraphLearning(nn.Module):
    def __init__(self, width: int, out_width: int, neighbors: int) -> None:
        super().__init__()
        self.neighbors, self.scale = neighbors, width**-0.5
        self.query, self.key = Linear(width, width), Linear(width, width)
        self.from_choosers, self.from_self = Linear(width, out_width), Linear(width, out_width, bias=False)
        self.gate_own, self.gate_context = Linear(out_width, out_width // 2), Linear(out_width, out_width // 2)
        self.gate = Linear(out_width // 2, out_width)
        self.from_sum, self.from_product = Linear(out_width, out_width), Linear(out_width, out_width)
        self.norm = nn.LayerNorm(out_width)

    def forward(self, nodes: Tensor, bags: Layout) -> Tensor:
        """Cluster nodes [B, K, h] or packed instances [T, h] -> the same at the output width."""
        queries, keys = self.query(nodes) * self.scale, self.key(nodes)
        graph: ClusterGraph | InstanceGraph = (
            ClusterGraph(queries, keys, self.neighbors)
            if nodes.ndim == 3
            else InstanceGraph(queries, keys, self.neighbors, bags)
        )
        own = F.leaky_relu(self.from_choosers(graph.mean_of_choosers(nodes)) + self.from_self(nodes))
        context = graph.read_chosen(own)
        gate = self.gate(self.gate_own(own) + self.gate_context(context)).sigmoid()
        mixed = torch.lerp(self.from_product(own * context), self.from_sum(own + context), gate)
        return self.norm(own + F.leaky_relu(mixed))
