"""What a model's forward pass receives: some bags, packed with no padding, dense or sparse."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mil_bench.batches.layout import Layout, join
from mil_bench.batches.objective import CROSS_ENTROPY, Objective
from mil_bench.layers.products import linear

NO_CLASSES = "It reads the classes of bags, and this task has none."


@dataclass(frozen=True)
class SparseRows:
    """The non-zero entries of a matrix, row after row."""

    columns: Tensor
    values: Tensor
    row_counts: np.ndarray
    host_columns: np.ndarray  # in the smallest type that holds them, which sorts fastest

    @classmethod
    def of(cls, dense: Tensor) -> "SparseRows":
        rows, columns = dense.nonzero(as_tuple=True)
        counts = np.bincount(rows.cpu().numpy(), minlength=len(dense))
        return cls(columns, dense[rows, columns], counts, columns.cpu().numpy())


@dataclass
class CacheBudget:
    """The memory that the bags of one fold may still spend on remembered graphs."""

    bytes_left: int = 2**30


@dataclass(eq=False)
class Bag:
    size: int
    source: Tensor | SparseRows | Callable[[], Tensor]  # a callable fetches the bag when it is needed
    cache_budget: CacheBudget = field(default_factory=CacheBudget)
    memo: dict[Hashable, tuple[Tensor, ...]] = field(default_factory=dict)
    coordinates: Callable[[], np.ndarray | None] = lambda: None
    slide_sizes: Sequence[int] = ()  # of a bag that is made of several slides


class _SparseProduct(torch.autograd.Function):
    """X M for a batch's sparse features X. The gradient Xᵀ G is the same operation, on X's entries by column."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, bags: "Batch") -> Tensor:
        context.bags = bags
        entries = bags._entries
        return _weighted_sums(entries.columns, bags._entry_starts, entries.values, matrix)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, starts, values = context.bags._entries_by_column
        return _weighted_sums(rows, starts, values, gradient), None


def _weighted_sums(rows: Tensor, starts: Tensor, weights: Tensor, matrix: Tensor) -> Tensor:
    return F.embedding_bag(rows, matrix.detach().contiguous(), starts, mode="sum", per_sample_weights=weights)


