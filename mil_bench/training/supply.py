"""Where a fold's features come from: the device, the machine's shared copy, or their files.

In each place they are as they were stored. They are scaled on the device as they are used, so every fold and model can
use the same ones, and all three places give the same numbers.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mil_bench.batches.reading import Deferred, ReadAhead
from mil_bench.data.dataset import Bags
from mil_bench.data.scaling import Scaling
from mil_bench.training.memory import room_for_features
from mil_bench.training.shared_copy import SharedCopy


@dataclass(frozen=True)
class Residence:
    """What a process may use in order not to read a bag again."""

    room: int | None = None  # the bytes that it may keep on its device; by default, most of what is free
    shared: SharedCopy | None = None
    kept: dict[str, Tensor] = field(default_factory=dict)  # by each bag's identity. A worker's outlives its folds.

    def reserve(self, identities: list[str], nbytes: np.ndarray, device: torch.device) -> np.ndarray:
        """Which of these bags stay on the device: the first that fit. Others make way, the oldest first."""
        room = room_for_features(device) if self.room is None else self.room
        stays = np.cumsum(nbytes) <= room
        staying = {identity for identity, fits in zip(identities, stays, strict=True) if fits}
        others = {identity: bag.nbytes for identity, bag in self.kept.items() if identity not in staying}
        excess = int(nbytes[stays].sum()) + sum(others.values()) - room
        for identity, size in others.items():
            if excess > 0:
                del self.kept[identity]
                excess -= size
        return stays


class FoldSupply:
    def __init__(self, bags: Bags, scaling: Scaling, device: torch.device, residence: Residence) -> None:
        self.bags, self.device, self.residence = bags, device, residence
        self.dtype: torch.dtype = getattr(torch, bags.precision)
        self.identities = [bags.identity(index) for index in range(len(bags))]
        self.stays = residence.reserve(self.identities, bags.stored_bytes, device)
        self.ahead = ReadAhead(self._read, self._nbytes)
        self._copying = torch.cuda.Stream(device) if device.type == "cuda" else None

        def on_device(values: np.ndarray | None) -> Tensor | None:
            return None if values is None else torch.tensor(values, dtype=torch.float32).to(device)

        self.mean, self.scale = on_device(scaling.mean), on_device(scaling.scale)
        self.divisor = on_device(None if scaling.divisor == 1 else np.full(bags.width, scaling.divisor))

    def _rows_to_read(self, bag: Deferred) -> np.ndarray | None:
        """All of a bag that will stay, and of any other only its sample."""
        return None if self.stays[bag.index] else bag.rows

    def _nbytes(self, bag: Deferred) -> int:
        rows = self._rows_to_read(bag)
        return (int(self.bags.sizes[bag.index]) if rows is None else len(rows)) * self.bags.width * self.dtype.itemsize

    def _on_host(self, index: int, rows: np.ndarray | None) -> Tensor:
        identity, shared = self.identities[index], self.residence.shared
        if not shared or not shared.has_slot(identity):
            return torch.from_numpy(self.bags.stored(index, rows)).to(self.dtype)
        if shared.holds(identity):
            whole = shared.view(identity, int(self.bags.sizes[index]), self.bags.width, self.dtype)
        else:
            whole = torch.from_numpy(self.bags.stored(index)).to(self.dtype)
            shared.fill(identity, whole)
        return whole if rows is None else whole.index_select(0, torch.from_numpy(rows))

    def _read(self, bag: Deferred) -> Tensor:
        """The second thread's part. On CUDA that includes the copy, from pinned memory and beside the running step."""
        values = self._on_host(bag.index, self._rows_to_read(bag))
        if self._copying is None:
            return values
        with torch.cuda.device(self.device), torch.cuda.stream(self._copying):
            copied = values.pin_memory().to(self.device, non_blocking=True)
        self._copying.synchronize()
        return copied

    def _is_at_hand(self, bag: Deferred) -> bool:
        identity, shared = self.identities[bag.index], self.residence.shared
        if self.stays[bag.index] and identity in self.residence.kept:
            return True
        return bool(self.device.type == "cpu" and shared and shared.holds(identity))

    def expect(self, bags: Iterable[Deferred]) -> None:
        self.ahead.expect(bag for bag in bags if not self._is_at_hand(bag))

    def _as_stored(self, bag: Deferred) -> Tensor:
        identity, kept = self.identities[bag.index], self.residence.kept
        if self.stays[bag.index] and identity in kept:
            values = kept[identity]
        else:
            values = self.ahead.take(bag).to(self.device)
            if values.is_cuda:  # so that its memory is not given to the next copy while a step still reads it
                values.record_stream(torch.cuda.current_stream(self.device))
        if not self.stays[bag.index]:
            return values
        kept[identity] = values
        if bag.rows is None:
            return values
        return values.index_select(0, torch.from_numpy(bag.rows).to(self.device, non_blocking=values.is_cuda))

    def scaled(self, bag: Deferred) -> Tensor:
        """As `Scaling.apply` gives it, to the last bit. It is always a copy, as a model might write to it."""
        stored = self._as_stored(bag)
        if self.mean is None or self.scale is None:
            values = stored.to(torch.float32, copy=True)
        else:
            values = torch.sub(stored, self.mean).div_(self.scale)
        return (values if self.divisor is None else values.div_(self.divisor)).contiguous()
