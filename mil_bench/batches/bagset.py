"""One side of a fold, such as its training bags, from which batches are cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mil_bench.batches.batch import NO_CLASSES, Bag, Batch
from mil_bench.batches.layout import Layout, join
from mil_bench.batches.objective import CROSS_ENTROPY, Objective
from mil_bench.batches.reading import Deferred

BATCH_INSTANCES = 16_384  # the most that a batch holds when padded, unless one bag is larger
_BATCH_BAGS = 32
_RECOMPUTE_ABOVE = 100_000  # instances


@dataclass(frozen=True, eq=False)
class BagSet:
    bags: Sequence[Bag]
    width: int
    device: torch.device
    dtype: torch.dtype
    labels: np.ndarray | None = None  # only training bags have them
    batch_instances: int = BATCH_INSTANCES
    objective: Objective = CROSS_ENTROPY
    _kept: dict[int, Batch] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, bags: Sequence[Any], labels: Sequence[int] | None = None, *, sparse: bool = False) -> "BagSet":
        """From n×d tensors or arrays, as for `Batch.of`."""
        batch = Batch.of(bags, labels, sparse=sparse)
        return cls(batch.bags, batch.width, batch.device, batch.dtype, batch.host_labels)

    def __len__(self) -> int:
        return len(self.bags)

    @cached_property
    def layout(self) -> Layout:
        layout = Layout([bag.size for bag in self.bags], self.device, self.dtype)
        layout.objective = self.objective
        return layout

    @property
    def sizes(self) -> np.ndarray:
        return self.layout.sizes

    @property
    def classes(self) -> np.ndarray:
        """`labels`, for code that needs them to be classes."""
        if not self.objective.has_classes:
            raise ValueError(f"{NO_CLASSES} Declare needs_classes, and it will be left out.")
        return self.targets

    @property
    def targets(self) -> np.ndarray:
        """`labels`, as the task's loss takes them."""
        if self.labels is None:
            raise ValueError("These bags are held out, so they have no labels.")
        return self.labels

    @property
    def _is_deferred(self) -> bool:
        return callable(self.bags[0].source)

    def subset(self, indices: np.ndarray) -> "BagSet":
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, bags=[self.bags[index] for index in indices], labels=labels)

    def batch(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """Some of the bags, without their labels."""
        bags = [self.bags[index] for index in indices]
        return Batch(bags, self.width, self.device, self.dtype, objective=self.objective)

    def sample_instances(self, limit: int, random: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        """All the instances, or a random `limit` of them, and the bag of each."""
        layout = self.layout
        rows = np.sort(random.choice(layout.total, min(limit, layout.total), replace=False))
        owners = layout.host_owners[rows]
        places = layout.host_positions[rows]
        parts = [self.batch([bag]).dense[layout.tensor(places[owners == bag])] for bag in np.unique(owners)]
        return torch.cat(parts), owners

    def _cut(self, units: np.ndarray, max_bags: int) -> list[np.ndarray]:
        """Sort rows of bag indices by size and deal them into batches, never parting a row."""
        longest = self.sizes[units].max(1)
        order = np.argsort(longest, kind="stable")
        borders = [0]
        for place, size in enumerate(longest[order].tolist()):
            bags = (place + 1 - borders[-1]) * units.shape[1]
            if place > borders[-1] and (bags * size > self.batch_instances or bags > max_bags):
                borders.append(place)
        return [units[order[start:end]].ravel() for start, end in pairwise([*borders, len(order)])]

    def _cut_step(self, step: np.ndarray) -> list[np.ndarray]:
        return self._cut(step, step.size if self.objective.couples_bags else 4 * _BATCH_BAGS)

    def needs_two_passes(self, step: np.ndarray) -> bool:
        """Whether the loss compares the bags of a step that is too large for one batch."""
        return self.objective.couples_bags and len(self._cut_step(step)) > 1

    def _expect_chunks(self) -> None:
        self.expect(self.bags[index].source for chunk in self._chunks for index in chunk)

    def sources_of(self, step: np.ndarray, samples: dict[int, Bag]) -> Iterator[Any]:
        """Those that `pieces` will need, where these samples stand in for their bags."""
        for index in np.concatenate(self._cut_step(step)).tolist():
            yield samples.get(index, self.bags[index]).source

    def expect(self, sources: Iterable[Any]) -> None:
        """Start reading these, if the bags are not at hand."""
        if isinstance(first := self.bags[0].source, Deferred):
            first.supply.expect(sources)

    def pieces(self, step: np.ndarray, epoch: int, *, uncoupled: bool = False) -> Iterator[tuple[Batch, float]]:
        """One training step as labelled batches that fit in memory, each with its share of the step's bags.

        Under a loss that compares bags it is one batch, of any size. A caller that joins the pieces' losses itself, as
        coupling.py does, may ask for them `uncoupled`.
        """
        batches = self._cut_step(step)
        if self.objective.couples_bags and not uncoupled:
            batches = [np.concatenate(batches)]
        for indices in batches:
            bags = [self.bags[index] for index in indices]
            batch = Batch(bags, self.width, self.device, self.dtype, self.targets[indices], epoch, self.objective)
            batch.step_positions = (indices[:, None] == step.ravel()).argmax(1)
            yield batch, len(indices) / step.size

    @cached_property
    def _chunks(self) -> list[np.ndarray]:
        return self._cut(np.arange(len(self))[:, None], _BATCH_BAGS)

    def _chunk(self, number: int) -> Batch:
        if self._is_deferred:
            return self.batch(self._chunks[number])
        if number not in self._kept:
            self._kept[number] = self.batch(self._chunks[number])
        return self._kept[number]

    def batches(self) -> Iterator[Batch]:
        """Every bag once, without labels, smallest first. `by_bag` and `by_instance` restore the order."""
        self._expect_chunks()
        return map(self._chunk, range(len(self._chunks)))

    @cached_property
    def _unsort(self) -> tuple[Tensor, Tensor]:
        order = np.concatenate(self._chunks)
        places = np.argsort(order)
        starts = self.layout.like(self.sizes[order]).host_starts[places]
        rows = starts[self.layout.host_owners] + self.layout.host_positions
        return self.layout.tensor(places), self.layout.tensor(rows)

    def by_bag(self, parts: Sequence[Tensor]) -> Tensor:
        return join(parts).index_select(0, self._unsort[0])

    def by_instance(self, parts: Sequence[Tensor]) -> Tensor:
        return join(parts).index_select(0, self._unsort[1])

    def map(self, function: Callable[[Batch], Tensor]) -> Tensor:
        """A row for each bag, in order. On large data the backward pass recomputes each batch, to bound memory."""

        def run(number: int, _: Tensor) -> Tensor:  # the tensor tells `checkpoint` whose random state to keep
            return function(self._chunk(number))

        recompute = torch.is_grad_enabled() and (self._is_deferred or self.layout.total > _RECOMPUTE_ABOVE)
        self._expect_chunks()
        call = partial(checkpoint, run, use_reentrant=False) if recompute else run
        return self.by_bag([call(number, self.layout.lengths) for number in range(len(self._chunks))])
