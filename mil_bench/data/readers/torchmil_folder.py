"""A dataset as torchmil publishes it: splits.csv, and folders with an array for each bag. It is a table of bags."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.readers.bag_table import read_bag_table
from mil_bench.data.readers.checks import refuse_files
from mil_bench.data.readers.columns import find_role, find_roles, header_keys
from mil_bench.data.readers.feature_folders import feature_files
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.patch_labels import read_label_file
from mil_bench.data.readers.table import Table, text_column
from mil_bench.settings.reading import ReadOptions

_SPLITS = "splits.csv"
_INSTANCE_LABELS = ("patch_labels", "slice_labels", "frame_labels")


def _homes(root: Path) -> list[Path]:
    """The folders that hold labels/ and features/. Slides have one for each size of patch."""
    places = [root, *sorted(root.glob("patches_*"))]
    return [place for place in places if (place / "labels").is_dir() and (place / "features").is_dir()]


def _features(root: Path, options: ReadOptions) -> tuple[Path, Path]:
    """The folder of feature files, and the home of the labels that go with it."""
    homes = _homes(root)
    if options.features:
        chosen = Path(options.features).expanduser()
        around = [home for home in homes if chosen.resolve().is_relative_to((home / "features").resolve())]
        if not around and len(homes) > 1:
            raise InputError(f"{root} has labels for several sizes of patch, and {chosen} is in the folder of none.")
        return chosen, (around or homes)[0]
    places = [(place, home) for home in homes for place in (home / "features", *sorted(home.glob("features/*/")))]
    found = [(place, home) for place, home in places if place.is_dir() and feature_files(place)]
    if not found:
        raise InputError(f"{homes[0] / 'features'} holds no feature file. Unpack the archives that were downloaded.")
    if len(found) > 1:
        choices = "".join(f"\n  --features {place}" for place, _ in found)
        raise InputError(f"{root} has {len(found)} folders of features. Choose one:{choices}")
    return found[0]


def _bag_label(path: Path) -> str:
    """As a table's cell, which is blank if there is no such file."""
    if not path.is_file():
        return ""
    values = read_label_file(path)
    if values.size != 1:
        raise InputError(f"{path} holds {values.size:,} values, and a bag has one label.")
    return f"{values.item():.15g}" if values.dtype.kind in "biuf" else str(values.astype(str).item())


def _with_labels(table: Table, folder: Path, options: ReadOptions) -> Table:
    """Each row once, as torchmil takes them, with a column of labels."""
    rows = zip(*(table.coded(column)[1] for column in range(len(table.names))), strict=True)
    table = table.rows(np.sort(np.unique(list(rows), axis=0, return_index=True)[1]))
    labels, faults = [], {}
    for bag in table.strings(find_roles(table, options, labelled=False).bag).to_pylist():
        try:
            labels.append(_bag_label(folder / f"{bag}.npy"))
        except InputError as error:
            faults[folder / f"{bag}.npy"] = str(error)
    refuse_files(faults, f"{len(faults):,} of {len(table):,} files of labels cannot be used")
    return replace(table, names=[*table.names, "label"], columns=[*table.columns, text_column(labels)])


def read_torchmil(path: Path, options: ReadOptions, labelled: bool) -> Dataset | None:
    """From its folder or its splits.csv. None if the path is neither, or if that table has labels of its own."""
    splits = path / _SPLITS if path.is_dir() else path
    root = splits.parent
    if splits.name != _SPLITS or not splits.is_file() or not _homes(root):
        return None
    table = read_table(splits, options, header_keys(options))
    if options.time_column or options.slide_table or find_role(table, "label", ReadOptions()) is not None:
        return None
    features, home = _features(root, options)
    patch_labels = next((str(home / name) for name in _INSTANCE_LABELS if any((home / name).glob("*.npy"))), None)
    options = replace(options, features=str(features), instance_labels=options.instance_labels or patch_labels)
    table = replace(_with_labels(table, home / "labels", options), notes=(*table.notes, "torchmil's layout"))
    return replace(read_bag_table(table, options, labelled), name=root.resolve().name)
