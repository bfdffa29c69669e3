"""Linear maps through the faster of the two matrix libraries that torch carries.

torch multiplies with MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it, in the same float32, at about
twice the rate. It compiles a kernel for every new shape, however, and each batch has its own number of instances, so
the rows are first filled up with zeros to one of a few sizes. `torch.backends.mkldnn.enabled = False` turns this off.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_PROCESSOR = torch.cpu.get_capabilities()
ONEDNN_IS_FASTER = bool(
    torch.backends.mkldnn.is_available() and _PROCESSOR.get("avx512_f") and "AMD" in _PROCESSOR.get("cpu_name", "")
)
_LEAST_ROWS, _LEAST_WIDTH, _LEAST_WORK = 24, 64, 2**22  # below these, the filling and the calls cost what is saved


def _filled(rows: Tensor) -> Tensor:
    """With zero rows up to a multiple of 16, or for many rows up to one of 16 sizes in each doubling."""
    missing = -len(rows) % max(16, 1 << len(rows).bit_length() >> 5)
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows


def _times_transpose(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        filled = _filled(rows)
        context.save_for_backward(filled, weight)
        # Shrunk in place, as the result of a slice could not be written to.
        return _times_transpose(filled, weight, bias).resize_(len(rows), len(weight))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), filled = context.saved_tensors, _filled(gradient)
        for_rows = for_weight = for_bias = None
        if context.needs_input_grad[0]:
            for_rows = _times_transpose(filled, weight.T)[: len(gradient)]
        if context.needs_input_grad[1]:  # in the weight's own layout, which saves the optimiser a copy
            by_output = weight.is_contiguous()
            for_weight = _times_transpose(filled.T, rows.T) if by_output else _times_transpose(rows.T, filled.T).T
        if context.needs_input_grad[2]:
            for_bias = gradient.sum(0)
        return for_rows, for_weight, for_bias


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, without second derivatives."""
    if not (
        ONEDNN_IS_FASTER
        and values.numel() * len(weight) >= _LEAST_WORK
        and values.numel() >= _LEAST_ROWS * weight.shape[1]
        and min(weight.shape) >= _LEAST_WIDTH
        and values.is_cpu
        and values.dtype == weight.dtype == torch.float32
        and torch.backends.mkldnn.enabled
    ):
        return F.linear(values, weight, bias)
    if values.ndim == 2:
        return _OneDNNLinear.apply(values, weight, bias)
    return _OneDNNLinear.apply(values.flatten(0, -2), weight, bias).unflatten(0, values.shape[:-1])


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
