"""Mamba's selective scan in plain torch, over sequences that lie end to end.

    h_t = exp(Δ_t A) ⊙ h_(t−1) + b_t (Δ_t u_t)ᵀ,    y_t = c_tᵀ h_t

A state h_t is N times as large as a row u_t, so the states exist for one chunk of rows at a time. Only each chunk's
last is kept, from which the backward pass computes the next chunk's again. Nothing is divided by a decay, so a decay
may round to 0.

Shapes: T rows of E channels, N states a channel, R rows in a chunk.
"""

import math
from typing import Any

import torch
from torch import Tensor

# The values in a chunk's states. A CPU wants them in its cache, and a GPU wants few, large kernels.
CPU_CHUNK = 2**17
GPU_CHUNK = 2**25
FOREVER = 1e30  # a step after which nothing is left of a state. An infinite one would make the gradient 0 · ∞.


def _in_pairs(links: Tensor, values: Tensor) -> None:
    """`_carry` forwards in 2 log₂ R rounds: join each pair of rows, solve that half, and fill in the rows between."""
    if len(values) > 1:
        values[1::2].addcmul_(links[::2], values[:-1:2])
        _in_pairs(links[2::2] * links[1:-1:2], values[1::2])
        values[2::2].addcmul_(links[1::2], values[1:-1:2])


def _carry(links: Tensor, values: Tensor, backwards: bool = False) -> Tensor:
    """Add to each row the finished row before it, or after it, times the link between them. It overwrites `values`."""
    if values.is_cpu:
        order = slice(None, None, -1 if backwards else 1)
        rows = values.unbind()[order]
        for link, source, target in zip(links.unbind()[order], rows, rows[1:], strict=False):
            target.addcmul_(link, source)
        return values
    if backwards:
        return _carry(links.flip(0), values.flip(0)).flip(0)
    _in_pairs(links, values)
    return values


def _chunks(rows: Tensor, rates: Tensor) -> list[slice]:
    size = max(1, (CPU_CHUNK if rows.is_cpu else GPU_CHUNK) // rates.numel())
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def _states(before: Tensor, inputs: Tensor, steps: Tensor, rates: Tensor, writes: Tensor) -> tuple[Tensor, Tensor]:
    """A chunk's decays and states, each [R, N, E], from the state `before` it."""
    decays = (steps[:, None] * rates).exp2_()
    states = writes[:, :, None] * inputs[:, None]
    states[0].addcmul_(decays[0], before)
    return decays, _carry(decays[1:], states)


class _Scan(torch.autograd.Function):
    """Its decays are powers of 2, which a CPU can find several times as fast as those of e."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, steps: Tensor, rates: Tensor, writes: Tensor, reads: Tensor) -> Tensor:
        chunks = _chunks(inputs, rates)
        outputs = torch.empty_like(inputs)
        borders = rates.new_zeros(len(chunks) + 1, *rates.shape)
        for number, rows in enumerate(chunks):
            _, states = _states(borders[number], inputs[rows], steps[rows], rates, writes[rows])
            outputs[rows] = (reads[rows, None] @ states).squeeze(1)
            borders[number + 1] = states[-1]
        context.save_for_backward(inputs, steps, rates, writes, reads, borders)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        inputs, steps, rates, writes, reads, borders = context.saved_tensors
        for_inputs, for_steps, for_writes, for_reads = map(torch.empty_like, (inputs, steps, writes, reads))
        for_rates, from_later = torch.zeros_like(rates), torch.zeros_like(rates)
        for number, rows in reversed(list(enumerate(_chunks(inputs, rates)))):
            decays, states = _states(borders[number], inputs[rows], steps[rows], rates, writes[rows])
            for_states = reads[rows, :, None] * gradient[rows, None]
            for_states[-1].add_(from_later)
            for_states = _carry(decays[1:], for_states, backwards=True)
            for_reads[rows] = (gradient[rows, None] @ states.mT).squeeze(1)
            for_writes[rows] = (inputs[rows, None] @ for_states.mT).squeeze(1)
            for_inputs[rows] = (writes[rows, None] @ for_states).squeeze(1)

            for_exponents = decays.mul_(for_states)
            from_later = for_exponents[0].clone()
            for_exponents[0].mul_(borders[number])
            for_exponents[1:].mul_(states[:-1])
            for_steps[rows] = torch.mul(for_exponents, rates, out=states).sum(1)
            for_rates += for_exponents.mul_(steps[rows, None]).sum(0)
        return for_inputs, for_steps.mul_(math.log(2)), for_rates.mul_(math.log(2)), for_writes, for_reads


def selective_scan(
    values: Tensor, steps: Tensor, rates: Tensor, writes: Tensor, reads: Tensor, firsts: Tensor
) -> Tensor:
    """y [T, E] for u = `values` and Δ = `steps` [T, E], A = `rates` [N, E], and b = `writes` and c = `reads` [T, N].

    The rates must be negative. The state starts from 0 wherever `firsts` [T] is true.
    """
    decay_steps = steps.masked_fill(firsts[:, None], FOREVER)
    return _Scan.apply(steps * values, decay_steps, rates / math.log(2), writes, reads)
