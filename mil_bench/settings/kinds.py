"""What a setting can take. A kind checks a value alike whether it comes from a flag, a config file or a program."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from mil_bench.common.errors import InputError, unknown
from mil_bench.common.values import number, plain, whole_number


@dataclass(frozen=True)
class Kind:
    read: Callable[[str, Any], Any]  # from the flag's name and a value, to the value in its usual form
    metavar: str | None = None
    from_text: Callable[[str], Any] = str
    action: Literal["store", "store_true", "append", "extend"] = "store"  # as argparse has them
    # Whether its values are paths, which in a config count from the config's folder. Some may also be built-in names.
    path: Literal["no", "yes", "or_name"] = "no"


def whole(least: int, most: float = math.inf) -> Kind:
    def read(flag: str, value: Any) -> int:
        count = whole_number(flag, value)
        if count < least:
            raise InputError(f"{flag} must be at least {least}, not {count}.")
        if count > most:
            raise InputError(f"{flag} takes a number from {least} to {most}, not {count}.")
        return count

    return Kind(read, "N", int)


def amount(holds: Callable[[float], bool], wanted: str, metavar: str = "X") -> Kind:
    def read(flag: str, value: Any) -> float:
        size = number(flag, value)
        if not (math.isfinite(size) and holds(size)):
            raise InputError(f"{flag} takes a finite number {wanted}, not {size}.")
        return size

    return Kind(read, metavar, float)


def one_of(choices: Collection[str]) -> Kind:
    def read(flag: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise unknown(flag, str(value), choices, f"It takes {' or '.join(choices)}.")
        return value.lower()

    return Kind(read, "|".join(choices))


def _switch(flag: str, value: Any) -> bool:
    if plain(value) not in (True, False):
        raise InputError(f"{flag} takes true or false, not {value!r}.")
    return bool(value)


def _text(flag: str, value: Any) -> str:
    """A list is joined by commas."""
    value = plain(value)
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _path(flag: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{flag} takes a path, not {value!r}.")
    return os.fspath(value)


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    if isinstance(value, str | os.PathLike) or not isinstance(value, Iterable):
        return [value]
    return list(plain(value))


def split_commas(items: Iterable[Any]) -> list[Any]:
    """`a,b` as `a b`, except in a model's options and in a file's name."""
    parts: list[Any] = []
    for item in items:
        is_list = isinstance(item, str) and ":" not in item and not os.path.exists(item)
        parts += filter(None, item.split(",")) if is_list else [item]
    return parts


def _seed(flag: str, value: Any) -> int:
    """NumPy's generators give a seed too, as in scikit-learn. Each repeat adds one to it."""
    drawn = int(value.random() * 2**31) if hasattr(value, "random") else value
    return int(whole(0, 2**32 - 1001).read(flag, drawn))


def _train_size(flag: str, value: Any) -> int | float:
    size = plain(value)
    if isinstance(size, str):
        with suppress(ValueError):
            size = int(size) if size.strip().isdecimal() else float(size)
    if (type(size) is int and size >= 1) or (type(size) is float and 0 < size <= 1):
        return size
    raise InputError(f"{flag} takes bags a class, such as 8, or a share up to 1.0, such as 0.5, not {value!r}.")


def _train_sizes(flag: str, value: Any) -> list[int | float]:
    """1 is one bag a class, and 1.0 is all."""
    parts = re.split("[/,]", value) if isinstance(value, str) else listed(value)
    sizes = [_train_size(flag, part) for part in parts]
    return list({repr(size): size for size in sizes}.values())


def _encoders(flag: str, value: Any) -> str | dict[str, str]:
    """One folder, or a folder for each encoder by its name: a dict, or a list of texts of the form NAME=DIR."""
    if isinstance(value, Mapping):
        pairs = [(str(name), _path(flag, folder)) for name, folder in value.items()]
    elif isinstance(value, list | tuple):
        texts = [_path(flag, each) for each in value]
        if len(texts) == 1 and ("=" not in texts[0] or os.path.exists(texts[0])):
            return texts[0]
        pairs = [(text.partition("=")[0], text.partition("=")[2]) for text in texts]
    else:
        return _path(flag, value)
    if not pairs or not all(re.fullmatch(r"\w[\w.+-]*", name) and folder for name, folder in pairs):
        raise InputError(f"{flag} takes one folder, or a name for each of several, as in uni=DIR conch=DIR.")
    if len({name.casefold() for name, _ in pairs}) < len(pairs):
        raise InputError(f"{flag} gives two folders the same name.")
    return dict(pairs)


SWITCH = Kind(_switch, action="store_true")
TEXT = Kind(_text, "NAME")
NAMES = Kind(lambda _, value: split_commas(listed(value)), "NAME", action="extend")
FILE = Kind(_path, "FILE", path="yes")
FOLDER = replace(FILE, metavar="DIR")
FILES = Kind(lambda flag, value: [_path(flag, each) for each in listed(value)], "FILE", action="extend", path="yes")
ENCODERS = Kind(_encoders, "[NAME=]DIR", action="extend", path="yes")
TRAIN_SIZES = Kind(_train_sizes, "8/32/0.5/1.0")
SEED = Kind(_seed, "N", int)
