"""Keeping users' text as text in names, paths and CSV cells."""

import hashlib
import json
import re
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def digest(value: Any, length: int = 16) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def plain_name(name: str) -> str:
    """A model's name without the case, hyphens and underscores that look-ups ignore."""
    return name.strip().lower().replace("-", "").replace("_", "")


def slug(name: str) -> str:
    """One safe path component. A name that had to change gets a hash, so that different names stay apart."""
    safe = re.sub(r"[^A-Za-z0-9._-]+", "_", name).strip("._-")[:80]
    return safe if safe and safe == name else f"{safe or 'x'}-{digest(name, 6)}"


def to_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Undo `to_cell`."""
    return cell[1:] if cell.startswith("'") and to_cell(cell[1:]) == cell else cell
