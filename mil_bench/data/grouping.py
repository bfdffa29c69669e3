"""Bags that must stay on one side of a split although no column says so: one patient's slides, and copies."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from mil_bench.data.cache import remembered
from mil_bench.data.dataset import Bags, Dataset, bag_digest
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.names import listed_slides, patient_in


def _pairs_apart(dataset: Dataset, marks: Iterable[tuple[int, Hashable]]) -> list[tuple[str, str]]:
    """The ids of bags that have the same mark, and that a split could still part."""
    firsts: dict[Hashable, int] = {}
    pairs = []
    for bag, mark in marks:
        first = firsts.setdefault(mark, bag)
        if dataset.group_numbers[first] != dataset.group_numbers[bag]:
            pairs.append((dataset.ids[first], dataset.ids[bag]))
    return list(dict.fromkeys(pairs))


def with_groups(dataset: Dataset, patients: Sequence[str | None], source: str) -> Dataset:
    """Keep the bags of each of these patients together. They become the groups, unless it has groups that say more."""
    if not dataset.groups:
        groups = tuple(patient or name for patient, name in zip(patients, dataset.ids, strict=True))
        return replace(dataset, groups=groups, group_column=source, notes=(*dataset.notes, f"groups: {source}"))
    ties = _pairs_apart(dataset, ((bag, patient) for bag, patient in enumerate(patients) if patient))
    if not ties:
        return dataset
    note = f"groups share a fold where they have {source} in common"
    return replace(dataset, ties=(*dataset.ties, *ties), notes=(*dataset.notes, note))


def with_patients(dataset: Dataset) -> Dataset:
    """Take the patient from barcodes such as TCGA's, in the ids or in groups that only name a slide or a sample."""
    source = "the patient in the barcode"
    groups = dataset.groups or ()
    in_groups = [patient_in(group) for group in groups]
    if any(patient and patient != group for patient, group in zip(in_groups, groups, strict=True)):
        patients = [patient or group for patient, group in zip(in_groups, groups, strict=True)]
        return with_groups(replace(dataset, groups=None), patients, source)
    slides = [next(iter(own)) for own in dataset.slides] if dataset.slides else dataset.ids
    in_ids = [patient_in(listed_slides(name)[0]) for name in slides]
    if not any(in_ids):
        return dataset
    if len(set(groups)) == len(dataset) and _pairs_apart(dataset, (pair for pair in enumerate(in_ids) if pair[1])):
        dataset = replace(dataset, groups=None)  # its column only numbers the slides
    return with_groups(dataset, in_ids, source)


def _digest_in_any_order(bags: Bags, index: int) -> str:
    """The same for bags that have the same instances."""

    def read() -> str:
        values = np.ascontiguousarray(bags[index] + np.float32(0))  # adding 0 turns -0.0 into 0.0
        rows = values.view(np.dtype((np.void, values.strides[0])))
        return bag_digest(np.sort(rows, axis=0).view(values.dtype))

    return remembered(bags.source, f"digest of bag {index} in any order", read)


def _outlines(*datasets: Dataset) -> list[list[Hashable]]:
    """For each bag, something that its copies share and that is known without reading it: at least its size."""
    if all(dataset.bags.in_files for dataset in datasets):
        return [[dataset.bags.outline(bag) for bag in range(len(dataset))] for dataset in datasets]
    return [dataset.bags.sizes.tolist() for dataset in datasets]


def with_twins(dataset: Dataset) -> Dataset:
    """Tie bags with the same instances, or a slide in common: a model could learn one and be tested on the other."""
    (outlines,) = _outlines(dataset)
    counts = Counter(outlines)
    marks = [(bag, _digest_in_any_order(dataset.bags, bag)) for bag, own in enumerate(outlines) if counts[own] > 1]
    marks += [(bag, slide) for bag, own in enumerate(dataset.slide_digests) for slide in own]
    if not (ties := _pairs_apart(dataset, marks)):
        return dataset
    note = f"bags with the same instances share a fold: {listing(' and '.join(pair) for pair in ties)}"
    return replace(dataset, ties=(*dataset.ties, *ties), notes=(*dataset.notes, note))


def copied_bags(first: Dataset, second: Dataset) -> list[str]:
    """The ids of the second cohort's bags that hold a slide with the features of one in the first."""
    known = {slide for own in first.digests for slide in own}
    copies = {bag for bag, own in enumerate(second.digests) if known.intersection(own)}
    of_first, of_second = _outlines(first, second)
    shared = set(of_first) & set(of_second)

    def in_any_order(dataset: Dataset, outlines: list[Hashable]) -> dict[int, str]:
        return {bag: _digest_in_any_order(dataset.bags, bag) for bag, own in enumerate(outlines) if own in shared}

    known = set(in_any_order(first, of_first).values())
    copies |= {bag for bag, own in in_any_order(second, of_second).items() if own in known}
    return [second.ids[bag] for bag in sorted(copies)]
