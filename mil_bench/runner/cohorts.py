"""A run's datasets, each with its own reading options, splits and external cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts import settle
from mil_bench.data.doubts.sharing import SHARED_GROUPS
from mil_bench.data.loading import Source, expand_datasets, open_dataset, reading_options, with_external
from mil_bench.data.origin import Origin
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.runner.design import hash_splits
from mil_bench.settings.config import shareable, with_paths
from mil_bench.settings.run import RunSettings

Table = dict[str, Any]  # `path`, and the flags that a config may give one dataset


def _load(table: Table, data_dir: Source | None, settings: RunSettings) -> Dataset:
    options = dict(table)
    source, splits, test = (options.pop(name, None) for name in ("path", "splits", "test"))
    for_test = {name: options.pop(f"test_{name}") for name in ("features", "slide_table") if f"test_{name}" in options}
    if for_test and test is None:
        raise InputError(f"--test-{next(iter(for_test)).replace('_', '-')} needs --test.")
    reading = reading_options(options)
    dataset = open_dataset(source, data_dir, reading)
    accepted = [*reading.accepted, *dataset.origin.options.accepted]
    if settings.allow_shared_groups:
        accepted.append(SHARED_GROUPS)
    read_with = replace(dataset.origin.options, accept=",".join(accepted))
    dataset = replace(dataset, origin=replace(dataset.origin, options=read_with))

    own = None if settings.folds or settings.repeats else dataset.splits
    if file := splits or settings.splits or own:
        dataset = with_given_folds(dataset, Path(file).expanduser(), reading)
    elif dataset.splits:
        dataset = replace(dataset, splits=None, notes=(*dataset.notes, "the table's own split is not used"))
    return dataset if test is None else with_external(dataset, test, data_dir, reading_options(options | for_test))


def _identity(dataset: Dataset) -> list[Any]:
    """All that tells two datasets of one name apart."""
    folds = dataset.given_folds and hash_splits(dataset.given_folds, len(dataset))
    external = dataset.external and _identity(dataset.external)
    return [dataset.fingerprint, dataset.layout_fingerprint, dataset.feature_names, folds, external]


def _without_evidence(dataset: Dataset) -> Dataset:
    """As it travels to the workers."""
    return replace(dataset, origin=Origin(), external=dataset.external and _without_evidence(dataset.external))


def load_cohorts(
    sources: Sequence[Source | Dataset] | Mapping[str, Any],
    shared: Table,
    data_dir: Source | None,
    settings: RunSettings,
) -> tuple[list[Dataset], dict[str, Table]]:
    """The datasets, and the table of each by its name. A named dataset's own flags beat the `shared` ones.

    Where the settings name folds, a split that a table holds is not used. The doubts of all are raised together.
    """
    tables: list[tuple[str | None, Table]] = []
    if isinstance(sources, Mapping):
        for name, own in sources.items():
            own = own if isinstance(own, Mapping) else {"path": own}
            paths = [None] if "path" in own else expand_datasets([name])
            tables += [(str(name) if path is None else None, {"path": path, **shared, **own}) for path in paths]
    else:
        names = expand_datasets(source for source in sources if not isinstance(source, Dataset))
        given = [source for source in sources if isinstance(source, Dataset)]
        tables = [(None, {"path": source, **shared}) for source in (*names, *given)]
    datasets: dict[str, Dataset] = {}
    found = {}
    for given_name, table in tables:
        dataset = _load(table, data_dir, settings)
        dataset = replace(dataset, name=given_name or dataset.name)
        table = {key: value.name if isinstance(value, Dataset) else value for key, value in table.items()}
        if dataset.domain == "own" or dataset.external or table.get("splits") or dataset.name != table["path"]:
            dataset = replace(dataset, source=with_paths(table, shareable))
        first = datasets.setdefault(dataset.name, dataset)
        if first is not dataset and _identity(first) != _identity(dataset):
            raise InputError(
                f"Two datasets are both named {dataset.name!r}, and their bags, labels or splits differ. "
                "Rename one of the files, or name them in a --config."
            )
        found[dataset.name] = table
    return [_without_evidence(dataset) for dataset in settle(list(datasets.values()))], found
