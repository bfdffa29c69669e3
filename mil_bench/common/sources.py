"""Which code is the user's own, and where in it an error lies."""

import re
import sysconfig
import traceback
from functools import cache
from pathlib import Path

_FOLDERS = re.compile(r"(?<![\w.])/(?:[^/\s'\"]+/)+")


@cache
def is_library(file: str) -> bool:
    """Whether a file or folder belongs to Python, to an installed package or to the harness."""
    path = Path(file)
    inside = any(path.is_relative_to(folder) for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[1]))
    return inside or file.startswith("<") or bool({"site-packages", "dist-packages"} & set(path.parts))


def explain(error: BaseException) -> str:
    """An exception in one line, with the deepest line of code that is no library's. Paths lose their folders."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({Path(error.filename or '?').name}, line {error.lineno})"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    detail = str(error)
    if isinstance(error, OSError) and isinstance(error.filename, str):
        detail = f"{error.strerror}: {Path(error.filename).name}"
    detail = _FOLDERS.sub("", " ".join(detail.split()))[:400]
    return f"{type(error).__name__}: {detail}".removesuffix(": ") + place
