"""A run's datasets, each with its own reading options, splits and external cohort."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts import settle
from mil_bench.data.doubts.sharing import SHARED_GROUPS
from mil_bench.data.loading import expand_datasets, open_dataset, with_external
from mil_bench.data.origin import Origin
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.feature_files import read_once
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.runner.design import hash_splits, make_splits
from mil_bench.runner.members import Member, Table, members_of, on_same_folds
from mil_bench.settings.config import shareable
from mil_bench.settings.reading import Reading, ReadOptions
from mil_bench.settings.run import ExternalCohort, RunSettings

_OF_EXTERNAL = ("features", "other_features", "label_column", "slide_table")  # each may be given with test_ before it


def _load(table: Table, settings: RunSettings) -> Dataset:
    options = dict(table)
    source, splits, test = (options.pop(name, None) for name in ("path", "splits", "test"))
    for_test = {name: options.pop(f"test_{name}") for name in _OF_EXTERNAL if f"test_{name}" in options}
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
    if test is None:
        return dataset
    return with_external(dataset, test, settings.data_dir, replace(reading, instance_labels=None, **for_test))


def _refuse_columns(members: list[Member], errors: dict[Member, InputError]) -> None:
    """One message for all the columns of a panel that cannot be run."""
    reasons = {member.column: str(error) for member, error in errors.items()}
    usable = list(dict.fromkeys(member.column for member in members if member.column not in reasons))
    if not usable:
        raise next(iter(errors.values()))
    lines = [f"  {column}: {reason}" for column, reason in list(reasons.items())[:5]]
    advice = f"To run the others: --label-column {shlex.quote(','.join(usable))}"
    opening = f"{len(reasons)} of the {len(reasons) + len(usable)} label columns cannot be run: {listing(reasons)}."
    raise InputError("\n".join([opening, *lines, advice]))


def _load_members(members: list[Member], table: Table, settings: RunSettings) -> dict[Member, Dataset]:
    loaded: dict[Member, Dataset] = {}
    errors: dict[Member, InputError] = {}
    for member in members:
        try:
            loaded[member] = _load(table | member.flags, settings)
            if member.column:
                make_splits(loaded[member], settings)
        except InputError as error:
            errors[member] = error
    if errors:
        _refuse_columns(members, errors)
    for column in dict.fromkeys(member.column for member in members if member.encoder):
        encoders = [member for member in members if member.column == column]
        loaded.update(zip(encoders, on_same_folds([loaded[member] for member in encoders]), strict=True))
    return loaded


def _datasets_of(given_name: str | None, table: Table, settings: RunSettings) -> tuple[str, list[Dataset]]:
    """The name of a table, and the datasets that it gives. A name such as `cohort.uni` picks that member alone."""
    source = table["path"]
    if not isinstance(source, Dataset) and isinstance(path := expand_datasets([source])[0], Path):
        members = members_of(path, table)
    else:  # a built-in set has no feature files
        members = [Member("", "", {"features": None} if isinstance(table.get("features"), dict) else {})]
    named = [member for member in members if given_name and member.suffix and given_name.endswith(member.suffix)]
    loaded = _load_members(named or members, table, settings)
    first = next(iter(loaded.values()))
    name = given_name or first.name
    if len(members) == 1 and not members[0].suffix:
        return name, [replace(first, name=name)]
    family = digest(shareable({"path": source}))
    return name, [
        replace(dataset, name=name if named else name + member.suffix, encoder=member.encoder, family=family)
        for member, dataset in loaded.items()
    ]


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


def _add(datasets: dict[str, Dataset], dataset: Dataset, table: Table) -> None:
    regrouped = dataset.domain == "tcga" and (table.get("group_column") or table.get("bag_per_group"))
    renamed = dataset.name != table["path"]
    if dataset.domain == "own" or dataset.external or table.get("splits") or regrouped or renamed:
        dataset = replace(dataset, source=shareable(table))
    first = datasets.setdefault(dataset.name, dataset)
    if first is not dataset and _identity(first) != _identity(dataset):
        raise InputError(
            f"Two datasets are both named {dataset.name!r}, and their bags, labels or splits differ. "
            "Rename one of the files, or name them in a --config."
        )


def load_cohorts(settings: RunSettings) -> tuple[list[Dataset], dict[str, Table]]:
    """The datasets, and the tables that they came from, by name. The doubts of all are raised together."""
    datasets: dict[str, Dataset] = {}
    tables = {}
    with read_once(settings.quiet):
        for given_name, table in _tables(settings):
            name, found = _datasets_of(given_name, table, settings)
            tables[name] = {key: value.name if isinstance(value, Dataset) else value for key, value in table.items()}
            for dataset in found:
                _add(datasets, dataset, tables[name])
    return [_without_evidence(dataset) for dataset in settle(list(datasets.values()))], tables
