"""From what the user typed to datasets."""

import os
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.catalogue.datasets import catalogue, groups, tcga_tasks
from mil_bench.common.errors import InputError, unknown
from mil_bench.data import tcga
from mil_bench.data.catalogue import JOINED, load_named
from mil_bench.data.dataset import Dataset, UncentredBags
from mil_bench.data.digits import BUILT_IN
from mil_bench.data.doubts import check_names, settle
from mil_bench.data.matching import with_classes, with_features
from mil_bench.data.readers import read_file
from mil_bench.data.readers.labels import drops_unlabelled
from mil_bench.settings.declaring import checked, declared
from mil_bench.settings.reading import Reading, ReadOptions

Source = str | os.PathLike[str]


def expand_datasets(sources: Iterable[Source]) -> list[str | Path]:
    """Built-in names and existing paths, once each, with groups opened."""
    found: list[str | Path] = []
    known = [*BUILT_IN, JOINED, *groups(), *catalogue()]
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"A dataset is a name, a path or a mil_bench.Dataset, not a {type(source).__name__}.")
        name, path = str(source).lower(), Path(source).expanduser()
        if isinstance(source, str) and name in known:
            found += groups().get(name, [name])
        elif path.exists():
            found.append(path)
        elif len(path.parts) > 1 or (path.suffix and not get_close_matches(name, known, cutoff=0.7)):
            raise InputError(f"There is no file {path}.")
        else:
            raise unknown("dataset", str(source), known, "`list datasets` shows them all.")
    return list(dict.fromkeys(found))


def _refuse_choice(name: str, reading: ReadOptions, labelled: bool) -> None:
    if labelled and (reading.where or reading.classes is not None):
        raise InputError(
            f"--where and --classes choose the rows of a file, and {name} is not one. "
            "In a --config, give them to the datasets that they are meant for."
        )


def open_dataset(
    source: Source | Dataset, data_dir: Source | None, reading: ReadOptions, *, labelled: bool = True
) -> Dataset:
    """A dataset whose doubts are still to be settled."""
    check_names(reading.accept)
    if isinstance(source, Dataset):
        if (reading.where, reading.classes) != (source.origin.options.where, source.origin.options.classes):
            _refuse_choice(source.name, reading, labelled)
        bags = source.bags
        return replace(source, bags=bags.centred, offsets=bags.offsets) if isinstance(bags, UncentredBags) else source
    first, *others = expand_datasets([source])
    if others:
        raise InputError(f"{source} is a group of datasets. Name one of them, such as {first}.")
    if isinstance(first, Path):
        return read_file(first, reading, labelled=labelled)
    _refuse_choice(first, reading, labelled)
    if labelled and first in tcga_tasks():
        tcga.refuse_flags(first, reading)
    name = "digits.sum" if (first, reading.task_name) == ("digits", "regression") else first
    dataset = BUILT_IN[name]() if name in BUILT_IN else load_named(name, data_dir, reading)
    if reading.task_name not in ("classification", dataset.task) and labelled:
        raise InputError(f"{name} is a dataset for {dataset.task}, and has no labels for {reading.task_name}.")
    return replace(dataset, rows=None)  # the table of a named dataset is not the user's


def load_dataset(source: Source, data_dir: Source | None = None, *, labelled: bool = True, **options: Any) -> Dataset:
    """Load a catalogue set, `digits` or a file.

    `options` are the reading flags of the command line, such as `features=` and `label_column=`; they apply to files.
    A TCGA task takes `group_column="site"` and `bag_per_group=True`.
    With `labelled=False` a file may lack labels. Raises InputError for any doubt that `accept=` does not name.
    """
    reading = ReadOptions(**checked(options, declared(Reading)))
    (dataset,) = settle([open_dataset(source, data_dir, reading, labelled=labelled)])
    if dataset.offsets:
        return replace(dataset, bags=UncentredBags(dataset.bags, dataset.offsets), offsets=None)
    return dataset


def with_external(dataset: Dataset, test: Source | Dataset, data_dir: Source | None, reading: ReadOptions) -> Dataset:
    """`test` is read as the dataset was, except that it may lack some classes."""
    like = replace(reading, like=dataset.features, drop_unlabelled=drops_unlabelled(reading, labelled=True))
    other = open_dataset(test, data_dir, like, labelled=False)
    if other.task != dataset.task:
        raise InputError(f"{other.name} has labels for {other.task}, and {dataset.name} for {dataset.task}.")
    if not other.labelled.all():
        raise InputError(
            f"{other.name}: {np.sum(~other.labelled)} of its {len(other)} bags have no label, such as "
            f"{other.ids[other.labelled.argmin()]!r}. --test needs the label columns of {dataset.name}. Add "
            "--drop-unlabelled to leave such bags out, or use --keep-models and `predict`."
        )
    other = with_features(other, dataset.features)
    try:
        return replace(dataset, external=with_classes(other, dataset.classes))
    except InputError as error:
        raise InputError(f"{other.name} cannot be scored: {error}") from None
