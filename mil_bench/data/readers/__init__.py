"""One reader for each file format. Each loads on first use, with the libraries that it needs."""

from dataclasses import replace
from pathlib import Path

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.patients import bag_per_group
from mil_bench.data.readers.checks import listing
from mil_bench.errors import InputError


def _read(path: Path, options: ReadOptions, labelled: bool) -> Dataset:
    if path.suffix.lower() == ".mat":
        from mil_bench.data.readers.matlab import read_matlab

        if options.group_column and labelled:
            raise InputError(f"{path} has no named columns, so --group-column cannot keep its groups together.")
        return read_matlab(path, options, labelled=labelled)

    from mil_bench.data.readers.bag_table import file_column, read_bag_table, read_folder, with_first_row
    from mil_bench.data.readers.columns import FILE_NAMES, SLIDE_NAMES, header_keys
    from mil_bench.data.readers.formats import read_table
    from mil_bench.data.readers.instances import read_instances
    from mil_bench.data.readers.sides import WIDE_KEYS, side_columns, stacked
    from mil_bench.data.readers.slide_table import join_slides

    if path.is_dir():
        return read_folder(path, options, labelled)
    table = read_table(path, options, header_keys(options) | WIDE_KEYS)
    # New bags may be listed by slide, although those of training were listed by patient.
    if options.slide_table and (labelled or not table.named(SLIDE_NAMES | FILE_NAMES)):
        table = join_slides(table, options)
    else:  # only a table with a column of labels for each side holds its bags side by side
        table = (table.named(WIDE_KEYS) and stacked(table)) or with_first_row(table, options)
    by_file = options.features or options.slide_table or file_column(table) is not None
    dataset = (read_bag_table if by_file else read_instances)(table, options, labelled)
    if not labelled or not (columns := side_columns(table)):
        return dataset
    if by_file and side_columns(table, by_fold_only=True):
        return replace(dataset, splits=path, notes=(*dataset.notes, "it has its own split; --folds replaces that"))
    note = f"WARNING: its column {table.names[columns[0]]!r} is a split, which is used only with --splits {path}"
    return replace(dataset, notes=(*dataset.notes, note))


def _twins(dataset: Dataset) -> list[str]:
    firsts: dict[str, str] = {}
    pairs = zip(dataset.ids, getattr(dataset.bags, "digests", ()), strict=False)
    twins = [f"{first} and {name}" for name, digest in pairs if (first := firsts.setdefault(digest, name)) != name]
    return [f"WARNING: a split may part bags that have the same features: {listing(twins)}"] * bool(twins)


def read_file(path: Path, options: ReadOptions, *, labelled: bool = True) -> Dataset:
    """Read a user's file. With `labelled` off, labels may be absent or of a single class."""
    dataset = _read(path, options, labelled)
    dataset = replace(dataset, notes=(*dataset.notes, *_twins(dataset)))
    if options.bag_per_group or (dataset.task == "survival" and dataset.groups):  # a time belongs to a patient
        dataset = bag_per_group(dataset)
    if dataset.task == "survival" and dataset.labelled.any():
        events, total = int(dataset.labels[dataset.labelled, 1].sum()), dataset.labelled.sum()
        dataset = replace(dataset, notes=(*dataset.notes, f"{events} events, and {total - events} bags censored"))
    return dataset
