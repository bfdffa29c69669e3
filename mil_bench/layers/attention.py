"""Attention that pools a bag."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mil_bench.batches.layout import Layout, join
from mil_bench.layers.basic import Dropout, tanh
from mil_bench.layers.products import Linear


def map_by_head(pooled: Tensor, weight: Tensor) -> Tensor:
    """[B, heads, h] through each head's own rows of a linear map's weight: [B, heads, head width]."""
    return torch.bmm(weight.unflatten(0, (pooled.shape[1], -1)), pooled.permute(1, 2, 0)).permute(2, 0, 1)


class GatedScores(nn.Module):
    """Gated attention scores: [..., width] -> [..., heads].

    Dropping each branch of a product at rate p is dropping the product at rate 1 − (1 − p)², so one mask serves.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        heads: int = 1,
        dropout: float = 0.0,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] = tanh,
    ) -> None:
        super().__init__()
        self.content = Linear(width, hidden, bias)
        self.gate = Linear(width, hidden, bias)
        self.score = Linear(hidden, heads, bias)
        self.activation = activation
        self.dropout = Dropout(1 - (1 - dropout) ** 2)

    def forward(self, values: Tensor) -> Tensor:
        return self.score(self.dropout(self.activation(self.content(values)) * self.gate(values).sigmoid()))


class QueryAttention(nn.Module):
    """Multi-head attention of one query a bag over that bag's rows.

    With a single query, the key and value maps can act on the query and on the pooled row instead of on every row.
    """

    def __init__(self, width: int, heads: int, scale: float, dropout: float = 0.0) -> None:
        super().__init__()
        self.key, self.value = Linear(width, width), Linear(width, width)
        self.heads = heads
        self.scale = scale
        self.dropout = Dropout(dropout)

    def forward(self, queries: Tensor, rows: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Projected queries [B, h] and rows [T, h] -> the joined heads [B, h] and the mean attention [T]."""
        by_head = (self.heads, -1)
        queries = queries.unflatten(1, by_head) * self.scale
        probes = torch.einsum("bkc,kch->bkh", queries, self.key.weight.unflatten(0, by_head))
        shifts = (queries * self.key.bias.view(by_head)).sum(2, keepdim=True)
        pooled, masses, attention = [], [], []
        for run, group, part in layout.split(rows, slack=200_000):
            padded = group.pad(part)
            weights = torch.baddbmm(shifts[run] + group.mask_bias[:, None], probes[run], padded.mT).softmax(2)
            attention.append(group.unpad(weights.detach().mean(1)))
            weights = self.dropout(weights)
            pooled.append(weights @ padded)
            masses.append(weights.sum(2, keepdim=True))
        heads = map_by_head(join(pooled), self.value.weight)
        return (heads + join(masses) * self.value.bias.view(by_head)).flatten(1), join(attention)
