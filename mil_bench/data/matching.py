"""A second cohort in the terms of the first: its features in their order, and its classes in their places."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.offsets import Features
from mil_bench.data.readers.labels import label_value


def _in_order(dataset: Dataset, known: Sequence[str], given: Sequence[str]) -> Dataset:
    spelling = str if sorted(known) == sorted(given) else str.casefold
    wanted, present = ([spelling(name) for name in names] for names in (known, given))
    if sorted(wanted) != sorted(present):
        lacking, extra = ([n for n in a if n not in b][:5] for a, b in ((wanted, present), (present, wanted)))
        advice = "" if lacking else " Give the reading flags of training, or --ignore-columns."
        raise InputError(
            f"{dataset.name} has other feature columns than the model was trained on. "
            f"Missing: {', '.join(lacking) or 'none'}. Extra: {', '.join(extra) or 'none'}.{advice}"
        )
    if wanted == present:
        return dataset
    order = np.argsort(present, kind="stable")[np.argsort(np.argsort(wanted, kind="stable"))]
    bags = MemoryBags(bag[:, order] for bag in dataset.bags)
    offsets = dataset.offsets and tuple(dataset.offsets[place] for place in order)
    return replace(dataset, bags=bags, feature_names=tuple(known), offsets=offsets)


def with_features(dataset: Dataset, known: Features) -> Dataset:
    """Named features are matched by name, and others by position."""
    if known.names and dataset.feature_names:
        dataset = _in_order(dataset, known.names, dataset.feature_names)
    if dataset.bags.width != known.width:
        raise InputError(f"{dataset.name} has {dataset.bags.width} features, but the model takes {known.width}.")
    shift = np.subtract(dataset.offsets or 0, known.offsets or 0)
    if shift.any():  # it was read before the features of training were known
        bags = MemoryBags(bag + shift for bag in dataset.bags)
        return replace(dataset, bags=bags, offsets=tuple(known.offsets) if known.offsets else None)
    return dataset


def with_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """Classes are matched by name, as a cohort may lack some."""
    if not classes:
        return dataset
    places = {label_value(name): place for place, name in enumerate(classes)}
    if strangers := [name for name in dataset.classes if label_value(name) not in places]:
        raise InputError(f"the model knows the classes {', '.join(classes)}, but not {', '.join(strangers)}.")
    labels = np.array([*(places[label_value(name)] for name in dataset.classes), -1])[dataset.labels]
    return replace(dataset, labels=labels, classes=tuple(classes))
