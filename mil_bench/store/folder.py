"""A folder of records.

Each fold has its own file, named by its key and put in place in one step. So runs can share a folder with no lock,
and two folders merge by copying. A failure is kept under another name and can never replace a finished fold.
A pack holds a dataset's finished folds, one a line, compressed. A fold's own file goes before its line in a pack.
"""

import logging
import lzma
from collections import defaultdict
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

from filelock import FileLock

from mil_bench.common.errors import InputError
from mil_bench.common.files import files_under, move_incoming, newest, write_whole
from mil_bench.common.text import slug
from mil_bench.store.record import NewerFormatError, Purpose, Record

Folders = str | PathLike[str] | Iterable[str | PathLike[str]]
REFERENCE = Path(__file__).parents[1] / "reference"  # the study that ships in the package
PACK, _FOLDS = ".jsonl.xz", "[!.]*-r*f*.json"
_LONGEST_LINE = 2**28

log = logging.getLogger(__name__)


def _means_the_study(name: str | PathLike[str]) -> bool:
    """`reference` is the study in the package, unless a folder of results has that name."""
    return str(name).lower() == "reference" and not any([*Path(name).rglob(_FOLDS), *Path(name).rglob(f"*{PACK}")])


def results_folder(name: str | PathLike[str]) -> Path:
    """The folder to read."""
    if _means_the_study(name):
        return REFERENCE
    path = Path(name).expanduser()
    if not path.is_dir():
        raise InputError(f"There is no results folder {path}.")
    return path


def folder_to_write(name: str | PathLike[str]) -> Path:
    path, here = Path(name).resolve(), Path().resolve()
    if any(folder.parent == here and _means_the_study(folder.name) for folder in [path, *path.parents]):
        raise InputError(
            "Results in a folder named reference would hide the study in the package. Give --results another name. "
            "To take the study's folds, use --reuse reference."
        )
    return Path(name)


def record_path(folder: Path, record: Record) -> Path:
    """Where the fold goes once it has finished."""
    name = f"{slug(record.model.name)}-{record.key}-r{record.repeat}f{record.fold}.json"
    return folder / record.section / slug(record.dataset.name) / name


def model_folder(folder: Path, record: Record) -> Path:
    """Where --keep-models puts the fold's model. Its parent holds those of the whole cell."""
    cell = folder / "models" / record.section / slug(record.dataset.name) / f"{slug(record.model.name)}-{record.key}"
    return cell / f"repeat{record.repeat}-fold{record.fold}"


def _pack_of(path: Path) -> Path:
    return path.parent.with_name(path.parent.name + PACK)


def _failure_path(folder: Path, record: Record) -> Path:
    return record_path(folder, record).with_suffix(".failed.json")


def forget_failure(folder: Path, record: Record) -> None:
    _failure_path(folder, record).unlink(missing_ok=True)


def save(folder: Path, record: Record) -> None:
    if record.error:
        write_whole(_failure_path(folder, record), record.to_text().encode())
    else:
        write_whole(record_path(folder, record), record.to_text().encode())
        forget_failure(folder, record)


def _parse(text: bytes, where: object) -> Record | None:
    try:
        return Record.from_text(text)
    except NewerFormatError as error:
        raise InputError(f"{where} has {error}. Upgrade MIL Bench, or use another results folder.") from None
    except (ValueError, KeyError, TypeError) as error:
        log.warning("%s is damaged (%s). Its fold counts as not yet run.", where, error)
        return None


