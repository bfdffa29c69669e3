"""Tables that are not plain text on disk: compressed ones, and Excel workbooks."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import LIMITS, check_limit, listing, reading
from mil_bench.data.readers.table import name_key

PACKED = (".zip", ".gz")
_SIZE = "bytes in a dataset file"
_TOP = 60  # the rows of a sheet in which to look for its header


def _member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """The one file of an archive, whatever its name. A Mac adds hidden ones."""
    members = [
        member
        for member in archive.infolist()
        if not (member.is_dir() or "__MACOSX/" in member.filename or Path(member.filename).name.startswith("."))
    ]
    if len(members) != 1:
        names = listing(member.filename for member in members) or "nothing"
        raise InputError(f"{path} must hold one table, and holds {names}. Unpack it, and name the table.")
    if Path(members[0].filename).suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(f"{path} holds {listing([members[0].filename])}, which is not a text table. Unpack it first.")
    return members[0]


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, which is unpacked as it is read."""
    match path.suffix.lower():
        case ".zip":
            with zipfile.ZipFile(path) as archive:
                member = _member(path, archive)
                check_limit(f"{path}, unpacked", member.file_size, _SIZE)
                return archive.open(member)
        case ".gz":
            with gzip.open(path) as file:  # the format does not state a size above 4 GB
                check_limit(f"{path}, unpacked", file.seek(LIMITS[_SIZE] + 1), _SIZE)
            return io.BufferedReader(gzip.GzipFile(path))
    return path.open("rb")


def _cell_text(value: object) -> str:
    """Without line breaks, so that a line is a row of the sheet."""
    from openpyxl.cell.cell import ERROR_CODES

    if value is None or value in ERROR_CODES:
        return ""
    return re.sub(r"[\r\n]+", " ", str(int(value) if isinstance(value, float) and value.is_integer() else value))


def _sheet_lines(path: Path, sheet: Any) -> list[str]:
    """Up to the last row that holds a value. An empty row is an empty line, so it costs nothing."""
    sheet.reset_dimensions()  # those that a sheet states include cells that are only formatted
    rows: dict[int, list[str]] = {}
    width = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True)):
        if filled := [column for column, value in enumerate(values) if value not in (None, "")]:
            width = max(width, filled[-1] + 1)
            check_limit(path, (number + 1) * width, "values in a table")
            rows[number] = ["" if value is None else _cell_text(value) for value in values[: filled[-1] + 1]]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number in range(max(rows, default=-1) + 1):
        cells = rows.get(number)
        writer.writerow(cells + [""] * (width - len(cells)) if cells else [])
    return list(io.StringIO(text.getvalue()))


def _has_header(lines: list[str], known: Collection[str]) -> bool:
    """A legend may list the names of the columns too, but one below another."""
    names = [len({name_key(cell) for cell in row} & set(known)) for row in csv.reader(lines[:_TOP])]
    return max(names) > 1 or sum(names) == 1


def _after_legend(path: Path, sheets: dict[str, list[str]], known: Collection[str]) -> str:
    """The title of the sheet to read, where the first has no header. If most rows have numbers, it is data."""
    (first, lines), *others = sheets.items()
    longer = [title for title, own in others if len(own) > len(lines)]
    numbered = sum(any(re.fullmatch(r"-?[\d.]+", cell) for cell in row) for row in csv.reader(lines))
    if not longer or 2 * numbered > len(lines):
        return first
    if len(tables := [title for title in longer if _has_header(sheets[title], known)]) != 1:
        problem = "several have" if tables else "none has"
        raise InputError(
            f"{path} has the sheets {listing(sheets, 12)}, and {problem} the columns that are needed. "
            "Move the sheet with your data to the front, or name its columns with flags such as --label-column."
        )
    return tables[0]


def sheet_as_csv(path: Path, known: Collection[str]) -> tuple[list[str], list[str]]:
    """The lines of a workbook's first visible sheet that holds anything, and a note if there are other sheets.

    A legend is passed over for the one sheet whose header has some of the `known` keys.
    """
    from openpyxl import load_workbook

    with reading(path, "an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            check_limit(f"{path}, unpacked", sum(member.file_size for member in archive.infolist()), _SIZE)
        with closing(load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook:
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            filled = ((sheet.title, lines) for sheet in sheets if (lines := _sheet_lines(path, sheet)))
            title, lines = next(filled, ("", []))
            if not lines:
                raise InputError(f"{path} is empty.")
            if not _has_header(lines, known):
                every = {title: lines, **dict(filled)}
                title = _after_legend(path, every, known)
                lines = every[title]
    return lines, [f"read the sheet {title!r}, of {len(sheets)}"] if len(sheets) > 1 else []
