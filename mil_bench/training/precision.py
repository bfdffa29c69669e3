"""`--precision`: shorter numbers in the products of training steps. Weights, gradients and evaluation stay in float32.

Under `tf32`, CUDA rounds the factors of all products to 11 binary digits. Under `bf16` they have 8, so only large
linear layers use it: torch's autocast would also round attention's iterations and distances between instances, which
do not bear it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mil_bench.batches.batch import Batch
from mil_bench.common.errors import InputError
from mil_bench.layers.basic import InputLinear
from mil_bench.layers.products import Linear, bfloat16_linear


def check_precision(precision: str | None, device: torch.device) -> None:
    if precision == "tf32" and not (device.type == "cuda" and torch.cuda.is_tf32_supported()):
        found = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        raise InputError(
            f"--precision tf32 needs a CUDA GPU of the Ampere generation (A100, RTX 30) or later, and the device is "
            f"{found}. Leave the flag out."
        )
    if precision != "bf16":
        return
    if device.type == "cpu":
        able = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    else:
        able = device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
    if not able:
        raise InputError(f"This {device.type} has no bfloat16 instructions, so --precision bf16 would only be slower.")


def _older_switches() -> tuple[bool, str]:
    """cuDNN's `allow_tf32` and the precision of products. Reading them overwrites the newer switches.

    torch refuses to show an older switch that the newer ones contradict.
    """
    backends: Any = torch.backends
    backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "ieee"
    backends.cudnn.conv.fp32_precision = backends.cudnn.rnn.fp32_precision = "ieee"
    try:
        in_cudnn = backends.cudnn.allow_tf32
    except RuntimeError:
        in_cudnn = True
    return in_cudnn, torch.get_float32_matmul_precision()


@contextmanager
def cuda_tf32(allowed: bool) -> Iterator[None]:
    """Whether CUDA's products, convolutions and recurrent layers may use TF32.

    torch has older and newer switches for this. Both are set, as `cudnn.flags` and the compiler fail if they disagree.
    """
    backends: Any = torch.backends
    newer = [backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]
    before = [switch.fp32_precision for switch in newer]
    in_cudnn, in_products = _older_switches()
    backends.cudnn.fp32_precision = "ieee"  # which convolutions and recurrent layers follow unless they are allowed
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        backends.cudnn.allow_tf32 = in_cudnn
        torch.set_float32_matmul_precision(in_products)
        for switch, value in zip(newer, before, strict=True):
            switch.fp32_precision = "none"  # so that one which followed a more general switch does so again
            if switch.fp32_precision != value:
                switch.fp32_precision = value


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
        with cuda_tf32(True) if precision == "tf32" else nullcontext():
            yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