class Batch(Layout):
    """B bags with T instances in all. `targets` is set in training only, and `epoch` counts from 0."""

    def __init__(
        self,
        bags: Sequence[Bag],
        width: int,
        device: torch.device,
        dtype: torch.dtype,
        labels: np.ndarray | None = None,
        epoch: int = 0,
        objective: Objective = CROSS_ENTROPY,
    ) -> None:
        super().__init__([bag.size for bag in bags], device, dtype)
        self.bags = bags
        self.width = width
        self.epoch = epoch
        self.objective = objective
        self.host_labels = labels if objective.has_classes else None
        self.step_positions = np.arange(len(bags))  # each bag's place in its step, before the step was sorted by size
        self.targets = None if labels is None else self.tensor(labels)  # as the task's loss takes them
        if labels is None or objective.has_classes:
            self.labels = self.targets
        self.is_sparse = isinstance(bags[0].source, SparseRows)

    @classmethod
    def of(
        cls, bags: Sequence[Any], labels: Sequence[int] | None = None, *, sparse: bool = False, epoch: int = 0
    ) -> "Batch":
        """Pack n×d tensors, or arrays (taken as float32)."""
        tensors = [bag if isinstance(bag, Tensor) else torch.tensor(bag, dtype=torch.float32) for bag in bags]
        packed = [Bag(len(bag), SparseRows.of(bag) if sparse else bag) for bag in tensors]
        classes = None if labels is None else np.array(labels, dtype=np.int64)
        return cls(packed, tensors[0].shape[1], tensors[0].device, tensors[0].dtype, classes, epoch)

    def loss(self, logits: Tensor) -> Tensor:
        """The task's loss for outputs [B, C]: cross-entropy, with the run's class weights, for classification."""
        assert self.targets is not None
        return self.objective(logits, self.targets)

    @cached_property
    def labels(self) -> Tensor | None:
        """[B] the classes, in training. Under a task with no classes it is None, for a model that has declared so."""
        if not self.objective.may_skip_classes:
            raise ValueError(
                f"{NO_CLASSES} Use bags.targets or bags.loss(logits), or declare without_classes={{}} to get None and "
                "be marked as reduced."
            )
        return None

    @cached_property
    def coordinates(self) -> Tensor | None:
        """[T, 2] each instance's place on its slide, or None unless every bag of the batch has them."""
        found = [spots for bag in self.bags if (spots := bag.coordinates()) is not None]
        return self.tensor(np.concatenate(found).astype(float)) if len(found) == self.count else None

    @cached_property
    def slides(self) -> Tensor:
        """[T] which of its bag's slides each instance came from, counted from 0."""
        by_bag = [bag.slide_sizes or [bag.size] for bag in self.bags]
        return self.tensor(np.concatenate([np.repeat(np.arange(len(sizes)), sizes) for sizes in by_bag]))

    @cached_property
    def _entries(self) -> SparseRows:
        parts = [bag.source for bag in self.bags if isinstance(bag.source, SparseRows)]
        return SparseRows(
            join([part.columns for part in parts]),
            join([part.values for part in parts]),
            np.concatenate([part.row_counts for part in parts]),
            np.concatenate([part.host_columns for part in parts]),
        )

    @cached_property
    def _entry_starts(self) -> Tensor:
        return self.tensor(np.cumsum(self._entries.row_counts) - self._entries.row_counts)

    @cached_property
    def _entry_rows(self) -> Tensor:
        return self.tensor(np.repeat(np.arange(self.total), self._entries.row_counts))

    @cached_property
    def _entries_by_column(self) -> tuple[Tensor, Tensor, Tensor]:
        """Their rows, where each column starts, and their values."""
        entries = self._entries
        order = np.argsort(entries.host_columns, kind="stable")
        counts = np.bincount(entries.host_columns, minlength=self.width)
        places = self.tensor(order)
        rows, values = (each.index_select(0, places) for each in (self._entry_rows, entries.values))
        return rows, self.tensor(counts.cumsum() - counts), values

    @cached_property
    def dense(self) -> Tensor:
        """[T, d] the features. Do not write to it. On sparse data, `project` and `pool_features` are far cheaper."""
        if self.is_sparse:
            dense = torch.zeros(self.total, self.width, device=self.device, dtype=self.dtype)
            return dense.index_put_((self._entry_rows, self._entries.columns), self._entries.values)
        sources: list[Any] = [bag.source for bag in self.bags]
        return join([source() if callable(source) else source for source in sources])

    def project(self, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        """The features times a [d, h] matrix, plus a bias: [T, h]."""
        if not self.is_sparse:
            return linear(self.dense, matrix.T, bias)
        product = _SparseProduct.apply(matrix, self)
        return product if bias is None else product.add_(bias)

    def pool_features(self, weights: Tensor) -> Tensor:
        """Sums of the raw features under weights [T, K]: [B, K, d]."""
        if not self.is_sparse:
            return self.pool(weights, self.dense)
        terms = weights.index_select(0, self._entry_rows) * self._entries.values[:, None]
        cells = self._entries.columns.add(self.owners.index_select(0, self._entry_rows), alpha=self.width)
        sums = weights.new_zeros(self.count * self.width, weights.shape[1]).index_add(0, cells, terms)
        return sums.view(self.count, self.width, -1).mT

    def remember(self, build: Callable[["Batch"], tuple[Tensor, ...]]) -> list[tuple[Tensor, ...]]:
        """`build` of each bag alone, computed once a fold: for graphs and whatever else training does not change.

        Returns one tuple for each value that `build` returns, with an entry a bag, on the batch's device.
        """
        built = []
        for bag in self.bags:
            result = bag.memo.get(build)
            if result is None:
                with torch.no_grad():
                    result = build(Batch([bag], self.width, self.device, self.dtype))
                result = tuple(part.to(self.device) for part in result)
                cost = sum(part.nbytes for part in result)
                if cost <= bag.cache_budget.bytes_left:
                    bag.cache_budget.bytes_left -= cost
                    bag.memo[build] = result
            built.append(result)
        return list(zip(*built, strict=True))
