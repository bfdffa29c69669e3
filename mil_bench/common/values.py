"""Arguments from a program, which may be NumPy's, as the plain values that a record can hold."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from mil_bench.common.errors import InputError


def plain(value: Any) -> Any:
    """NumPy's numbers as Python's, and any array, tuple or range as a list."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(each) for each in value]
    return value.tolist() if type(value).__module__ == "numpy" and hasattr(value, "tolist") else value


def whole_number(name: str, value: Any) -> int:
    if not (isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())):
        raise InputError(f"{name} takes one whole number, not {value!r}.")
    return int(value)


def number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise InputError(f"{name} takes one number, not {value!r}.")
    return plain(value)
