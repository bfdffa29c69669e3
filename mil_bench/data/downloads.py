"""The data folder, and checked downloads into it: single files, and chosen members of an archive."""

import gzip
import hashlib
import io
import os
import re
import shutil
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch

from mil_bench.common.errors import InputError
from mil_bench.common.files import check_writable, new_draft
from mil_bench.common.text import digest
from mil_bench.data.cache import Entry, remembered

RETRIES = 2
MOST_BYTES = 10**9  # of a download, and of all that an archive holds
MOST_MEMBERS = 50_000  # of an archive

Folder = str | os.PathLike[str] | None


def folder_with(file: str, given: Folder) -> Path:
    """Of the folders listed, as in PATH, the one that has the file. Otherwise the first, which takes downloads."""
    listed = str(given or os.environ.get("MIL_BENCH_DATA") or "").split(os.pathsep)
    folders = [Path(name).expanduser() for name in listed if name] or [Path("datasets")]
    return next((folder for folder in folders if (folder / file).exists()), folders[0])


class _WrongFileError(Exception):
    """Its text says what is wrong, and reads on from a file's name."""


class _LimitedFile(io.BufferedWriter):
    """A download that never ends must not fill the disk."""

    def write(self, content: Any) -> int:
        if self.tell() + len(content) > MOST_BYTES:
            raise _WrongFileError("holds far more than it should")
        return super().write(content)


def _failure(address: str, path: Path, reason: str) -> InputError:
    return InputError(
        f"Could not download {path.name} ({reason}).\nGet it from {address}\n"
        f"and save it as {path.resolve()}, or try --datasets digits, which is built in."
    )


def _reason(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        advice = "; try again in a few minutes" if response.status_code == 429 else ""
        return f"HTTP {response.status_code} {response.reason}{advice}"
    if isinstance(error, _WrongFileError):
        return f"what arrived {error}"
    if type(error).__name__ == "ChunkedEncodingError":
        return "the connection broke off"
    return "what arrived has the wrong sha256" if "SHA256" in str(error) else type(error).__name__


def _download(address: str, path: Path, sha256: str | None) -> None:
    def receive(url: str, partial: str, source: pooch.Pooch) -> None:
        with _LimitedFile(io.FileIO(partial, "w")) as file:
            pooch.HTTPDownloader(timeout=20, chunk_size=2**16)(url, file, source)

    pooch.get_logger().setLevel("WARNING")
    source = pooch.Pooch(path.parent, "", {path.name: sha256}, {path.name: address}, RETRIES)
    source.fetch(path.name, downloader=receive)


def fetch_file(address: str, path: Path, sha256: str, advice: str = "") -> Path:
    """The checked file, downloaded if it is missing. A file that is already there is never replaced."""
    if not path.exists():
        try:
            _download(address, path, sha256)
        except (OSError, ValueError, _WrongFileError) as error:
            raise _failure(address, path, _reason(error)) from None
    elif pooch.file_hash(str(path)) != sha256:
        raise InputError(
            f"{path} is not the catalogue's file: its sha256 differs. Move it away to get a fresh copy{advice}."
        )
    return path


@dataclass(frozen=True)
class Archive:
    """A .tar.gz whose bytes may change from one download to the next, while the files in it do not."""

    address: str
    members: str  # a pattern for the whole names of the files to keep; its one matching group is where a file goes
    contents: str  # the `contents_digest` of those files


def _files_in(folder: Path) -> list[str]:
    """Without hidden files, such as those that a file manager leaves."""
    found = []
    for parent, _, names in os.walk(folder, followlinks=True):
        inside = Path(parent).relative_to(folder).as_posix()
        found += [f"{inside}/{name}" for name in names if not name.startswith(".")]
    return sorted(found)


def contents_digest(folder: Path) -> str:
    """A hash of the names and the bytes of all the files under a folder."""
    return digest([[name, hashlib.sha256((folder / name).read_bytes()).hexdigest()] for name in _files_in(folder)], 64)


def _remembered_digest(folder: Path) -> str:
    """The files are read again only when one of them has been touched."""
    states = []
    for name in _files_in(folder):
        state = os.stat(f"{folder}/{name}")
        states.append([name, state.st_size, state.st_mtime_ns, state.st_ctime_ns])
    entry = Entry(str(folder.resolve()), digest(states, 32))
    return remembered(entry, "digest of contents", lambda: contents_digest(folder))


def _unpack(archive: Archive, file: Path, folder: Path) -> None:
    """Only plain files are written, and only under names that the pattern allows, so nothing leaves the folder."""
    size = 0
    try:
        with tarfile.open(file, "r:gz") as members:
            for count, member in enumerate(members, 1):
                size += member.size
                if count > MOST_MEMBERS or size > MOST_BYTES:
                    raise _WrongFileError("holds far more than it should")
                wanted = re.fullmatch(archive.members, member.name)
                if wanted and member.isfile() and (content := members.extractfile(member)):
                    target = folder / wanted[wanted.lastindex or 0]
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
        raise _WrongFileError("is damaged or cut short") from None
    if contents_digest(folder) != archive.contents:
        raise _WrongFileError("does not hold the expected files")


def saved_archive(folder: Path) -> Path:
    """Where a user may put the archive of a folder, which is then unpacked in place of a download."""
    return folder.with_name(f"{folder.name}.tar.gz")


def _install(archive: Archive, folder: Path, draft: Path) -> None:
    by_hand = saved_archive(folder)
    file = by_hand if by_hand.exists() else draft / by_hand.name
    if file != by_hand:
        try:
            _download(archive.address, file, None)
        except (OSError, ValueError, _WrongFileError) as error:
            raise _failure(archive.address, by_hand, _reason(error)) from None
    try:
        _unpack(archive, file, draft / folder.name)
    except _WrongFileError as error:
        if file == by_hand:
            raise InputError(f"{file} {error}. Move it away, or replace it with {archive.address}") from None
        raise _failure(archive.address, by_hand, _reason(error)) from None
    try:
        (draft / folder.name).rename(folder)
    except OSError:
        if not folder.exists():  # otherwise another run was quicker
            raise


def fetch_archive(archive: Archive, folder: Path) -> Path:
    """The checked folder of an archive's files. It appears whole or not at all, and is never replaced."""
    try:
        if not folder.exists():
            check_writable(folder.parent)
            draft = new_draft(folder.parent)
            try:
                _install(archive, folder, draft)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        found = _remembered_digest(folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written or read: {error.strerror}.") from None
    if found != archive.contents:
        raise InputError(
            f"{folder} is not as it was published: files are missing, added or changed. "
            "Move it away to get a fresh copy."
        )
    return folder
