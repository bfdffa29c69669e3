"""`--precision bf16`: in training steps, large linear layers multiply in bfloat16.

Weights, gradients, all else in a model, and evaluation stay in float32. torch's autocast would also round attention's
iterations and distances between instances, which do not bear it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from mil_bench.batches.batch import Batch
from mil_bench.common.errors import InputError
from mil_bench.layers.basic import InputLinear
from mil_bench.layers.products import Linear, bfloat16_linear


def check_precision(precision: str | None, device: torch.device) -> None:
    if precision != "bf16":
        return
    if device.type == "cpu":
        able = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    else:
        able = device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
    if not able:
        raise InputError(f"This {device.type} has no bfloat16 instructions, so --precision bf16 would only be slower.")


def _forward(layer: nn.Linear | InputLinear, input: Batch | Tensor) -> Tensor:
    if isinstance(input, Batch):
        if input.is_sparse:
            return input.project(layer.weight, layer.bias)
        input = input.dense
    return bfloat16_linear(input, layer.weight.T if isinstance(layer, InputLinear) else layer.weight, layer.bias)


@contextmanager
def in_precision(model: nn.Module, precision: str) -> Iterator[None]:
    layers = [
        layer for layer in model.modules() if precision == "bf16" and type(layer) in (nn.Linear, Linear, InputLinear)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
