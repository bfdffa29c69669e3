"""One copy of a run's feature files in memory, which all the workers of a machine map.

It is a temporary file with no name, so the system frees it however the run ends, and can page it out. Workers reach it
through /proc, which only Linux has. Each bag has a slot, which the first worker to read that bag fills.
"""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mil_bench.data.dataset import Bags
from mil_bench.training.memory import available_bytes

SHARE = 0.6  # of the memory that is available, and of the temporary folder's free space
_HEADER = 64  # bytes before a slot's values, of which the first is 1 once they are all written


@dataclass(frozen=True)
class SharedCopy:
    path: str
    slots: dict[str, int]  # where each bag starts, by its identity

    @cached_property
    def _bytes(self) -> np.ndarray:
        """Empty if a sandbox keeps this process from the file. It then reads the feature files."""
        try:
            return np.memmap(self.path, np.uint8, "r+")
        except OSError:
            return np.zeros(0, np.uint8)

    def has_slot(self, identity: str) -> bool:
        return identity in self.slots and len(self._bytes) > 0

    def holds(self, identity: str) -> bool:
        return self.has_slot(identity) and bool(self._bytes[self.slots[identity]])

    def view(self, identity: str, size: int, width: int, dtype: torch.dtype) -> Tensor:
        start = self.slots[identity] + _HEADER
        return torch.from_numpy(self._bytes[start : start + size * width * dtype.itemsize]).view(dtype).view(size, -1)

    def map_all(self) -> None:
        """Touch every page, so that none of them counts as the growth of a model's memory."""
        self._bytes[:: mmap.PAGESIZE].any()

    def fill(self, identity: str, bag: Tensor) -> None:
        """Two workers may do so at once, with the same bytes. If it fails, the slot stays empty."""
        with suppress(OSError), open(self.path, "r+b") as file:
            file.seek(self.slots[identity] + _HEADER)
            file.write(bag.contiguous().view(torch.uint8).numpy().data)
            file.seek(self.slots[identity])  # which flushes the values first
            file.write(b"\1")


def _slots(cohorts: Iterable[Bags], most: float) -> tuple[dict[str, int], int]:
    """Slots for as many of the bags as fit in `most` bytes, and their length in all."""
    slots: dict[str, int] = {}
    end = 0
    for bags in cohorts:
        for index, nbytes in enumerate(bags.stored_bytes.tolist()):
            length = _HEADER + nbytes + -nbytes % _HEADER
            if (identity := bags.identity(index)) not in slots and end + length <= most:
                slots[identity] = end
                end += length
    return slots, end


@contextmanager
def shared_copy(cohorts: list[Bags]) -> Iterator[SharedCopy | None]:
    """None if there is nothing to share, or no way to."""
    if not cohorts or not os.path.isdir("/proc/self/fd"):
        yield None
        return
    free = min(available_bytes(), shutil.disk_usage(tempfile.gettempdir()).free)
    slots, length = _slots(cohorts, SHARE * free)
    with tempfile.TemporaryFile() as file:
        try:  # all at once, as a worker that maps space which has run out meanwhile is killed
            os.posix_fallocate(file.fileno(), 0, length)
        except OSError:
            file.truncate(0)
            slots = {}
        yield SharedCopy(f"/proc/{os.getpid()}/fd/{file.fileno()}", slots) if slots else None
