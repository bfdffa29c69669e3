"""A dataset: bags of instances, with their labels."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import sparse

from mil_bench.common.text import digest
from mil_bench.data.cache import Entry, remembered
from mil_bench.data.offsets import Features
from mil_bench.data.origin import Origin
from mil_bench.data.summaries import Moments, blocks, norms_of

if TYPE_CHECKING:
    from mil_bench.data.splits import Split

SPARSE_ABOVE = 0.9  # the share of zeros above which data counts as sparse


class Bags(ABC):
    """The feature matrices of a dataset. Must pickle, as it travels to the workers."""

    sizes: np.ndarray  # instances in each bag
    width: int
    fingerprint: str  # a hash of the values, whatever form they were stored in
    precision = "float32"  # or "float16" or "bfloat16", if that holds every value exactly
    in_files = False  # whether asking for a bag reads a file
    source: Entry | None = None  # of bags in files, under which the cache keeps what was worked out from them

    def __len__(self) -> int:
        return len(self.sizes)

    @abstractmethod
    def __getitem__(self, index: int) -> np.ndarray:
        """One bag, n×d in float32."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def stored(self, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        """The same values as `self[index]`, or these rising rows of them, by the quickest way. It may give float16."""
        return self[index] if rows is None else self[index][rows]

    @property
    def stored_bytes(self) -> np.ndarray:
        """Of each bag, in its `precision`."""
        return self.sizes * self.width * (4 if self.precision == "float32" else 2)

    def identity(self, index: int) -> str:
        """Bags that share it, in any dataset, have the same values and precision."""
        return f"{self.fingerprint} {index} {self.precision}"

    def sketch(self, index: int) -> np.ndarray:
        """Rows with the bag's own smallest and largest value of each feature, which are whole only if all its are."""
        return self[index]

    def outline(self, index: int) -> str:
        """Bags with the same instances, in any order, share it."""
        return outline_of(int(self.sizes[index]), self.sketch(index))

    def norms(self, index: int) -> np.ndarray:
        """Four statistics of the norms of one bag's instances, as `norms_of` gives them."""
        return norms_of(self[index])

    def moments(self, index: int) -> Moments | None:
        """For all bags or for none: only where they are kept, so that asking for them reads no bag."""
        return None


def bag_digest(bag: np.ndarray) -> str:
    """A hash of one bag's shape and float32 values."""
    values = np.ascontiguousarray(bag, dtype="<f4")
    hashed = hashlib.sha256(repr(values.shape).encode())
    for block in blocks(values):
        hashed.update((block + np.float32(0)).data)  # adding 0 turns -0.0 into 0.0
    return hashed.hexdigest()


def outline_of(size: int, sketch: np.ndarray) -> str:
    return f"{size} {bag_digest(np.stack([sketch.min(0), sketch.max(0)]))[:16]}"


class MemoryBags(Bags):
    """Bags in memory, each compressed if it is sparse."""

    def __init__(self, bags: Iterable[np.ndarray]) -> None:
        """Takes the bags one at a time, so that sparse ones are never all dense together."""
        self._bags: list[np.ndarray | sparse.csr_array] = []
        self.digests: list[str] = []
        nonzeros = []
        for given in bags:
            bag = np.ascontiguousarray(given, dtype=np.float32)
            count = np.count_nonzero(bag != 0)
            nonzeros.append(count)
            self.digests.append(bag_digest(bag))
            self._bags.append(sparse.csr_array(bag) if 1 - count / max(bag.size, 1) > SPARSE_ABOVE else bag)
        self.sizes = np.array([bag.shape[0] for bag in self._bags])
        self.width = int(self._bags[0].shape[1])
        self.fingerprint = digest(self.digests)
        self.nonzeros = np.array(nonzeros)

    def __getitem__(self, index: int) -> np.ndarray:
        bag = self._bags[index]
        return bag if isinstance(bag, np.ndarray) else bag.toarray()

    def compressed(self, index: int) -> sparse.csr_array:
        """One bag in compressed rows, with no detour through a dense copy."""
        bag = self._bags[index]
        return sparse.csr_array(bag) if isinstance(bag, np.ndarray) else bag


