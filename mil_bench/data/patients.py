"""Bags that are joined from several slides, as `--bag-per-group` makes one of all a patient's."""

from dataclasses import dataclass, replace

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.cache import Entry
from mil_bench.data.dataset import Bags, Coordinates, Dataset, MemoryBags, derived_source
from mil_bench.data.summaries import Moments, joined_norms


class JoinedBags(Bags):
    def __init__(self, whole: Bags, members: list[np.ndarray]) -> None:
        self.whole, self.members, self.width = whole, members, whole.width
        self.sizes = np.array([whole.sizes[own].sum() for own in members])
        self.fingerprint = digest([whole.fingerprint, [own.tolist() for own in members]])
        self.precision, self.in_files = whole.precision, whole.in_files
        self.source = derived_source(whole, "joined", [own.tolist() for own in members])

    def identity(self, index: int) -> str:
        return digest([self.whole.identity(member) for member in self.members[index]], 32)

    def sketch(self, index: int) -> np.ndarray:
        return np.concatenate([self.whole.sketch(member) for member in self.members[index]])

    def outline(self, index: int) -> str:
        members = self.members[index]
        return self.whole.outline(members[0]) if len(members) == 1 else super().outline(index)

    def norms(self, index: int) -> np.ndarray:
        members = self.members[index]
        return joined_norms([self.whole.norms(member) for member in members], self.whole.sizes[members])

    def moments(self, index: int) -> Moments | None:
        parts = [part for member in self.members[index] if (part := self.whole.moments(member))]
        return Moments.joined(parts) if parts else None

    def stored(self, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        members = self.members[index]
        if rows is None:
            return np.concatenate([self.whole.stored(member) for member in members])
        ends = np.cumsum(self.whole.sizes[members])
        by_slide = np.split(rows, np.searchsorted(rows, ends[:-1]))
        parts = zip(members, by_slide, ends - self.whole.sizes[members], strict=True)
        return np.concatenate([self.whole.stored(member, own - start) for member, own, start in parts if len(own)])

    def __getitem__(self, index: int) -> np.ndarray:
        return np.concatenate([self.whole[member] for member in self.members[index]])


@dataclass(frozen=True)
class JoinedCoordinates:
    whole: Coordinates
    members: list[np.ndarray]

    @property
    def source(self) -> Entry | None:
        return derived_source(self.whole, "joined", [own.tolist() for own in self.members])

    def __getitem__(self, index: int) -> np.ndarray | None:
        parts = [part for member in self.members[index] if (part := self.whole[member]) is not None]
        return np.concatenate(parts) if len(parts) == len(self.members[index]) else None


def bag_per_group(dataset: Dataset) -> Dataset:
    if not dataset.groups:
        raise InputError(f"{dataset.name} has no patients to make bags of. Name their column with --group-column.")
    listed: dict[str, list[int]] = {}
    for index, group in enumerate(dataset.groups):
        listed.setdefault(group, []).append(index)
    members = [np.array(own) for own in listed.values()]
    mixed = {
        group: (dataset.ids[first], dataset.ids[other])
        for group, (first, *others) in listed.items()
        for other in others
        if not np.array_equal(dataset.labels[first], dataset.labels[other], equal_nan=True)
    }
    if mixed:
        group, (one, another) = next(iter(mixed.items()))
        raise InputError(
            f"{dataset.name}: {one!r} and {another!r} have different labels, so they cannot be one bag of {group!r}. "
            f"That holds for {len(mixed):,} of {len(listed):,} groups. Under survival or --bag-per-group, the groups "
            "must be patients."
        )
    joined, truth = JoinedBags(dataset.bags, members), dataset.instance_labels
    slides = dataset.slides or [{name: int(size)} for name, size in zip(dataset.ids, dataset.bags.sizes, strict=True)]
    digests = dataset.digests
    group_of = dict(zip(dataset.ids, dataset.groups, strict=True))
    return replace(
        dataset,
        bags=MemoryBags(joined) if isinstance(dataset.bags, MemoryBags) else joined,
        labels=dataset.labels[[own[0] for own in members]],
        ids=tuple(listed),
        groups=tuple(listed),
        instance_labels=truth and [np.concatenate([truth[member] for member in own]) for own in members],
        coordinates=dataset.coordinates and JoinedCoordinates(dataset.coordinates, members),
        slides=tuple({name: size for member in own for name, size in slides[member].items()} for own in members),
        slide_digests=tuple(tuple(each for member in own for each in digests[member]) for own in members),
        origin=replace(dataset.origin, unjoined=dataset),
        ties=tuple((group_of[first], group_of[second]) for first, second in dataset.ties),
        notes=(*dataset.notes, f"{len(dataset)} bags are joined by {dataset.group_column or 'group'}"),
    )
