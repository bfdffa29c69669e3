"""Tables that are not plain text on disk: compressed ones, and Excel workbooks."""

import csv
import gzip
import io
import re
import zipfile
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import LIMITS, check_limit, listing, reading

PACKED = (".zip", ".gz")
_SIZE = "bytes in a dataset file"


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


def sheet_as_csv(path: Path) -> tuple[list[str], list[str]]:
    """The lines of a workbook's first visible sheet that holds anything, and a note if there are other sheets."""
    from openpyxl import load_workbook

    with reading(path, "an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            check_limit(f"{path}, unpacked", sum(member.file_size for member in archive.infolist()), _SIZE)
        with closing(load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook:
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                if lines := _sheet_lines(path, sheet):
                    return lines, [f"read the sheet {sheet.title!r}, of {len(sheets)}"] if len(sheets) > 1 else []
    raise InputError(f"{path} is empty.")