def read(path: Path) -> Record | None:
    """The record in a file, or None if the file is absent or damaged. A damaged file is named in a warning."""
    try:
        return _parse(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _pack_lines(path: Path) -> Iterator[bytes]:
    if path.is_file():
        with lzma.open(path) as file:
            yield from iter(lambda: file.readline(_LONGEST_LINE), b"")


def read_pack(path: Path) -> list[Record]:
    found = []
    try:
        for number, line in enumerate(_pack_lines(path), 1):
            found.append(_parse(line, f"{path}, line {number}"))
    except (lzma.LZMAError, EOFError) as error:
        log.warning("%s is damaged (%s). The folds that are lost count as not yet run.", path, error)
    return [record for record in found if record]


def _rewrite_pack(path: Path, added: Iterable[Record], removed: Iterable[Record] = ()) -> None:
    with FileLock(path.with_name(".lock")):
        try:
            stored = [Record.from_text(line) for line in _pack_lines(path)]
        except (lzma.LZMAError, EOFError, ValueError, KeyError, TypeError, NewerFormatError) as error:
            raise InputError(f"{path} cannot be read in full ({error}), so it is left as it is.") from None
        records = {record_path(Path(), record): record for record in [*stored, *added]}
        kept = sorted(records.keys() - {record_path(Path(), record) for record in removed})
        write_whole(path, lzma.compress("".join(records[place].to_text() for place in kept).encode()))


def pack(folder: Path) -> int:
    """Move the finished folds' files into packs, and return how many there were."""
    move_incoming(folder)
    loose: dict[Path, dict[Path, Record]] = defaultdict(dict)
    for path in files_under(folder, _FOLDS):
        if (record := read(path)) and not record.error and path == record_path(folder, record):
            loose[_pack_of(path)][path] = record
    for packed, records in loose.items():
        _rewrite_pack(packed, records.values())
        for path in records:
            path.unlink(missing_ok=True)
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
    return sum(map(len, loose.values()))


class FolderIndex:
    """Look-ups in one folder. It reads each file once, so make a new one for each run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._packs: dict[Path, dict[Path, Record]] = {}
        self._files: dict[Path, Record | None] = {}
        self._listings: dict[Path, list[Path]] = {}

    def _packed(self, path: Path) -> dict[Path, Record]:
        if (packed := _pack_of(path)) not in self._packs:
            self._packs[packed] = {record_path(self.folder, record): record for record in read_pack(packed)}
        return self._packs[packed]

    def _read(self, path: Path) -> Record | None:
        if path not in self._files:
            self._files[path] = read(newest(path))
        return self._files[path]

    def at_place_of(self, planned: Record) -> Record | None:
        path = record_path(self.folder, planned)
        return self._read(path) or self._packed(path).get(path)

    def find(self, planned: Record) -> Record | None:
        """The finished fold."""
        found = self.at_place_of(planned)
        return found if found and not found.error and (found.key, found.test) == (planned.key, planned.test) else None

    def rivals(self, planned: Record) -> list[Record]:
        """Folds of the same model and options on the same dataset, under another key."""
        path = record_path(self.folder, planned)
        if path.parent not in self._listings:
            self._listings[path.parent] = sorted(path.parent.glob(_FOLDS))
        start = f"{slug(planned.model.name)}-"
        paths = [each for each in self._listings[path.parent] if each.name.startswith(start)]
        found = [*(self._read(each) for each in paths if planned.key not in each.name), *self._packed(path).values()]
        others = [each for each in found if each and each.model.name == planned.model.name and each.key != planned.key]
        return [each for each in others if each.model.spec == planned.model.spec]

    def remove(self, records: Iterable[Record]) -> None:
        packed = defaultdict(list)
        for record in records:
            path = record_path(self.folder, record)
            path.unlink(missing_ok=True)
            self._files[path] = None
            if self._packed(path).pop(path, None):
                packed[_pack_of(path)].append(record)
        for path, removed in packed.items():
            _rewrite_pack(path, [], removed)


def _load(folders: Folders, within: str = "") -> list[Record]:
    """Once each. A finished fold hides a failure of the same fold."""
    found: dict[tuple[object, ...], Record] = {}
    for folder in map(results_folder, [folders] if isinstance(folders, str | PathLike) else folders):
        packed = [record for path in files_under(folder, f"{within}[!.]*{PACK}") for record in read_pack(path)]
        for record in [
            *filter(None, map(read, files_under(folder, f"{within}*/{_FOLDS}" if within else _FOLDS))),
            *packed,
        ]:
            earlier = found.get(record.place)
            if not earlier or (not record.error, record.asked) > (not earlier.error, earlier.asked):
                found[record.place] = record
    return sorted(found.values(), key=lambda record: record.place)


def load_results(folders: Folders = "results/local") -> list[Record]:
    """Every stored fold in one or more folders."""
    return [record for record in _load(folders) if record.purpose is Purpose.RESULT]


def load_timings(folders: Folders) -> list[Record]:
    """What `bench.py time` stored there."""
    return [record for record in _load(folders, f"{Purpose.TIMING}/") if not record.error]
