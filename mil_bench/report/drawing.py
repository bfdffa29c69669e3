"""A report's figures as files. One whose data and code are unchanged is taken from the report before."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import joblib
import matplotlib

from mil_bench.report.document import Picture

DRAWN = ".drawn"  # for each figure, a hash of what it shows and of its files


def _seal(source: str, images: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join([source.encode(), *images])).hexdigest()


def figure_files(pictures: Sequence[Picture], folder: Path) -> dict[str, str | bytes]:
    code = [path.read_bytes() for path in sorted(Path(__file__).with_name("figures").glob("*.py"))]
    earlier, seals = {}, {}
    files: dict[str, str | bytes] = {}
    with suppress(OSError, ValueError, TypeError):
        earlier = dict(json.loads((folder / DRAWN).read_bytes()))
    for picture in pictures:
        names = [f"figures/{picture.name}.{suffix}" for suffix in ("png", "pdf")]
        source = joblib.hash((picture.draw, code, matplotlib.__version__))
        images: Sequence[bytes] = []
        with suppress(OSError):
            images = [(folder / name).read_bytes() for name in names]
        if _seal(source, images) != earlier.get(picture.name):
            images = picture.draw()
        seals[picture.name] = _seal(source, images)
        files.update(zip(names, images, strict=True))
    return {**files, DRAWN: json.dumps(seals)}
