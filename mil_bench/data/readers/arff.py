"""Weka's ARFF files as instance tables. A relational attribute is unrolled to one row for each instance."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.delimited import text_lines
from mil_bench.data.readers.table import CellStore, Table
from mil_bench.errors import InputError

# A quoted value, a bare one, a comment, or else a quotation mark without its partner.
_TOKEN = re.compile(r"""'([^'\\]*(?:\\.[^'\\]*)*)'|"([^"\\]*(?:\\.[^"\\]*)*)"|([^\s,'"%]+)|(%.*)|(['"])""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def _values(where: str, text: str) -> list[str]:
    values = []
    for single, double, bare, comment, stray in _TOKEN.findall(text):
        if stray:
            raise InputError(f"{where}: a quotation mark is not closed. A bag stands on one line, with \\n inside it.")
        if not comment:
            values.append(bare or re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), single or double))
    return values


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> tuple[list[str], list[str], int | None]:
    """The outer attributes, those inside the relational one, and its position. Reads up to `@data`."""
    outer: list[str] = []
    inner: list[str] = []
    relational, inside = None, False
    for line, text in lines:
        where = f"{path}, line {line}"
        keyword, *rest = _values(where, text.replace("{", " {")) or ["@relation"]
        match keyword.lower(), rest:
            case "@attribute", [name, kind, *_] if kind.lower() == "relational":
                if relational is not None:
                    raise InputError(f"{where}: {name!r} is a second relational attribute. Only one can hold the bags.")
                relational, inside = len(outer), True
            case "@attribute", [name, _, *_]:
                (inner if inside else outer).append(name)
            case "@end", _:
                inside = False
            case "@data", _ if not inside:
                return outer, inner, relational
            case "@relation", _:
                pass
            case _:
                expected = "@attribute or @end" if inside else "@relation, @attribute or @data"
                raise InputError(f"{where}: expected {expected}, and found {text.strip()[:60]!r}.")
    raise InputError(f"{path} has no @data section.")


def _row(where: str, text: str, width: int) -> list[str]:
    if text.lstrip().startswith("{"):
        raise InputError(f"{where}: sparse ARFF is not supported. Convert it with Weka's SparseToNonSparse filter.")
    values = _values(where, text)
    if values and len(values) != width:
        raise InputError(f"{where} has {len(values)} values, but the header declares {width}.")
    return values


def read_arff(path: Path, options: ReadOptions) -> Table:
    """By Weka's convention the first attribute names the bag and the last one is the class."""
    lines = enumerate(text_lines(path, options), start=1)
    outer, inner, relational = _header(path, lines)
    if relational == 0 or not outer:
        raise InputError(f"{path}: the first attribute must be the bag's id.")
    store, seen = CellStore(), dict[str, int]()
    for line, text in lines:
        where = f"{path}, line {line}"
        values = _row(where, text, len(outer) + (relational is not None))
        if not values:
            continue
        if relational is None:
            store.add(line, values)
            continue
        bag, where = values.pop(relational), f"{where}: bag {values[0]!r}"
        if seen.setdefault(values[0], line) != line:
            raise InputError(f"{where} is already on line {seen[values[0]]}.")
        if bag.strip() in ("", "?"):
            raise InputError(f"{where} is empty.")
        for number, instance in enumerate(bag.splitlines(), start=1):
            if features := _row(f"{where}, instance {number}", instance, len(inner)):
                store.add(line, values + features)
    positions = {"bag": 0}
    if relational is not None and relational < len(outer):
        positions["label"] = len(outer) - 1
    names = outer + inner
    return Table(path, names, store.columns(len(names)), np.array(store.lines), decimal=".", positions=positions)
