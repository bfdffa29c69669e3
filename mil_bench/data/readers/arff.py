"""Weka's ARFF and KEEL's .dat files as instance tables. A relational attribute is unrolled to its rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.delimited import text_lines
from mil_bench.data.readers.table import CellStore, Table
from mil_bench.settings.reading import ReadOptions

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


@dataclass
class Header:
    outer: list[str] = field(default_factory=list)
    inner: list[str] = field(default_factory=list)  # the attributes inside the relational one
    relational: int | None = None  # its position
    nominal: set[str] = field(default_factory=set)
    outputs: list[str] = field(default_factory=list)  # as KEEL lists them


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> Header:
    """Reads up to `@data`."""
    header, inside = Header(), False
    for line, text in lines:
        where = f"{path}, line {line}"
        keyword, *rest = _values(where, text.replace("{", " {")) or ["@relation"]
        match keyword.lower(), rest:
            case "@attribute", [name, kind, *_] if kind.lower() == "relational":
                if header.relational is not None:
                    raise InputError(f"{where}: {name!r} is a second relational attribute. Only one can hold the bags.")
                header.relational, inside = len(header.outer), True
            case "@attribute", [name, kind, *_]:
                (header.inner if inside else header.outer).append(name)
                header.nominal |= {name} if kind.startswith("{") else set()
            case "@end", _:
                inside = False
            case "@data", _ if not inside:
                return header
            case "@outputs" | "@output", _:
                header.outputs += rest
            case "@relation" | "@inputs" | "@input", _:
                pass
            case _:
                expected = "@attribute or @end" if inside else "@relation, @attribute or @data"
                raise InputError(f"{where}: expected {expected}, and found {text.strip()[:60]!r}.")
    raise InputError(f"{path} has no @data section.")


def _row(where: str, text: str, width: int) -> list[str]:
    if text.lstrip().startswith("{"):
        raise InputError(f"{where}: sparse ARFF is not supported. Convert it with Weka's SparseToNonSparse filter.")
    values = _values(where, text)
    if len(values) > width and re.search(r"\{[\s\d.eE+-]+\}\s*$", text):
        raise InputError(f"{where} ends in a weight, and instance weights are not supported. Remove the weights.")
    if values and len(values) != width:
        raise InputError(f"{where} has {len(values)} values, but the header declares {width}.")
    return values


def read_arff(path: Path, options: ReadOptions) -> Table:
    """By Weka's convention the first attribute names the bag and the last one is the class."""
    lines = enumerate(text_lines(path, options), start=1)
    header = _header(path, lines)
    outer, inner, relational = header.outer, header.inner, header.relational
    if relational == 0 or not outer:
        raise InputError(f"{path}: the first attribute must be the bag's id.")
    store, seen = CellStore(len(outer + inner)), dict[str, int]()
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
    names = outer + inner
    listed = [column for column, name in enumerate(outer) if name in header.outputs]
    # After the bag stand its labels, or else some numbers that describe it and then one label.
    after = range(len(outer) if relational is None else relational, len(outer))
    outputs = listed or [column for column in after if outer[column] in header.nominal or column == after[-1]]
    return Table(
        path,
        names,
        store.columns(),
        np.array(store.lines),
        decimal=".",
        positions={"bag": 0, **({"label": outputs[0]} if len(outputs) == 1 else {})},
        outputs=tuple(outputs),
        nominal=tuple(column for column, name in enumerate(names) if name in header.nominal),
    )
