"""Keeping users' text as text in names, paths and CSV cells."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def digest(value: Any, length: int = 16) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def plain_name(name: str) -> str:
    """A model's name without the case, hyphens and underscores that look-ups ignore."""
    return name.strip().lower().replace("-", "").replace("_", "")


def spec_text(name: str, options: Mapping[str, Any]) -> str:
    """A model with its options, as the command line takes it."""
    values = {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in options.items()}
    listed = ",".join(f"{key}={value}" for key, value in sorted(values.items()))
    return f"{name}:{listed}" if listed else name


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """`a=[1,2],b=3` at its commas is two parts."""
    parts, depth = [""], 0
    for char in text:
        depth += (char in "[({") - (char in "])}")
        if char == separator and depth <= 0:
            parts.append("")
        else:
            parts[-1] += char
    return parts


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
