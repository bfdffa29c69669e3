"""A plug-in whose trouble is set by the environment, so that its source, and so its key, stays the same."""

import os
import re
import signal
import time
from pathlib import Path

import torch
from torch import nn

import mil_bench


class BrokenDevice(torch.overrides.TorchFunctionMode):
    """As CUDA is after an illegal access: for the rest of the process, nothing can be computed."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.matmul, torch.Tensor.__matmul__, nn.functional.linear):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return function(*args, **(kwargs or {}))


@mil_bench.register("toy")
class Toy(nn.Module):
    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_dim, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, num_classes))
        if not self.layers[0].weight.is_meta and "TOY_FOLDER" in os.environ:
            self.misbehave(Path(os.environ["TOY_FOLDER"]))

    def misbehave(self, folder):
        """Note each fold that starts. From the fourth on, wait while `hold` exists. Die once if `die` exists.

        If `leak` exists, the second fold takes a while and keeps 400 MB. If `poison` exists, break the device once.
        If `crowded` exists, the first and third folds run out of its memory.
        """
        with (folder / "started").open("a") as file:
            file.write(f"{os.getpid()}\n")
        while (folder / "hold").exists() and len((folder / "started").read_text().split()) > 3:
            time.sleep(0.05)
        if (folder / "leak").exists() and len((folder / "started").read_text().split()) == 2:
            os.leaked = b"x" * 400_000_000  # the class itself is a copy that goes with its fold
            time.sleep(1.1)
        if (folder / "poison").exists():
            (folder / "poison").unlink()
            BrokenDevice().__enter__()
        if (folder / "crowded").exists() and len(starts := (folder / "started").read_text().split()) in (1, 3):
            raise torch.OutOfMemoryError(f"CUDA out of memory at start {len(starts)}")
        if (folder / "die").exists():
            (folder / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def forward(self, bag):
        return self.layers(bag).amax(0)


@mil_bench.register("faulty")
class Faulty(nn.Module):
    def __init__(self, in_dim, num_classes, fault="exception"):
        super().__init__()
        self.linear, self.fault = nn.Linear(in_dim, num_classes), fault

    def forward(self, bag):
        if self.fault == "exception":
            raise ZeroDivisionError("on purpose")
        if self.fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if self.fault == "gpu-memory":
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        if self.fault == "hang":  # in C and holding the interpreter's lock, so that no thread or signal can end it
            re.match("(a+)+b", "a" * 99)
        if self.fault == "killed":  # as the kernel ends a process when memory runs out
            os.kill(os.getpid(), signal.SIGKILL)
        return self.linear(bag).mean(0) * float("nan")
