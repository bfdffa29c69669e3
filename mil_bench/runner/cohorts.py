"""A run's datasets, each with its own reading options, splits and external cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_bench.config import shareable, with_paths
from mil_bench.data.dataset import Dataset
from mil_bench.data.loading import Source, expand_datasets, load_dataset, with_external
from mil_bench.errors import InputError

Table = dict[str, Any]  # `path`, and the flags that a config may give one dataset


def _load(table: Table, data_dir: Source | None, other_folds: bool) -> Dataset:
    options = dict(table)
    source, splits, test = (options.pop(name, None) for name in ("path", "splits", "test"))
    for_test = {name: options.pop(f"test_{name}") for name in ("features", "slide_table") if f"test_{name}" in options}
    if for_test and test is None:
        raise InputError(f"--test-{next(iter(for_test)).replace('_', '-')} needs --test.")
    dataset = source if isinstance(source, Dataset) else load_dataset(source, data_dir, **options)
    if splits or other_folds:
        dataset = replace(dataset, splits=Path(splits).expanduser() if splits else None)
    return dataset if test is None else with_external(dataset, test, data_dir, options | for_test)


def load_cohorts(
    sources: Sequence[Source | Dataset] | Mapping[str, Any], shared: Table, data_dir: Source | None, other_folds: bool
) -> tuple[list[Dataset], dict[str, Table]]:
    """The datasets, and the table of each by its name. A named dataset's own flags beat the `shared` ones.

    With `other_folds`, the run names its folds, so a split that a table holds is not used.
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
        dataset = _load(table, data_dir, other_folds)
        dataset = replace(dataset, name=given_name or dataset.name)
        table = {key: value.name if isinstance(value, Dataset) else value for key, value in table.items()}
        if dataset.domain == "own" or dataset.external or dataset.splits or dataset.name != table["path"]:
            dataset = replace(dataset, source=with_paths(table, shareable))
        if datasets.setdefault(dataset.name, dataset).fingerprint != dataset.fingerprint:
            raise InputError(f"Two different datasets are both named {dataset.name!r}. Rename one of the files.")
        found[dataset.name] = table
    return list(datasets.values()), found
