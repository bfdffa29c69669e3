"""Putting a report in its folder in place of the one before."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from mil_bench.common.errors import InputError
from mil_bench.common.files import write_whole

MANIFEST = ".manifest"  # the files that the last report wrote, one a line


def publish(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write the files, and remove those of the earlier report that are not among them. Others are left alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            stale = _earlier(folder) - set(files)
            _list(folder, stale | set(files))  # first, so that an interrupted report is cleared by the next
            for name in stale:
                (folder / name).unlink(missing_ok=True)
            for name, content in files.items():
                data = content if isinstance(content, bytes) else content.encode(errors="replace")
                if not ((folder / name).is_file() and (folder / name).read_bytes() == data):
                    write_whole(folder / name, data, durable=False)
            _list(folder, files)
            for emptied in {(folder / name).parent for name in stale}:
                with suppress(OSError):
                    emptied.rmdir()
    except OSError as error:
        raise InputError(f"Cannot write the report to {folder}: {error.strerror}. Try another --reports.") from None


def list_pages(folder: Path) -> None:
    """Tell every protocol's page of the others, which an earlier or a later run may write."""
    names = sorted(path.parent.name for path in folder.glob(f"*/{MANIFEST}"))
    write_whole(folder / "pages.js", f"const pages = {json.dumps(names)};\n".encode(), durable=False)


def _earlier(folder: Path) -> set[str]:
    manifest = folder / MANIFEST
    names = manifest.read_text(errors="replace").splitlines() if manifest.exists() else []
    inside = folder.resolve()
    return {name for name in names if (folder / name).is_file() and (folder / name).resolve().is_relative_to(inside)}


def _list(folder: Path, names: Iterable[str]) -> None:
    write_whole(folder / MANIFEST, "".join(f"{name}\n" for name in sorted(names)).encode(), durable=False)
