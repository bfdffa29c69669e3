"""Multi-head attention between a bag's instances and a few learned rows, whose cost is linear in the bag's size."""

import torch
from torch import Tensor, nn

from mil_bench.batches.layout import Layout


def learned_rows(count: int, width: int) -> nn.Parameter:
    """Xavier-uniform as the official codes get it, from a tensor of shape [1, count, width]."""
    return nn.Parameter(torch.empty(count, width).uniform_(-1, 1) * (6 / (width * (count + 1))) ** 0.5)


def by_head(values: Tensor, heads: int) -> Tensor:
    """[..., rows, h] -> [..., heads, rows, h / heads]."""
    return values.unflatten(-1, (heads, -1)).transpose(-2, -3)


def rows_attend(
    queries: Tensor, keys: Tensor, values: Tensor, bags: Layout, heads: int, scale: float
) -> tuple[Tensor, Tensor]:
    """Queries [m, h] over each bag's keys and values [T, h]: the joined heads [B, m, h], and the mean attention [T]."""
    scores = torch.einsum("tkc,mkc->tkm", keys.unflatten(1, (heads, -1)), scale * queries.unflatten(1, (heads, -1)))
    weights = bags.pad(scores, -torch.inf).permute(0, 2, 3, 1).softmax(3)  # [B, heads, m, N]
    mixed = weights @ by_head(bags.pad(values), heads)
    return mixed.transpose(1, 2).flatten(2), bags.unpad(weights.detach().mean((1, 2)))


def instances_attend(queries: Tensor, keys: Tensor, values: Tensor, bags: Layout, heads: int, scale: float) -> Tensor:
    """Queries [T, h] over their own bag's keys and values [B, m, h]: [T, h]."""
    weights = (by_head(bags.pad(queries), heads) @ by_head(scale * keys, heads).mT).softmax(3)
    return bags.unpad((weights @ by_head(values, heads)).transpose(1, 2).flatten(2))
