"""Bags that are fetched each time they are used, by a second thread a little before they are needed."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

AHEAD_BYTES = 2**27  # the most that is held ready, unless one bag is larger


class Supply(Protocol):
    def expect(self, bags: Iterable["Deferred"]) -> None:
        """The next bags, in order. A wrong guess costs time and nothing else."""

    def scaled(self, bag: "Deferred") -> Tensor:
        """Its features on the device, in a tensor of their own."""


@dataclass(frozen=True, eq=False)
class Deferred:
    """One bag of a supply, or a sample of its rows. Calling it gives the features."""

    supply: Supply
    index: int
    rows: np.ndarray | None = None  # rising

    def __call__(self) -> Tensor:
        return self.supply.scaled(self)


class ReadAhead:
    def __init__(self, read: Callable[[Deferred], Tensor], nbytes: Callable[[Deferred], int]) -> None:
        self._read = read
        self._nbytes = nbytes
        self._thread = ThreadPoolExecutor(1)
        self._expected: deque[Deferred] = deque()
        self._begun: list[tuple[Deferred, Future[Tensor]]] = []

    def expect(self, bags: Iterable[Deferred]) -> None:
        for _, future in self._begun:
            future.cancel()
        self._expected = deque(bags)
        self._begun = []
        self._top_up()

    def _top_up(self) -> None:
        held = sum(self._nbytes(bag) for bag, _ in self._begun)
        while self._expected:
            held += self._nbytes(self._expected[0])
            if self._begun and held > AHEAD_BYTES:
                return
            bag = self._expected.popleft()
            self._begun.append((bag, self._thread.submit(self._read, bag)))

    def take(self, bag: Deferred) -> Tensor:
        for place, (other, future) in enumerate(self._begun):
            if other is bag:
                del self._begun[place]
                self._top_up()
                return future.result()
        return self._read(bag)
