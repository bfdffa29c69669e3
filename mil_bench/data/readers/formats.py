"""Which files are tables, and opening them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.data.readers.arff import read_arff
from mil_bench.data.readers.checks import check_limit
from mil_bench.data.readers.columns import header_keys
from mil_bench.data.readers.delimited import HEAD, parse_lines, read_delimited, text_lines
from mil_bench.data.readers.labelled_rows import read_svm
from mil_bench.data.readers.packed import PACKED, sheet_as_csv
from mil_bench.data.readers.parquet import read_parquet
from mil_bench.data.readers.table import Table
from mil_bench.settings.reading import ReadOptions

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data")


def _without_packing(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def table_name(path: Path) -> str:
    """A file's name without the endings of its format and its compression: `lung.csv.zip` is `lung`."""
    return _without_packing(path).stem


def column_names(path: Path, options: ReadOptions) -> list[str]:
    """A table's header. Of CSV and its kin, only the first lines are parsed."""
    known = header_keys(options)
    if _without_packing(path).suffix.lower() in _DELIMITED:
        # The rows at the cut may be incomplete, and the whole table is checked when it is read.
        with suppress(InputError):
            return parse_lines(path, islice(text_lines(path, options), HEAD), known).names
    return read_table(path, options, known).names


def read_table(path: Path, options: ReadOptions, known: Collection[str], header: bool | None = None) -> Table:
    """`known` holds the keys of the column names by which to recognise a header."""
    try:
        check_limit(path, path.stat().st_size, "bytes in a dataset file")
        packed = path.suffix.lower() in PACKED
        match _without_packing(path).suffix.lower():
            case ending if ending in _DELIMITED or (packed and not ending):
                return read_delimited(path, options, known, header)
            case ".xlsx" if not packed:
                lines, notes = sheet_as_csv(path, {*known, *header_keys(options)})
                table = parse_lines(path, iter(lines), known, header, separator=",")
                return replace(table, notes=(*notes, *table.notes))
            case ".parquet" | ".pq" if not packed:
                return read_parquet(path)
            case ".svm":
                return read_svm(path, options)
            case ".dat" if not any(line.lstrip().startswith("@") for line in islice(text_lines(path, options), HEAD)):
                return read_delimited(path, options, known, header)
            case ".arff" | ".dat":
                return read_arff(path, options)
            case ".xls" | ".ods":
                advice = "Save the sheet as .xlsx or as CSV UTF-8."
            case ending if packed or ending in (".bz2", ".xz"):
                advice = "Unpack it first."
            case ".pt" | ".npy" | ".h5":
                advice = "List your feature files in a table of bags, and give their folder with --features."
            case _:
                advice = (
                    "Tables are .csv, .tsv, .txt, .xlsx, .parquet, .arff, .dat or .svm; a dataset may also be .mat."
                )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    raise InputError(f"{path} is not in a format that can be read. {advice}")
