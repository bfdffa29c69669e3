"""The memory of a worker: how much features may take, keeping it between steps, and measuring its peak."""

import ctypes
import gc
import platform
import re
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

import psutil
import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GROUP_LIMITS = (("/sys/fs/cgroup", "memory.max"), ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"))
WORKING_BYTES, WORKING_SHARE = 3 * 2**30, 0.2  # of its part of a GPU, a worker leaves the larger of these to its model
OWN_BYTES = 2**30  # the features that a process keeps on any other device


def available_bytes() -> int:
    """Of the machine's memory, but no more than the limit of this process's container or cluster job."""
    found = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder, (root, name) in product([group, *group.parents], _GROUP_LIMITS):
                with suppress(OSError, ValueError):  # there is no such limit
                    found.append(int(Path(root, folder, name).read_text()))
    return int(min(found))


def free_bytes(device: torch.device) -> int:
    """Of a CUDA GPU, with what torch holds there for this process and does not use."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def room_in(part: float) -> int:
    """For features, in a worker's part of a GPU's memory."""
    return max(0, int(part - max(WORKING_BYTES, WORKING_SHARE * part)))


def room_for_features(device: torch.device, workers: int = 1) -> int:
    """For one of so many workers on a device, none of which keeps any yet."""
    return room_in(free_bytes(device) / workers) if device.type == "cuda" else OWN_BYTES


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, only to fault the pages in again."""
    if library := _glibc():
        library.mallopt(_M_MMAP_THRESHOLD, 2**25)
        library.mallopt(_M_TRIM_THRESHOLD, 2**29)


def release_memory() -> None:
    """Also that of a GPU, which other workers may need."""
    gc.collect()
    if library := _glibc():
        library.malloc_trim(0)
    with suppress(RuntimeError):  # as after a fault of the device
        torch.cuda.empty_cache()


def reset_peak(device: torch.device) -> float:
    """Start a new peak, and return the memory in use, as `peak_mb` does."""
    release_memory()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return peak_mb(device)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return float("nan")
    return peak_mb(device)


def peak_mb(device: torch.device) -> float:
    """Of a CUDA GPU's tensors, or on Linux of the whole process. NaN elsewhere."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else float("nan")
