"""Bags that stay on disk, read by a second thread a little before they are needed."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

AHEAD_BYTES = 2**27  # the most that is held ready, unless one bag is larger


class ReadAhead:
    def __init__(self, read: Callable[[int], np.ndarray], nbytes: np.ndarray) -> None:
        self._read = read
        self._nbytes = nbytes
        self._thread = ThreadPoolExecutor(1)
        self._expected: deque[int] = deque()
        self._begun: list[tuple[int, Future[np.ndarray]]] = []

    def expect(self, indices: Iterable[int]) -> None:
        """The next bags, in order. A wrong guess costs time and nothing else."""
        for _, future in self._begun:
            future.cancel()
        self._expected = deque(indices)
        self._begun = []
        self._top_up()

    def _top_up(self) -> None:
        while self._expected:
            index = self._expected[0]
            held = sum(self._nbytes[other] for other, _ in self._begun)
            if held and held + self._nbytes[index] > AHEAD_BYTES:
                return
            self._begun.append((self._expected.popleft(), self._thread.submit(self._read, index)))

    def take(self, index: int) -> np.ndarray:
        for place, (other, future) in enumerate(self._begun):
            if other == index:
                del self._begun[place]
                self._top_up()
                return future.result()
        return self._read(index)


@dataclass(frozen=True)
class OnDisk:
    reader: ReadAhead
    index: int
    device: torch.device

    def __call__(self) -> Tensor:
        return torch.from_numpy(self.reader.take(self.index)).to(self.device)
