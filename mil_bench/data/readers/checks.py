"""The limits of size, and the checks that bags of every format go through."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError

LIMITS = {
    "bags": 1_000_000,
    "classes": 1_000,
    "features": 100_000,
    "instances in a bag": 2_000_000,
    "values in a bag": 2_000_000_000,
    "values in a table": 1_000_000_000,
    "bytes in a dataset file": 4 * 2**30,
    "bytes in a feature file": 16 * 2**30,
}


def check_limit(where: object, count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{where}: {count:,} {what} is past the limit of {LIMITS[what]:,}.")


def listing(names: Any, most: int = 5) -> str:
    """The first few names, for a message."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)[:100]) for name in names[:most]) + rest


def refuse_files(faults: dict[Path, str], headline: str, in_full: int = 10) -> None:
    """One refusal for all bad files, if there are any: the faults of the first few, and the names of the others."""
    if not faults:
        return
    lines = list(faults.values())[:in_full]
    if others := list(faults)[in_full:]:
        lines.append(f"The others are {listing((path.name for path in others), 100)}.")
    raise InputError(lines[0] if len(lines) == 1 else "\n  ".join([f"{headline}:", *lines]))


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a library's failure to parse a file. On damaged files they raise errors of almost any type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path} cannot be read as {kind}: {reason}") from None


def check_shape(where: str, shape: tuple[int, ...]) -> None:
    if 0 in shape:
        raise InputError(f"{where} is empty: its shape is {shape}. Every bag needs an instance and a feature.")
    if len(shape) != 2:
        raise InputError(f"{where} has the shape {shape}. A bag is a matrix with one row for each instance.")
    check_limit(where, shape[0], "instances in a bag")
    check_limit(where, shape[1], "features")
    check_limit(where, shape[0] * shape[1], "values in a bag")


def as_float32(where: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{where} holds values of type {values.dtype}, not real numbers.")
    with np.errstate(over="ignore"):  # what overflows becomes infinite, which the callers refuse
        return np.ascontiguousarray(values, dtype=np.float32)


def fault(value: float) -> str:
    """Why a value is not finite in float32."""
    if np.isfinite(value):
        return f"{value:g} is too large for float32"
    return "the value is NaN" if np.isnan(value) else "the value is infinite"


def checked_bag(where: str, values: np.ndarray, width: int | None) -> np.ndarray:
    """The bag in float32. `width` is that of the bags before it, if there were any."""
    check_shape(where, values.shape)
    if width is not None and values.shape[1] != width:
        raise InputError(f"{where} has {values.shape[1]} features, but the bags before it have {width}.")
    bag = as_float32(where, values)
    finite = np.isfinite(bag)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise InputError(f"{where}, instance {row + 1}, feature {column + 1}: {fault(values[row, column].item())}.")
    return bag
