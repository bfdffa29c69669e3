"""A second cohort in the terms of the first: its features in their order, and its classes in their places."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.readers.labels import label_value
from mil_bench.errors import InputError


def with_features(dataset: Dataset, known: Sequence[str] | None, width: int) -> Dataset:
    """Named features are matched by name, and others by position."""
    if known and (given := dataset.feature_names):
        spelling = str if sorted(known) == sorted(given) else str.casefold
        wanted, present = ([spelling(name) for name in names] for names in (known, given))
        if sorted(wanted) != sorted(present):
            lacking, extra = ([n for n in a if n not in b][:5] for a, b in ((wanted, present), (present, wanted)))
            raise InputError(
                f"{dataset.name} has other feature columns than the model was trained on. "
                f"Missing: {', '.join(lacking) or 'none'}. Extra: {', '.join(extra) or 'none'}."
                + " Give the reading flags of training, or --ignore-columns."
                * (not lacking)
            )
        if wanted != present:
            order = np.argsort(present, kind="stable")[np.argsort(np.argsort(wanted, kind="stable"))]
            return replace(
                dataset, bags=MemoryBags([bag[:, order] for bag in dataset.bags]), feature_names=tuple(known)
            )
    if dataset.bags.width != width:
        raise InputError(f"{dataset.name} has {dataset.bags.width} features, but the model takes {width}.")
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