class UncentredBags(Bags):
    """Bags with their offsets added again, in float64, as a program that loads a file expects them."""

    def __init__(self, centred: Bags, offsets: tuple[float, ...]) -> None:
        self.centred, self.offsets = centred, offsets
        self.sizes, self.width, self.fingerprint = centred.sizes, centred.width, centred.fingerprint

    def __getitem__(self, index: int) -> np.ndarray:
        return self.centred[index] + np.array(self.offsets)


class Coordinates(Protocol):
    """Those in files also have a `source`, as bags do."""

    def __getitem__(self, index: int) -> np.ndarray | None:
        """The n×2 positions of one bag's instances, or None if it has none."""


def derived_source(whole: Bags | Coordinates, *how: Any) -> Entry | None:
    """The source of bags or coordinates that are made from these, in a way that `how` tells in full."""
    source: Entry | None = getattr(whole, "source", None)
    return source and source.derived(*how)


def _coordinate_digests(coordinates: Coordinates, bags: int) -> list[str | None]:
    def read() -> list[str | None]:
        spots = (coordinates[index] for index in range(bags))
        return [None if each is None else bag_digest(each) for each in spots]

    known = getattr(coordinates, "digests", ())
    return list(known) or remembered(derived_source(coordinates), "digests of coordinates", read)


