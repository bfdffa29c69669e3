"""Writing files so that a crash or a full disk leaves the old content or the new, never a part.

Files that belong together are written to a draft: a hidden folder, laid out like the one that they are meant for.
One rename turns the draft into that folder's INCOMING, and from then on its files count. They are then moved to their
places. If that is cut short, readers find the rest with `newest`, and the next writer moves it.
"""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mil_bench.common.errors import InputError

INCOMING = ".mil-bench-incoming"
_PARTIAL = ".partial"
_TRIES = 100  # to publish a draft while other runs publish theirs


def new_draft(folder: Path) -> Path:
    """An unused name in the folder, for a file or a folder that readers must not see yet."""
    return folder / f".{uuid.uuid4().hex}{_PARTIAL}"


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """A file that can be made again need not be `durable`, which is to outlast a loss of power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = new_draft(path.parent)
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # a link to another disk, as for large models
            raise
        write_whole(target, source.read_bytes())
        source.unlink()


def move_incoming(folder: Path) -> None:
    """Move published files to their places. Several runs may do so at once."""
    for parent, _, names in os.walk(folder / INCOMING, topdown=False):
        for name in names:
            source = Path(parent, name)
            with suppress(FileNotFoundError):
                _move(source, folder / source.relative_to(folder / INCOMING))
        with suppress(OSError):
            os.rmdir(parent)


def publish(draft: Path) -> None:
    """Let all the files of a draft replace those of the folder that it is in, in one step."""
    for tries_left in reversed(range(_TRIES)):
        move_incoming(draft.parent)
        try:
            draft.rename(draft.parent / INCOMING)
            break
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) or not tries_left:
                raise
    move_incoming(draft.parent)


@contextmanager
def written_together(folder: Path) -> Iterator[Path]:
    """A draft to write to in place of the folder. It is published unless the block fails."""
    draft = new_draft(folder)
    try:
        draft.mkdir(parents=True)
        yield draft
        publish(draft)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def newest(path: Path) -> Path:
    """Where to read a file: at its place, unless a published version has yet to be moved there."""
    whole = Path(os.path.abspath(path))
    for folder in whole.parents:
        if os.path.isdir(folder / INCOMING) and (waiting := folder / INCOMING / whole.relative_to(folder)).is_file():
            return waiting
    return path


def files_under(folder: Path, pattern: str) -> list[Path]:
    """The files at any depth whose paths end as the glob pattern does, sorted, without those in drafts."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not (name.startswith(".") and name.endswith(_PARTIAL))]
        found += [path for name in names if (path := Path(parent, name)).match(pattern)]
    return sorted(found)


def check_writable(folder: Path) -> None:
    """Make the folder, so that a place that cannot take the output is found before the work and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
