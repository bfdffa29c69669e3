"""Small parts: the first layer, dropout, tanh, initialisation and logits."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mil_bench.batches.batch import Batch
from mil_bench.batches.layout import Layout
from mil_bench.layers.products import linear

_SMALL = 4096  # below this many values, the extra calls of a fast path cost more than they save


class InputLinear(nn.Module):
    """`nn.Linear` on the raw features. The weight is stored [in, out], so a sparse batch reads only its own rows."""

    def __init__(self, in_dim: int, out_dim: int, bias: bool = True) -> None:
        super().__init__()
        bound = in_dim**-0.5
        self.weight = nn.Parameter(torch.empty(in_dim, out_dim).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_dim).uniform_(-bound, bound)) if bias else None

    def forward(self, bags: Batch | Tensor) -> Tensor:
        if isinstance(bags, Tensor):
            return linear(bags, self.weight.T, self.bias)
        return bags.project(self.weight, self.bias)


class Dropout(nn.Module):
    """Inverted dropout. On a CPU it cuts four 16-bit decisions from each 64-bit draw, so p is rounded to 1/65,536."""

    def __init__(self, p: float) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"a dropout rate must be at least 0 and below 1, not {p}")
        self.p = p

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return values
        count = values.numel()
        if not values.is_cpu or count < _SMALL:
            return F.dropout(values, self.p)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        mask = bits[:count].to(values.dtype).ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
        return values * mask.view(values.shape)


class RowDropout(Dropout):
    """Drops whole rows."""

    def forward(self, values: Tensor) -> Tensor:
        return values * super().forward(values.new_ones(len(values), 1)) if self.training else values


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = values.mul(2).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def tanh(values: Tensor) -> Tensor:
    """tanh x as 2σ(2x) − 1 on a CPU, where torch's sigmoid can be three times as fast as its tanh."""
    return _Tanh.apply(values) if values.is_cpu and values.numel() >= _SMALL else values.tanh()


def xavier(module: nn.Module, draw: Callable[[Tensor], Tensor] = nn.init.xavier_normal_) -> None:
    """Xavier weights and zero biases for every linear map and convolution inside `module`."""
    for layer in module.modules():
        if isinstance(layer, InputLinear | nn.Linear | nn.Conv2d):
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def logit_count(num_classes: int) -> int:
    """The output width of a method that has a single logit for two classes."""
    return 1 if num_classes == 2 else num_classes


def as_logits(outputs: Tensor) -> Tensor:
    """A single logit ℓ as the pair (0, ℓ), on which cross-entropy is binary cross-entropy."""
    return F.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


def of_main_class(per_class: Tensor, logits: Tensor, bags: Layout) -> Tensor:
    """[T, C] -> [T]: the positive class's column when there are two, else that of the bag's predicted class.

    Under a task with no classes, the mean of the columns.
    """
    if not bags.objective.has_classes:
        return per_class.mean(1)
    if per_class.shape[1] == 2:
        return per_class[:, 1]
    return per_class.gather(1, bags.spread(logits.argmax(1, keepdim=True))).squeeze(1)


def evidence(instance_logits: Tensor, logits: Tensor, bags: Layout) -> Tensor:
    """[T, C] -> [T]: how far each instance leans to the main class, against the mean of the classes."""
    usual = instance_logits.mean(1, keepdim=True) if bags.objective.has_classes else 0
    return of_main_class(instance_logits - usual, logits, bags)
