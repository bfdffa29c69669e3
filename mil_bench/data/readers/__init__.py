"""One reader for each file format. Each loads on first use, with the libraries that it needs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.grouping import with_patients, with_twins
from mil_bench.data.patients import bag_per_group
from mil_bench.data.readers.checks import listing
from mil_bench.settings.reading import ReadOptions


def _read(path: Path, options: ReadOptions, labelled: bool) -> Dataset:
    if path.suffix.lower() == ".mat":
        from mil_bench.data.readers.matlab import read_matlab

        if options.group_column and labelled:
            raise InputError(f"{path} has no named columns, so --group-column cannot keep its groups together.")
        return read_matlab(path, options, labelled=labelled)

    from mil_bench.data.readers.arrays import HDF5
    from mil_bench.data.readers.bag_table import file_column, read_bag_table, read_folder, with_first_row
    from mil_bench.data.readers.columns import FILE_NAMES, SLIDE_NAMES, header_keys
    from mil_bench.data.readers.formats import read_table
    from mil_bench.data.readers.instances import read_instances
    from mil_bench.data.readers.outcomes import with_one_time_column
    from mil_bench.data.readers.sides import WIDE_KEYS, stacked
    from mil_bench.data.readers.slide_table import join_slides
    from mil_bench.data.readers.torchmil_folder import read_torchmil

    if (published := read_torchmil(path, options, labelled)) is not None:
        return published
    if path.is_dir() or (path.suffix.lower() in HDF5 and not labelled):
        return read_folder(path, replace(options, features=str(path)), labelled)
    table = read_table(path, options, header_keys(options) | WIDE_KEYS)
    joined: dict[str, Any] = {}
    # New bags may be listed by slide, although those of training were listed by patient.
    if options.slide_table and (labelled or not table.named(SLIDE_NAMES | FILE_NAMES)):
        table, joined = join_slides(table, options)
    else:  # only a table with a column of labels for each side holds its bags side by side
        table = (table.named(WIDE_KEYS) and stacked(table)) or with_first_row(table, options)
    table, overruled = with_one_time_column(table, options, labelled)
    by_file = options.features or options.slide_table or file_column(table) is not None
    dataset = (read_bag_table if by_file else read_instances)(table, options, labelled)
    return replace(dataset, origin=replace(dataset.origin, overruled_times=overruled, **joined))


def _offsets_note(dataset: Dataset) -> list[str]:
    names = dataset.feature_names or [f"feature {number + 1}" for number in range(dataset.bags.width)]
    moved = [name for name, offset in zip(names, dataset.offsets or (), strict=False) if offset]
    return [f"centred, as float32 would blur the values: {listing(moved)}"] if moved else []


def read_file(path: Path, options: ReadOptions, *, labelled: bool = True) -> Dataset:
    """Read a user's file. With `labelled` off, labels may be absent or of a single class."""
    try:
        dataset = _read(path, options, labelled)
    except MemoryError:
        raise InputError(
            f"{path} does not fit in memory. Save each bag as a feature file, which stays on disk."
        ) from None
    origin = replace(dataset.origin, options=options, for_training=labelled)
    dataset = replace(dataset, origin=origin, notes=(*dataset.notes, *_offsets_note(dataset)))
    dataset = with_patients(dataset)
    dataset = with_twins(dataset) if labelled else replace(dataset, splits=None)
    if options.bag_per_group or (dataset.task == "survival" and dataset.groups):  # a time belongs to a patient
        dataset = bag_per_group(dataset)
    if dataset.origin.layout == "files":
        from mil_bench.data.readers.patch_labels import with_patch_labels

        dataset = with_patch_labels(dataset, options)
    elif options.instance_labels and labelled:
        raise InputError(f"--instance-labels goes with feature files, and {path} holds its instances itself.")
    if dataset.task == "survival" and dataset.labelled.any():
        events, total = int(dataset.labels[dataset.labelled, 1].sum()), dataset.labelled.sum()
        dataset = replace(dataset, notes=(*dataset.notes, f"{events} events, and {total - events} bags censored"))
    return dataset
