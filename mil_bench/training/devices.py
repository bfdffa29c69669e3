"""Choosing a device, working on it, and describing it without naming the machine."""

import logging
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from mil_bench import __version__
from mil_bench.common.errors import InputError, unknown
from mil_bench.training.precision import cuda_tf32

CPU = torch.device("cpu")
Result = TypeVar("Result")
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for `repeatably`; read at cuBLAS's first use

log = logging.getLogger(__name__)


def check_device_name(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(name).lower()):
        raise unknown("device", str(name), ["auto", "cpu", "cuda", "mps"], "Use auto, cpu, cuda, cuda:N or mps.")
    return str(name).lower()


def fault_of(device: torch.device) -> str:
    """Why the device cannot compute, or nothing if it can. A GPU is counted even if its driver is too old to use."""
    try:
        matrix = torch.ones(2, 2, device=device)
        (matrix @ matrix).sum().item()
    except Exception as error:
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return ""


def _visible(name: str) -> list[torch.device]:
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("--device mps needs an Apple GPU, and this torch sees none. Use --device cpu.")
        log.warning("The device mps is untested. Compare a few of its scores with the CPU's.")
        return [torch.device("mps")]
    gpus = [torch.device("cuda", index) for index in range(0 if name == "cpu" else torch.cuda.device_count())]
    if not gpus and name.startswith("cuda"):
        cause = "no GPU is visible" if torch.version.cuda else f"this torch ({torch.__version__}) has no CUDA support"
        raise InputError(f"--device {name} needs a CUDA GPU, but {cause}. Use --device cpu.")
    if ":" in name and int(name[5:]) >= len(gpus):
        raise InputError(f"There is no {name}: the visible GPUs are {', '.join(map(str, gpus))}.")
    return [gpus[int(name[5:])]] if ":" in name else gpus


def find_devices(name: str, attempt: Callable[[torch.device], str] = fault_of, most: int = 64) -> list[torch.device]:
    """The first `most` that work. `cuda` is every visible GPU, and `auto` the same or else the CPU."""
    name, working, faults = check_device_name(name), [], []
    for device in _visible(name):
        if fault := attempt(device):
            faults.append(f"{device} does not work: {fault}.")
        else:
            working.append(device)
        if len(working) == most:
            break
    if faults and not working and name != "auto":
        raise InputError(f"{faults[0]} Use --device cpu, or install a torch that suits the GPU and its driver.")
    if faults:
        log.warning("%s Using %s.", faults[0], ", ".join(map(str, working)) or "the CPU")
    return working or [CPU]


def find_device(name: str) -> torch.device:
    return find_devices(name, most=1)[0]


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        which = [device] if device.type == "cuda" else []  # only CUDA has several
        torch.get_device_module(device).synchronize(*which)


@contextmanager
def repeatably(device: torch.device, strict: bool = False) -> Iterator[None]:
    """On a GPU, ask for deterministic kernels in full float32.

    An operation that has no such kernel gives torch's warning, or an error if this or the caller's own mode is strict.
    """
    if device.type != "cuda":
        yield
        return
    filling: Any = torch.utils.deterministic
    was_filling = filling.fill_uninitialized_memory
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    was_strict = was_on and not only_warned
    torch.use_deterministic_algorithms(True, warn_only=not (strict or was_strict))
    filling.fill_uninitialized_memory = False
    try:
        with cuda_tf32(False), torch.cuda.device(device):
            yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        filling.fill_uninitialized_memory = was_filling


def train_repeatably(device: torch.device, train: Callable[[], Result]) -> Result:
    """Only in its strict mode does torch choose the deterministic kernel for attention's gradient.

    Training that this mode refuses, usually in its first step, starts again with a warning in place of the error.
    """
    try:
        with repeatably(device, strict=True):
            return train()
    except RuntimeError as error:
        if "use_deterministic_algorithms" not in str(error):
            raise
    with repeatably(device):
        return train()


@cache
def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    kind = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else device.type
    return f"{named[1] if named else platform.machine()} ({kind})"


def environment(device: torch.device, workers: int) -> dict[str, Any]:
    versions = {
        "mil_bench": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "scikit-learn": version("scikit-learn"),
    }
    return {"hardware": hardware(device), "device": device.type, "workers": workers, "versions": versions}
