"""One table as several datasets: one for each label column of a panel, and each encoder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.formats import column_names
from mil_bench.data.readers.table import name_key
from mil_bench.settings.reading import ReadOptions

Table = dict[str, Any]  # `path`, and the flags that a config may give one dataset


@dataclass(frozen=True, eq=False)
class Member:
    column: str  # empty outside a panel
    encoder: str  # empty unless the encoders have names
    flags: Table  # which stand in for the table's

    @property
    def suffix(self) -> str:
        """What follows the table's name in its own."""
        return "".join(f".{part}" for part in (self.column, self.encoder) if part)


def _panel_columns(path: Path, table: Table) -> list[str]:
    """The columns that --label-column lists or matches. Empty if it names one column, even with a comma in it."""
    asked = table.get("label_column", "")
    if not set(asked) & set(",*?") or path.is_dir():
        return []
    header = column_names(path, ReadOptions(encoding=table.get("encoding"), decimal=table.get("decimal")))
    if asked.casefold() in map(str.casefold, header):
        return []
    columns = []
    for part in filter(None, map(str.strip, asked.split(","))):
        if set(part) & set("*?"):
            found = [name for name in header if fnmatchcase(name.casefold(), part.casefold().replace("[", "[[]"))]
        else:
            found = [name for name in header if name_key(name) == name_key(part)]
        if not found:
            raise InputError(f"{path} has no column that matches {part!r}. Its columns are {listing(header, 12)}.")
        columns += found
    return list(dict.fromkeys(columns))


def _panel(path: Path, table: Table) -> dict[str, Table]:
    """The flags of each label column."""
    if not (columns := _panel_columns(path, table)):
        return {"": {}}
    flags: dict[str, Table] = {
        column: {
            "label_column": column,
            "in_panel": True,
            "other_labels": tuple(other for other in columns if other != column),
        }
        for column in columns
    }
    if "test_label_column" in table:
        external = [name.strip() for name in table["test_label_column"].split(",")]
        if len(external) != len(columns):
            raise InputError(f"--test-label-column needs a column for each of {listing(columns)}, in that order.")
        for column, name in zip(columns, external, strict=True):
            flags[column]["test_label_column"] = name
    return flags


def _encoders(table: Table) -> dict[str, Table]:
    """The flags of each encoder."""
    own, external = table.get("features"), table.get("test_features")
    names = list(own) if isinstance(own, Mapping) else []
    external_names = list(external) if isinstance(external, Mapping) else []
    if external and sorted(names) != sorted(external_names):
        raise InputError(f"--test-features must name the same encoders as --features: {', '.join(names) or 'none'}.")
    flags: dict[str, Table] = {name: {"named_encoder": True} for name in names}
    for name in names:
        for prefix in ("", "test_") if external else ("",):
            folders = table[f"{prefix}features"]
            flags[name][f"{prefix}features"] = folders[name]
            flags[name][f"{prefix}other_features"] = tuple(folders[other] for other in names if other != name)
    return flags or {"": {}}


def members_of(path: Path, table: Table) -> list[Member]:
    encoders = _encoders(table)
    return [
        Member(column, encoder, of_column | of_encoder)
        for column, of_column in _panel(path, table).items()
        for encoder, of_encoder in encoders.items()
    ]


def _slides(dataset: Dataset) -> set[str]:
    return {*dataset.ids, *(name for own in dataset.slides or () for name in own)}


def on_same_folds(datasets: list[Dataset]) -> list[Dataset]:
    """The datasets of one label column, an encoder each. Bags that one of them ties together are tied in all."""
    for cohorts in (datasets, [dataset.external for dataset in datasets if dataset.external]):
        slides = [_slides(cohort) for cohort in cohorts]
        if slides and (odd := set.union(*slides) - set.intersection(*slides)):
            raise InputError(
                f"Encoders are compared on the same slides, and {len(odd)} of {cohorts[0].name} have features from "
                f"only some: {listing(sorted(odd))}. Delete their empty files, and add --drop-missing."
            )
    ties = tuple(dict.fromkeys(pair for dataset in datasets for pair in dataset.ties))
    return [replace(dataset, ties=ties) for dataset in datasets]
