"""Which files are tables, and opening them."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.data.readers.arff import read_arff
from mil_bench.data.readers.checks import check_limit
from mil_bench.data.readers.delimited import HEAD, read_delimited, text_lines
from mil_bench.data.readers.labelled_rows import read_svm
from mil_bench.data.readers.parquet import read_parquet
from mil_bench.data.readers.table import Table
from mil_bench.settings.reading import ReadOptions


def read_table(path: Path, options: ReadOptions, known: Collection[str], header: bool | None = None) -> Table:
    """`known` holds the keys of the column names by which to recognise a header."""
    try:
        check_limit(path, path.stat().st_size, "bytes in a dataset file")
        match path.suffix.lower():
            case ".csv" | ".tsv" | ".tab" | ".txt" | ".data":
                return read_delimited(path, options, known, header)
            case ".parquet" | ".pq":
                return read_parquet(path)
            case ".svm":
                return read_svm(path, options)
            case ".dat" if not any(line.lstrip().startswith("@") for line in islice(text_lines(path, options), HEAD)):
                return read_delimited(path, options, known, header)
            case ".arff" | ".dat":
                return read_arff(path, options)
            case ".xlsx" | ".xls" | ".ods":
                advice = "Save the sheet as CSV UTF-8."
            case ".gz" | ".zip" | ".bz2" | ".xz":
                advice = "Unpack it first."
            case ".pt" | ".npy" | ".h5":
                advice = "List your feature files in a table of bags, and give their folder with --features."
            case _:
                advice = "Tables are .csv, .tsv, .txt, .parquet, .arff, .dat or .svm, and a dataset may also be .mat."
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    raise InputError(f"{path} is not in a format that can be read. {advice}")
