"""Nyström self-attention (Xiong et al., AAAI 2021) with 8 heads and 256 landmarks, computed exactly but cheaply.

For each head of a sequence of n tokens. Comments in the code cite these numbers.

    (1) Put zero rows, the filler, before the tokens, up to a multiple of 256. They are not masked.
    (2) Q, K, V = linear maps of the rows, with Q scaled by 1/8                   [n, 64]
    (3) Landmarks Q', K' = the means of 256 equal runs of the rows of Q, K        [256, 64]
    (4) F = softmax(Q K'ᵀ), A = softmax(Q' K'ᵀ), G = softmax(Q' Kᵀ)               [n, 256], [256, 256], [256, n]
    (5) Z ≈ A⁻¹: from Z = Aᵀ/c, where c is the largest column sum of A in any head,
        six steps of Z <- Z(13 − AZ(15 − AZ(7 − AZ)))/4
    (6) Output = F Z G V + a convolution of V along the tokens; the heads are then joined and mapped.

Two identities save most of the work.

- Below 256 tokens every token is a landmark, so F = A = G. The filler rows are all alike, so a few weighted rows can
  stand for them, and the matrices shrink from 256 to about the length of the sequence.
- In terms of the residual E = I − AZ, a step is E <- E²(3E + E²)/4, two products in place of four, and it multiplies
  Z by I + E + E² + E³/4.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mil_bench.batches.layout import Layout, join
from mil_bench.layers.attention import map_by_head
from mil_bench.layers.products import Linear, linear, recurring_products

WIDTH = 512
HEADS = 8
LANDMARKS = 256
KERNEL = 33
STEPS = 6
_HEAD_WIDTH = WIDTH // HEADS
_SCALE = _HEAD_WIDTH**-0.5
_SLACK = 900  # the cost is cubic in the padded length, so groups are kept tight


def _first_residual(attention: Tensor, norm: Tensor) -> Tensor:
    """E = I − A Aᵀ/c, at the start of (5)."""
    identity = torch.eye(attention.shape[-1], device=attention.device, dtype=attention.dtype)
    return torch.baddbmm(identity, attention / norm, attention.mT, alpha=-1)


class _Residual(torch.autograd.Function):
    """Some steps of E <- E²(3E + E²)/4, for a symmetric E.

    Only the symmetric part G of the gradient matters. With sym(X) = X + Xᵀ and U = sym((E² + 1.5E) G), a step takes it
    to sym(E (U − 2.25G))/4 + 0.375U. That is two products, where the chain rule takes four.
    """

    @staticmethod
    def forward(context: Any, residual: Tensor, steps: int) -> Tensor:
        saved = []
        with recurring_products(residual):
            for _ in range(steps):
                square = torch.bmm(residual, residual)
                saved += [residual, square]
                residual = torch.bmm(square, torch.lerp(residual, square, 0.25))
        context.save_for_backward(*saved)
        return residual

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        saved = context.saved_tensors
        gradient = torch.lerp(gradient, gradient.mT, 0.5)
        with recurring_products(gradient):
            for residual, square in zip(saved[-2::-2], saved[::-2], strict=True):
                product = torch.bmm(square.add(residual, alpha=1.5), gradient)
                both = product + product.mT  # U
                product = torch.bmm(residual, both.sub(gradient, alpha=2.25))
                gradient = both.mul_(1.5).add_(product).add_(product.mT).mul_(0.25)
        return gradient, None


def _heads(rows: Tensor, layout: Layout, length: int) -> tuple[Tensor, ...]:
    """[T, k·512] -> k tensors [B·8, length, 64], with zero rows after each sequence."""
    padded = layout.pad(rows, length=length).view(layout.count, length, -1, HEADS, _HEAD_WIDTH)
    return padded.permute(2, 0, 3, 1, 4).flatten(1, 2).unbind()


def _merged_length(layout: Layout) -> int:
    """Room for at least one filler row, rounded up to a size that matrix kernels like."""
    return layout.longest // 8 * 8 + 8


def _short_mixing(queries: Tensor, keys: Tensor, layout: Layout, rows: int | None = None) -> Tensor:
    """The first `rows` of F Z G = A Z A, under 256 tokens: [B·8, R, R], with the merged filler after the real rows."""
    length = queries.shape[1]
    sizes = layout.sizes[:, None]
    # [B, R] how many rows each stands for: 1 for a token, and an equal share of the filler for the others
    weights = np.where(np.arange(length) < sizes, 1.0, (LANDMARKS - sizes) / (length - sizes))
    log_weights = layout.tensor(np.log(weights).repeat(HEADS, 0))[:, None]
    # [B, 1, R, R] √(w_i / w_j), under which the merged matrices multiply as the full ones do
    balance = layout.tensor(np.sqrt(weights[:, :, None] / weights[:, None, :]))[:, None]
    scores = torch.baddbmm(log_weights, queries, keys.mT, alpha=_SCALE)  # [B·8, R, R]
    attention = scores.softmax(2).unflatten(0, (-1, HEADS)) * balance  # (4) A
    norm = (attention * balance).sum(2).amax((1, 2), keepdim=True).expand(-1, HEADS, 1).reshape(-1, 1, 1)  # c
    attention = attention.flatten(0, 1)
    residual = _Residual.apply(_first_residual(attention, norm), STEPS)  # (5)
    return torch.baddbmm(attention[:, :rows], residual[:, :rows], attention, alpha=-1)  # A Z A = (I − E) A


def _long_factors(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For one sequence [8, T, 64] of 256 tokens or more: the scaled key landmarks, A, and G at the real columns."""
    filler = -queries.shape[1] % LANDMARKS
    queries, keys = F.pad(queries, (0, 0, filler, 0)), F.pad(keys, (0, 0, filler, 0)) * _SCALE  # (1)
    query_marks, key_marks = (rows.unflatten(1, (LANDMARKS, -1)).mean(2) for rows in (queries, keys))  # (3)
    return key_marks, (query_marks @ key_marks.mT).softmax(2), (query_marks @ keys.mT).softmax(2)[:, :, filler:]


