"""Writing a file so that a crash or a full disk leaves the old content or the new, never a part."""

import os
import tempfile
import uuid
from pathlib import Path

from mil_bench.errors import InputError


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """A file that can be made again need not be `durable`, which is to outlast a loss of power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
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


def check_writable(folder: Path) -> None:
    """Make the folder, so that a place that cannot take the output is found before the work and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