@dataclass(frozen=True)
class RowCount:
    """What became of the entries that a table lists. Those that were not left out are used."""

    unit: str  # what is counted, in the plural: "rows", or "bags" for a table of instances
    listed: int
    left_out: dict[str, int]  # by reason, which reads on from a number, as in "with no feature file"

    def describe(self) -> str:
        used = self.listed - sum(self.left_out.values())
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f"{self.listed:,} {self.unit} listed, " + (
            f"{used:,} used; left out: {reasons}" if reasons else "all used"
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    bags: Bags
    # Positions in `classes`; numbers for regression; rows of time and event for survival. Only `predict` accepts a bag
    # without one, which has -1 or NaN.
    labels: np.ndarray
    classes: tuple[str, ...]  # of two, the second is the positive one
    ids: tuple[str, ...]
    groups: tuple[str, ...] | None = None  # such as patients: a group stays on one side of every split
    instance_labels: Sequence[np.ndarray] | None = None  # only where they are real
    coordinates: Coordinates | None = None
    feature_names: tuple[str, ...] | None = None  # where a table's header gives them
    domain: str = "own"
    notes: tuple[str, ...] = ()  # what the reader decided, printed before training
    task: str = "classification"
    group_column: str = ""  # for captions
    slides: tuple[dict[str, int], ...] | None = None  # of bags made of several slides: each one's id and size
    dropped: tuple[str, ...] = ()  # the bags, slides and patients that were left out, which a split may still name
    rows: RowCount | None = None  # of a user's table
    slides_left_out: dict[str, int] = field(default_factory=dict)  # by reason, beyond the rows that were left out
    splits: Path | None = None  # its own folds
    scores_validation: bool = False  # its own folds have no test side, so the one called val is scored
    unknown_in_split: int = 0  # the names in its own folds that its table lacks, under --drop-missing
    external: "Dataset | None" = None  # a second cohort, on which each fold's model is scored too
    source: dict[str, Any] | None = None  # its part of a config that may be shared, so with no absolute path
    given_folds: "list[list[Split]] | None" = None  # [repeat][fold], once `splits` has been read
    positive_known: bool = True  # False for two classes whose names do not tell which is the positive one
    order_given: bool = False  # whether the user put the classes in order
    encoder: str = ""  # its name, where a run compares several
    family: str = ""  # the same for the datasets that one table gives: its label columns, by its encoders
    offsets: tuple[float, ...] | None = None  # what was subtracted from each feature; see offsets.py
    ties: tuple[tuple[str, str], ...] = ()  # the ids of bags that share a fold although their groups differ
    slide_digests: tuple[tuple[str, ...], ...] = ()  # of the slides that each bag was joined from
    accepted: dict[str, str] = field(default_factory=dict)  # what each accepted doubt found
    origin: Origin = field(default_factory=Origin)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """The same number for bags that must stay on one side of a split: those of a group, and tied ones."""
        numbers = np.unique(self.groups, return_inverse=True)[1] if self.groups else np.arange(len(self))
        if not self.ties:
            return numbers
        from scipy.sparse.csgraph import connected_components

        number_of = dict(zip(self.ids, numbers, strict=True))
        ends = np.array([[number_of[name] for name in pair] for pair in self.ties])
        links = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self), len(self)))
        return np.unique(connected_components(links, directed=False)[1][numbers], return_inverse=True)[1]

    @property
    def digests(self) -> tuple[tuple[str, ...], ...]:
        """For each bag, a hash of the values of each slide in it."""
        return self.slide_digests or tuple((own,) for own in getattr(self.bags, "digests", ()))

    @property
    def features(self) -> Features:
        return Features(self.bags.width, self.feature_names, self.offsets)

    @property
    def labelled(self) -> np.ndarray:
        """Whether each bag has a label."""
        values = self.labels.reshape(len(self), -1)
        return np.asarray((values >= 0 if self.task == "classification" else ~np.isnan(values)).all(1))

    @cached_property
    def layout_fingerprint(self) -> str:
        """A hash of the coordinates and the slides, or nothing if there are neither."""
        parts = [_coordinate_digests(self.coordinates, len(self)) if self.coordinates else [], self.slides]
        return digest(parts) if any(parts) else ""

    @cached_property
    def sparse(self) -> bool:
        """Whether over 90% of the values are zero. Of bags on disk, the first stands for all."""
        if isinstance(self.bags, MemoryBags):
            return bool(1 - self.bags.nonzeros.sum() / self.bags.sizes.sum() / self.bags.width > SPARSE_ABOVE)
        if first := self.bags.moments(0):
            values = first.count * self.bags.width
            return bool((values - first.nonzeros.sum()) / values > SPARSE_ABOVE)
        return remembered(self.bags.source, "sparse", lambda: bool(np.mean(self.bags[0] == 0) > SPARSE_ABOVE))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that can change a stored result."""
        parts = [self.bags.fingerprint, self.labels.tolist(), self.classes, self.ids, self.groups]
        if self.task != "classification":
            parts.append(self.task)
        if self.ties:
            parts.append(self.group_numbers.tolist())
        if self.offsets:  # a saved model holds them
            parts.append(self.offsets)
        if self.domain == "own" and self.instance_labels is not None:  # a built-in set's cannot be edited
            parts.append([bag_digest(labels) for labels in self.instance_labels])
        return digest(parts)

    def describe(self) -> str:
        counts = ", ".join(f"{name} {np.sum(self.labels == index)}" for index, name in enumerate(self.classes))
        sizes = self.bags.sizes
        parts = [
            f"{len(self)} bags",
            f"{len(self.classes)} classes ({counts})"
            if self.classes
            else self.task
            if self.labelled.any()
            else "no labels",
            f"{len(set(self.groups))} groups" if self.groups else "no groups",
            f"{sizes.min():,} to {sizes.max():,} instances a bag",
            f"{self.bags.width:,} features",
        ]
        accepted = [f"accepted, despite the doubt {name}: {finding}" for name, finding in self.accepted.items()]
        rows = [self.rows.describe()] if self.rows else []
        return "\n  ".join([f"{self.name}: {', '.join(parts)}", *rows, *self.notes, *accepted])
