"""Dual-path feature fusion (the paper's equations 9-13): one vector from the graph, one from the bag, and a gate."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mil_bench.batches.layout import Layout
from mil_bench.layers.attention import GatedScores
from mil_bench.layers.basic import Dropout
from mil_bench.layers.products import Linear


class GraphPath(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.score = Linear(width, width // 2), Linear(width // 2, 1)

    def forward(self, nodes: Tensor, bags: Layout) -> Tensor:
        """Cluster nodes [B, K, h] or packed instances [T, h] -> [B, h]."""
        scores = self.score(F.leaky_relu(self.hidden(nodes)))
        if nodes.ndim == 3:
            return (scores.softmax(1) * nodes).sum(1)
        return bags.pool(bags.softmax(scores.squeeze(1)), nodes)


class GatedBagPath(nn.Module):
    """Bag path A."""

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.refine, self.dropout = Linear(width, width), Dropout(0.1)
        self.scores = GatedScores(width, out_width, dropout=0.25, bias=False, activation=torch.relu)
        self.output = Linear(width, out_width)

    def forward(self, embedded: Tensor, bags: Layout) -> tuple[Tensor, Tensor]:
        """[T, h] -> the bag vectors and the attention [T]."""
        refined = self.dropout(self.refine(embedded).relu_())
        attention = bags.softmax(self.scores(refined).squeeze(1))
        return F.leaky_relu(self.output(bags.pool(attention, refined))), attention


class MultiHeadBagPath(nn.Module):
    """Bag path M. It was never released, so this is a reading of equation 11, with our own head count and scale."""

    def __init__(self, width: int, out_width: int, heads: int = 4) -> None:
        super().__init__()
        self.scale = (width // heads) ** -0.5
        self.queries = nn.Parameter(torch.empty(heads, width // heads).uniform_(-self.scale, self.scale))
        self.output = Linear(width, out_width)

    def forward(self, embedded: Tensor, bags: Layout) -> tuple[Tensor, Tensor]:
        slices = embedded.unflatten(1, self.queries.shape)
        attention = bags.softmax((slices * self.queries).sum(2) * self.scale)
        pooled = bags.sum((attention[:, :, None] * slices).flatten(1))
        return F.leaky_relu(self.output(pooled)), attention.mean(1)


class Fusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.blend = Linear(2 * width, width), Linear(2 * width, width)

    def forward(self, from_graph: Tensor, from_bag: Tensor) -> Tensor:
        both = torch.cat([from_graph, from_bag], 1)
        return torch.lerp(F.leaky_relu(self.blend(both)), from_graph, self.gate(both).sigmoid())
