"""A plug-in whose trouble is set by the environment, so that its source, and so its key, stays the same."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

import mil_bench


@mil_bench.register("toy")
class Toy(nn.Module):
    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_dim, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, num_classes))
        if not self.layers[0].weight.is_meta and "TOY_FOLDER" in os.environ:
            self.misbehave(Path(os.environ["TOY_FOLDER"]))

    def misbehave(self, folder):
        """Note each fold that starts. From the fourth on, wait while `hold` exists. Die once if `die` exists.

        If `leak` exists, the second fold takes a while and keeps 400 MB.
        """
        with (folder / "started").open("a") as file:
            file.write(f"{os.getpid()}\n")
        while (folder / "hold").exists() and len((folder / "started").read_text().split()) > 3:
            time.sleep(0.05)
        if (folder / "leak").exists() and len((folder / "started").read_text().split()) == 2:
            Toy.leaked = b"x" * 400_000_000
            time.sleep(1.1)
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
        if self.fault == "killed":  # as the kernel ends a process when memory runs out
            os.kill(os.getpid(), signal.SIGKILL)
        return self.linear(bag).mean(0) * float("nan")
