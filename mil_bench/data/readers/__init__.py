"""One reader for each file format. Each loads on first use, with the libraries that it needs."""

from pathlib import Path

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.errors import InputError


def read_file(path: Path, options: ReadOptions, *, labelled: bool = True) -> Dataset:
    """Read a user's file. With `labelled` off, labels may be absent or of a single class."""
    if path.suffix.lower() == ".mat":
        from mil_bench.data.readers.matlab import read_matlab

        if options.group_column and labelled:
            raise InputError(f"{path} has no named columns, so --group-column cannot keep its groups together.")
        return read_matlab(path, options, labelled=labelled)

    from mil_bench.data.readers.bag_table import file_column, read_bag_table, read_folder
    from mil_bench.data.readers.columns import header_keys
    from mil_bench.data.readers.formats import read_table
    from mil_bench.data.readers.instances import read_instances

    if path.is_dir():
        return read_folder(path, labelled)
    table = read_table(path, options, header_keys(options))
    if options.features or file_column(table) is not None:
        return read_bag_table(table, options, labelled)
    return read_instances(table, options, labelled)
