"""A run's datasets, each with its own reading options, splits and external cohort."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts import settle
from mil_bench.data.doubts.sharing import SHARED_GROUPS
from mil_bench.data.loading import expand_datasets, open_dataset, with_external
from mil_bench.data.origin import Origin
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.runner.design import hash_splits
from mil_bench.settings.config import shareable
from mil_bench.settings.reading import Reading, ReadOptions
from mil_bench.settings.run import ExternalCohort, RunSettings

Table = dict[str, Any]  # `path`, and the flags that a config may give one dataset


def _load(table: Table, settings: RunSettings) -> Dataset:
    options = dict(table)
    source, splits, test = (options.pop(name, None) for name in ("path", "splits", "test"))
    for_test = {name: options.pop(f"test_{name}") for name in ("features", "slide_table") if f"test_{name}" in options}
    if for_test and test is None:
        raise InputError(f"--test-{next(iter(for_test)).replace('_', '-')} needs --test.")
    reading = ReadOptions(**options)
    dataset = open_dataset(source, settings.data_dir, reading)
    accepted = [*reading.accept, *dataset.origin.options.accept]
    if settings.allow_shared_groups:
        accepted.append(SHARED_GROUPS)
    read_with = replace(dataset.origin.options, accept=accepted)
    dataset = replace(dataset, origin=replace(dataset.origin, options=read_with))

    own = None if settings.names_folds else dataset.splits
    if file := splits or settings.splits or own:
        dataset = with_given_folds(dataset, Path(file).expanduser(), reading)
    elif dataset.splits:
        dataset = replace(dataset, splits=None, notes=(*dataset.notes, "the table's own split is not used"))
    return dataset if test is None else with_external(dataset, test, settings.data_dir, replace(reading, **for_test))


def _identity(dataset: Dataset) -> list[Any]:
    """All that tells two datasets of one name apart."""
    folds = dataset.given_folds and hash_splits(dataset.given_folds, len(dataset))
    external = dataset.external and _identity(dataset.external)
    return [dataset.fingerprint, dataset.layout_fingerprint, dataset.feature_names, folds, external]


def _without_evidence(dataset: Dataset) -> Dataset:
    """As it travels to the workers."""
    return replace(dataset, origin=Origin(), external=dataset.external and _without_evidence(dataset.external))


def _without_none(table: Table) -> Table:
    return {name: value for name, value in table.items() if value is not None}


def _tables(settings: RunSettings) -> list[tuple[str | None, Table]]:
    """For each dataset, the name that the user gave it, if any, and its table. Its own flags beat the run's."""
    shared, sources = settings.given_of(Reading, ExternalCohort), settings.datasets
    if not isinstance(sources, Mapping):
        loaded = [source for source in sources if isinstance(source, Dataset)]
        names = expand_datasets(source for source in sources if source not in loaded)
        return [(None, {"path": source, **shared}) for source in (*names, *loaded)]
    tables: list[tuple[str | None, Table]] = []
    for name, own in sources.items():
        if "path" in own:
            tables.append((str(name), _without_none({"path": own["path"], **shared, **own})))
        else:
            tables += [(None, _without_none({"path": path, **shared, **own})) for path in expand_datasets([name])]
    return tables


def load_cohorts(settings: RunSettings) -> tuple[list[Dataset], dict[str, Table]]:
    """The datasets, and the table of each by its name. The doubts of all are raised together."""
    datasets: dict[str, Dataset] = {}
    found = {}
    for given_name, table in _tables(settings):
        dataset = _load(table, settings)
        dataset = replace(dataset, name=given_name or dataset.name)
        table = {key: value.name if isinstance(value, Dataset) else value for key, value in table.items()}
        if dataset.domain == "own" or dataset.external or table.get("splits") or dataset.name != table["path"]:
            dataset = replace(dataset, source=shareable(table))
        first = datasets.setdefault(dataset.name, dataset)
        if first is not dataset and _identity(first) != _identity(dataset):
            raise InputError(
                f"Two datasets are both named {dataset.name!r}, and their bags, labels or splits differ. "
                "Rename one of the files, or name them in a --config."
            )
        found[dataset.name] = table
    return [_without_evidence(dataset) for dataset in settle(list(datasets.values()))], found
