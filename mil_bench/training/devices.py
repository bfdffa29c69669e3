"""Choosing a device, and describing it without naming the machine."""

import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mil_bench import __version__
from mil_bench.errors import InputError, unknown


def check_device_name(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(name).lower()):
        raise unknown("device", str(name), ["auto", "cpu", "cuda"], "Use auto, cpu, cuda or cuda:N.")
    return str(name).lower()


def find_devices(name: str) -> list[torch.device]:
    """`cuda` is every visible GPU, and `auto` the same when there is one."""
    name = check_device_name(name)
    count = 0 if name == "cpu" else torch.cuda.device_count()
    if not count and name in ("auto", "cpu"):
        return [torch.device("cpu")]
    if not count:
        cause = "no GPU is visible" if torch.version.cuda else f"this torch ({torch.__version__}) has no CUDA support"
        raise InputError(f"--device {name} needs a CUDA GPU, but {cause}. Use --device cpu.")
    gpus = [torch.device("cuda", index) for index in range(count)]
    if ":" in name and int(name[5:]) >= count:
        raise InputError(f"There is no {name}: the visible GPUs are {', '.join(map(str, gpus))}.")
    return [gpus[int(name[5:])]] if ":" in name else gpus


@cache
def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"


def environment(device: torch.device, workers: int) -> dict[str, Any]:
    versions = {
        "mil_bench": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "scikit-learn": version("scikit-learn"),
    }
    return {"hardware": hardware(device), "device": device.type, "workers": workers, "versions": versions}
