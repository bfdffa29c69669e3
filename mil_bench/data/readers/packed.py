"""Tables that are not plain text on disk: compressed ones, and Excel workbooks."""

import gzip
import io
import zipfile
from pathlib import Path
from typing import IO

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


def sheet_as_csv(path: Path) -> tuple[list[str], list[str]]:
    """The lines of a workbook's first visible sheet that holds anything, and a note if there are other sheets."""
    import pandas as pd

    with reading(path, "an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            check_limit(f"{path}, unpacked", sum(member.file_size for member in archive.infolist()), _SIZE)
        with pd.ExcelFile(path, engine="openpyxl") as workbook:
            sheets = [sheet for sheet in workbook.book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                check_limit(path, (sheet.max_row or 0) * (sheet.max_column or 0), "values in a table")
                cells = pd.read_excel(workbook, sheet.title, header=None, dtype=str, keep_default_na=False)
                if not cells.empty:
                    notes = [f"read the sheet {sheet.title!r}, of {len(sheets)}"] if len(sheets) > 1 else []
                    cells = cells.replace(r"[\r\n]+", " ", regex=True)  # so that a line is a row of the sheet
                    return list(io.StringIO(cells.to_csv(header=False, index=False, lineterminator="\n"))), notes
    raise InputError(f"{path} is empty.")
