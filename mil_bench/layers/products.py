"""Matrix products through the faster of the two libraries that torch carries.

torch multiplies with MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it, at about twice the rate. It
compiles a kernel for every new shape, however, so it serves only where shapes recur, and a linear map first fills its
rows up with zeros to one of a few sizes. `torch.backends.mkldnn.enabled = False` turns all this off.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Below these, the filling and the calls cost what is saved
_LEAST_ROWS = 24
_LEAST_WIDTH = 64
_LEAST_WORK = 2**22


@contextmanager
def _onednn() -> Iterator[None]:
    """torch's only switch to oneDNN for float32 products is this leave to round them, which needs Intel's AMX."""
    settings: Any = torch.backends.mkldnn
    before = settings.matmul.fp32_precision
    settings.matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        settings.matmul.fp32_precision = before


@cache
def keeps_float32() -> bool:
    """Whether oneDNN leaves the last bit of a float32 in place on this processor."""
    matrix = torch.full((128, 128), 1 + 2**-23, dtype=torch.float32, device="cpu")
    with _onednn():
        return torch.equal(matrix @ torch.eye(128, dtype=torch.float32, device="cpu"), matrix)


@cache
def _is_faster() -> bool:
    processor = torch.cpu.get_capabilities()
    return bool(processor.get("avx512_f")) and "AMD" in processor.get("cpu_name", "")


def _suits(values: Tensor) -> bool:
    usable = values.is_cpu and values.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)
    return usable and _is_faster() and keeps_float32()


def recurring_products(matrices: Tensor) -> AbstractContextManager[None]:
    """Wrap products of such matrices, if their shapes are among a few. A backward pass must be wrapped on its own."""
    return _onednn() if matrices.shape[-1] >= _LEAST_ROWS and _suits(matrices) else nullcontext()


def _filled(rows: Tensor) -> Tensor:
    """With zero rows up to a multiple of 16, or for many rows up to one of 16 sizes in each doubling."""
    missing = -len(rows) % max(16, 1 << len(rows).bit_length() >> 5)
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows.contiguous()


class _FilledLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        filled = _filled(rows)
        context.save_for_backward(filled, weight)
        with _onednn():
            result = filled @ weight.T
        result.resize_(len(rows), len(weight))  # not a slice, which models could not write to
        return result if bias is None else result.add_(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight) = context.saved_tensors
        filled = _filled(gradient)
        for_rows = for_weight = None
        with _onednn():
            if context.needs_input_grad[0]:
                for_rows = (filled @ weight)[: len(gradient)]
            if context.needs_input_grad[1]:  # in the weight's own layout, which saves a copy
                for_weight = filled.T @ rows if weight.is_contiguous() else (rows.T @ filled).T
        return for_rows, for_weight, gradient.sum(0) if context.needs_input_grad[2] else None


def _is_large(values: Tensor, weight: Tensor) -> bool:
    count = values.numel()
    enough = count * weight.shape[0] >= _LEAST_WORK and count >= _LEAST_ROWS * weight.shape[1]
    return enough and min(weight.shape) >= _LEAST_WIDTH


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, without second derivatives."""
    if not (_is_large(values, weight) and _suits(values)):
        return F.linear(values, weight, bias)
    if values.ndim == 2:
        return _FilledLinear.apply(values, weight, bias)
    return _FilledLinear.apply(values.flatten(0, -2), weight, bias).unflatten(0, values.shape[:-1])


def bfloat16_linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` with its factors rounded, if it is large. On a CPU this is oneDNN's too, so the rows are filled up."""
    if not _is_large(values, weight):
        return F.linear(values, weight, bias)
    rows = values.flatten(0, -2).bfloat16()
    product = F.linear(_filled(rows) if rows.is_cpu else rows, weight.bfloat16())[: len(rows)].to(values.dtype)
    return (product if bias is None else product.add_(bias)).unflatten(0, values.shape[:-1])


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