def _series(attention: Tensor, operand: Tensor) -> Tensor:
    """(5) S times `operand`, where S is the symmetric matrix with Z = AᵀS after the six steps."""
    norm = attention.sum(1).amax()
    residual = _first_residual(attention, norm)
    for step in range(STEPS):
        residual = _Residual.apply(residual, 1) if step else residual
        inner = torch.baddbmm(operand, residual, operand, alpha=0.25)
        operand = torch.baddbmm(operand, residual, torch.baddbmm(operand, residual, inner))
    return operand / norm


class NystromAttention(nn.Module):
    """The output dropout is left to the model."""

    def __init__(self) -> None:
        super().__init__()
        self.project = Linear(WIDTH, 3 * WIDTH, bias=False)  # queries, keys, values
        self.convolution = nn.Conv2d(HEADS, HEADS, (KERNEL, 1), padding=(KERNEL // 2, 0), groups=HEADS, bias=False)
        self.output = Linear(WIDTH, WIDTH)

    def _band(self, length: int) -> Tensor:
        """The convolution along the tokens as a matrix: [8, length, length]."""
        margin = length - 1 - KERNEL // 2
        return F.pad(self.convolution.weight.flatten(1), (margin, margin)).unfold(1, length, 1).flip(1)

    @staticmethod
    def _split(rows: Tensor, layout: Layout) -> list[tuple[Layout, Tensor]]:
        """Groups of short sequences, and each long one alone."""
        groups = []
        for _, group, part in layout.split(rows, _SLACK):
            if group.longest < LANDMARKS:
                groups.append((group, part))
            else:
                groups += [(layout.like([len(one)]), one) for one in part.split(group.sizes.tolist())]
        return groups

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[T, 512] -> [T, 512]."""
        return self.attend(self.project(tokens), layout)  # (2)

    def attend(self, projected: Tensor, layout: Layout) -> Tensor:
        """`forward` from the output of `project`."""
        band = self._band(min(_merged_length(layout), LANDMARKS))
        results = []
        for group, part in self._split(projected, layout):
            if group.longest < LANDMARKS:
                length = _merged_length(group)
                queries, keys, values = _heads(part, group, length)
                mixing = _short_mixing(queries, keys, group).unflatten(0, (-1, HEADS)) + band[:, :length, :length]
                mixed = mixing @ values.unflatten(0, (-1, HEADS))  # (6) [B, 8, R, 64]
            else:
                queries, keys, values = _heads(part, group, group.total)
                key_marks, attention, reading = _long_factors(queries, keys)  # K', A, G
                summary = attention.mT @ _series(attention, reading @ values)  # Z G V [8, 256, 64]
                mixed = (queries @ key_marks.mT).softmax(2) @ summary + self.convolution(values[None])  # (6)
            results.append(group.unpad(mixed.transpose(1, 2)).flatten(1))
        return self.output(join(results))

    def first(self, tokens: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """The output at each sequence's first token alone [B, 512], and the weight that it gives each token [T]."""
        for_scores, for_values = self.project.weight.split([2 * WIDTH, WIDTH])
        rows = []
        for group, part in self._split(linear(tokens, for_scores), layout):
            if group.longest < LANDMARKS:
                queries, keys = _heads(part, group, _merged_length(group))
                row = _short_mixing(queries, keys, group, rows=1)
            else:
                queries, keys = _heads(part, group, group.total)
                key_marks, attention, reading = _long_factors(queries, keys)
                row = _series(attention, attention @ (key_marks @ queries[:, :1].mT).softmax(1)).mT @ reading
            rows.append(group.unpad(row.reshape(group.count, HEADS, -1).mT))
        weights = join(rows)  # [T, 8] the first row of F Z G
        reach = KERNEL // 2 + 1  # the first token's window; one zero tap serves all the tokens beyond it
        taps = F.pad(self.convolution.weight.flatten(1)[:, -reach:], (0, 1)).T
        taps = taps.index_select(0, layout.tensor(np.minimum(layout.host_positions, reach)))
        pooled = layout.pool(weights + taps, tokens)  # [B, 8, 512]; V is linear in the tokens, so pool first
        mixed = map_by_head(pooled, for_values)
        return self.output(mixed.flatten(1)), weights.detach().mean(1)
