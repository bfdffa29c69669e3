"""One reader for each file format."""

from pathlib import Path

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.matlab import read_matlab


def read_file(path: Path, options: ReadOptions, *, labelled: bool = True) -> Dataset:
    """Read a user's file. With `labelled` off, labels may be absent or of a single class."""
    return read_matlab(path, options, labelled=labelled)
