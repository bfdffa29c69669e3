"""Bags packed end to end in one matrix, and the operations that respect their borders.

Bag sizes are known on the host, so every index is built there and nothing here waits on the device.
Shapes: B bags, T instances in all, N in the longest bag.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mil_bench.batches.objective import CROSS_ENTROPY

# A GPU step is bound by kernel launches, not arithmetic, so there padding is cheaper than another group.
_GPU_SLACK_FACTOR = 100


class Layout:
    objective = CROSS_ENTROPY  # that of the run's task

    def __init__(self, sizes: Sequence[int] | np.ndarray, device: torch.device, dtype: torch.dtype) -> None:
        self.sizes = np.asarray(sizes, dtype=np.int64)
        self.device, self.dtype = device, dtype
        self.count = len(self.sizes)
        self.total = int(self.sizes.sum())
        self.longest = int(self.sizes.max())
        self._queues_copies = device.type == "cuda"  # which takes its own copy of the host's memory first
        self._slots: dict[int, Tensor] = {}
        self._groups: dict[int, list[tuple[slice, Layout]]] = {}

    def __len__(self) -> int:
        return self.count

    def like(self, sizes: Sequence[int] | np.ndarray) -> "Layout":
        return Layout(sizes, self.device, self.dtype)

    def tensor(self, array: np.ndarray) -> Tensor:
        """A host array on this device, with floats in this precision."""
        dtype = self.dtype if array.dtype.kind == "f" else None
        return torch.from_numpy(array).to(dtype=dtype).to(self.device, non_blocking=self._queues_copies)

    @cached_property
    def host_starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def host_owners(self) -> np.ndarray:
        return np.repeat(np.arange(self.count), self.sizes)

    @cached_property
    def host_positions(self) -> np.ndarray:
        """[T] each instance's place in its bag."""
        return np.arange(self.total) - self.host_starts[self.host_owners]

    @cached_property
    def lengths(self) -> Tensor:
        """[B] the bag sizes."""
        return self.tensor(self.sizes)

    @cached_property
    def starts(self) -> Tensor:
        """[B] each bag's first row."""
        return self.tensor(self.host_starts)

    @cached_property
    def owners(self) -> Tensor:
        """[T] each instance's bag."""
        return self.tensor(self.host_owners)

    @cached_property
    def mask(self) -> Tensor:
        """[B, N] true at real instances."""
        return self.tensor(np.arange(self.longest) < self.sizes[:, None])

    @cached_property
    def mask_bias(self) -> Tensor:
        """[B, N] 0 at real instances and -inf at padding, to add to scores."""
        return self.tensor(np.where(np.arange(self.longest) < self.sizes[:, None], 0.0, -np.inf))

    @cached_property
    def _membership(self) -> Tensor:
        return self.tensor((self.host_owners == np.arange(self.count)[:, None]).astype(np.float32))

    def _slots_in(self, length: int) -> Tensor:
        if length not in self._slots:
            self._slots[length] = self.tensor(self.host_owners * length + self.host_positions)
        return self._slots[length]

    def pad(self, values: Tensor, fill: float = 0.0, length: int | None = None) -> Tensor:
        """[T, ...] -> [B, N, ...], or [B, length, ...]."""
        length = length or self.longest
        rest = values.shape[1:]
        if self.count * length != self.total:
            values = values.new_full((self.count * length, *rest), fill).index_copy_(0, self._slots_in(length), values)
        return values.reshape(self.count, length, *rest)

    def unpad(self, padded: Tensor) -> Tensor:
        """[B, N, ...] -> [T, ...]."""
        if self.count == 1:
            return padded.squeeze(0)[: self.total]
        rows = padded.flatten(0, 1)
        return rows if len(rows) == self.total else rows.index_select(0, self._slots_in(padded.shape[1]))

    def pad_squares(self, squares: Sequence[Tensor]) -> Tensor:
        """One n×n matrix a bag -> [B, N, N], zero elsewhere."""
        padded = torch.zeros(self.count, self.longest, self.longest, device=self.device, dtype=self.dtype)
        for target, square in zip(padded, squares, strict=True):
            target[: len(square), : len(square)] = square
        return padded

    def spread(self, per_bag: Tensor) -> Tensor:
        """[B, ...] -> [T, ...]: each bag's value at each of its instances."""
        return per_bag.index_select(0, self.owners)

    def softmax(self, scores: Tensor) -> Tensor:
        """[T, ...] normalised over the instances of each bag."""
        return self.unpad(self.pad(scores, -torch.inf).softmax(1))

    def sum(self, values: Tensor) -> Tensor:
        """[T] or [T, h] -> [B] or [B, h]."""
        return self._membership @ values

    def mean(self, values: Tensor) -> Tensor:
        """[T] or [T, h] -> [B] or [B, h]."""
        return (self._membership / self.lengths[:, None]) @ values

    def max(self, values: Tensor) -> Tensor:
        """[T, ...] -> [B, ...]."""
        return self.pad(values, -torch.inf).max(1).values

    def argmax(self, scores: Tensor) -> Tensor:
        """[T, K] -> [B, K] the packed row of each bag's highest score, the first on ties."""
        return self.pad(scores.detach(), -torch.inf).argmax(1) + self.starts[:, None]

    def pool(self, weights: Tensor, values: Tensor) -> Tensor:
        """Weighted sums of values [T, h]: [B, h] for weights [T], and [B, K, h] for weights [T, K]."""
        if weights.ndim == 1:
            if self.count > 4 and values.is_cpu and values.ndim == 2 and weights.dtype == values.dtype:
                rows = torch.arange(self.total)
                return F.embedding_bag(rows, values, self.starts, mode="sum", per_sample_weights=weights)
            return (self._membership * weights) @ values
        if self.count == 1 or self.count * weights.shape[1] <= 16:  # for few sums, one product beats padding
            return (self._membership[:, None] * weights.T) @ values
        return self.pad(weights).mT @ self.pad(values)

    def groups(self, slack: int = 40_000) -> list[tuple[slice, "Layout"]]:
        """Runs of consecutive bags of like size, for steps whose cost is pairwise.

        Padding a run to its longest bag wastes at most `slack` pairs. Batches arrive sorted by size, which keeps the
        runs few; any order is correct.
        """
        if slack not in self._groups:
            allowed = slack * (_GPU_SLACK_FACTOR if self.device.type != "cpu" else 1)
            starts = [0]
            largest = 0
            used = 0
            for index, pairs in enumerate((self.sizes**2).tolist()):
                largest = max(largest, pairs)
                used = used + pairs
                if (index + 1 - starts[-1]) * largest - used > allowed:
                    starts.append(index)
                    largest = used = pairs
            runs = map(slice, starts, [*starts[1:], self.count])
            self._groups[slack] = [(run, self.like(self.sizes[run])) for run in runs]
        return self._groups[slack]

    def split(self, values: Tensor, slack: int = 40_000) -> Iterator[tuple[slice, "Layout", Tensor]]:
        """For each of `groups`: which bags it holds, their layout, and their rows of `values`."""
        groups = self.groups(slack)
        parts = values.split([group.total for _, group in groups]) if len(groups) > 1 else [values]
        return ((run, group, part) for (run, group), part in zip(groups, parts, strict=True))


def join(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat` that does not copy a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
