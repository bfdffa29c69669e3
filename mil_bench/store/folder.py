"""A folder of records.

Each fold has its own file, named by its key and put in place in one step. So runs can share a folder with no lock,
and two folders merge by copying. A failure is kept under another name and can never replace a finished fold.
"""

import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from mil_bench.errors import InputError
from mil_bench.files import write_whole
from mil_bench.store.record import NewerFormatError, Record
from mil_bench.text import slug

log = logging.getLogger(__name__)


def record_path(folder: Path, record: Record) -> Path:
    """Where the fold goes once it has finished."""
    name = f"{slug(record.model.name)}-{record.key}-r{record.repeat}f{record.fold}.json"
    return folder / record.protocol / slug(record.dataset.name) / name


def save(folder: Path, record: Record) -> None:
    finished = record_path(folder, record)
    failed = finished.with_suffix(".failed.json")
    write_whole(failed if record.error else finished, record.to_text().encode())
    if not record.error:
        failed.unlink(missing_ok=True)


def read(path: Path) -> Record | None:
    """The record in a file, or None if the file is absent or damaged. A damaged file is named in a warning."""
    try:
        return Record.from_text(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except NewerFormatError as error:
        raise InputError(f"{path} has {error}. Upgrade MIL Bench, or use another results folder.") from None
    except (ValueError, KeyError, TypeError) as error:
        log.warning("%s is damaged (%s). Its fold counts as not yet run.", path, error)
        return None


def load_results(folders: str | PathLike[str] | Iterable[str | PathLike[str]] = "results/local") -> list[Record]:
    """Every stored fold in one or more folders, once each. A finished fold hides a failure of the same fold."""
    found: dict[tuple[str, str, str, str, int, int], Record] = {}
    for folder in map(Path, [folders] if isinstance(folders, str | PathLike) else folders):
        if not folder.is_dir():
            raise InputError(f"There is no results folder {folder}.")
        for record in filter(None, map(read, sorted(folder.rglob("[!.]*-r*f*.json")))):
            place = (record.protocol, record.dataset.name, record.model.name, record.key, record.repeat, record.fold)
            if place not in found or found[place].error:
                found[place] = record
    return [found[place] for place in sorted(found)]
