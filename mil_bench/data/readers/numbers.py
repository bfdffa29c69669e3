"""From a table's cells to numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import as_float32, fault, listing
from mil_bench.data.readers.labels import MISSING
from mil_bench.data.readers.table import Table
from mil_bench.settings.reading import ReadOptions

_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}
_THOUSANDS = {".": r"[,'’\pZ]", ",": r"[.'’\pZ]"}
_NUMBER = {
    mark: rf"^[+−-]?((\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for mark, thousands in _THOUSANDS.items()
}
_ASK = "Say which is the decimal mark, with --decimal point or --decimal comma."


def _is_numeric(column: pa.Array) -> bool:
    return any(test(column.type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean))


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def holds_words(table: Table, column: int) -> bool:
    """Whether a column is plainly no numeric feature: it has words, and no digit or truth value anywhere."""
    if _is_numeric(table.columns[column]) or _matches(table.strings(column)[:1], r"\d")[0]:
        return False
    texts = {text.casefold() for text in table.coded(column)[0]} - MISSING
    return bool(texts) and not any(re.search(r"\d|^(true|false|[+-]?inf(inity)?)$|^#", text) for text in texts)


def _cell(table: Table, row: int, column: int) -> str:
    return f"{table.where(row, column)}: {table.strings(column)[row].as_py()[:40]!r}"


def _decimal_mark(table: Table, columns: Sequence[int]) -> str:
    """The mark that the cells prove. One such as 1,234 proves nothing, and is refused if the others leave it open."""
    proof: dict[str, str] = {}
    doubt: dict[str, str] = {}
    for column in columns:
        cells = table.strings(column)
        for mark, other in (".,", ",."):
            if mark in proof:
                continue
            rows = np.flatnonzero(pc.match_substring(cells, mark).to_numpy(zero_copy_only=False))
            if not len(rows):
                continue
            marked = cells.take(rows)
            fits, fits_other = _matches(marked, _NUMBER[mark]), _matches(marked, _NUMBER[other])
            for found, chosen in ((proof, fits & ~fits_other), (doubt, fits & fits_other)):
                if chosen.any() and mark not in found:
                    found[mark] = _cell(table, int(rows[chosen.argmax()]), column)
    if len(proof) == 2:
        raise InputError(f"{proof[',']} has a decimal comma, but {proof['.']} has a decimal point. Use one of them.")
    settled = next(iter(proof), "." if table.separator == "," else None)
    if unsettled := [cell for mark, cell in doubt.items() if mark != settled]:
        raise InputError(f"{unsettled[0]} could hold a decimal mark or a thousands separator. {_ASK}")
    return settled or "."


def _parse(table: Table, column: int, mark: str, advice: str) -> np.ndarray:
    cells = table.strings(column)
    if mark == ".":
        try:
            return cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass  # the longer way reads more spellings, and finds the cell at fault
    truth = pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"], cells.type))
    cells = pc.coalesce(truth.cast(cells.type), cells)
    valid = _matches(cells, _NUMBER[mark])
    if not valid.all():
        row = int(valid.argmin())
        text = cells[row].as_py()
        if text.casefold() in MISSING:
            problem = "is a missing value. Fill it in or remove the row."
        elif _matches(cells[row : row + 1], "|".join(_NUMBER.values()))[0]:
            problem = f"is not a number with the decimal mark {mark!r}."
        else:
            problem = "is not a finite number."
        hint = "" if valid.any() else advice
        raise InputError(f"{_cell(table, row, column)} {problem}{table.tally(np.flatnonzero(~valid))}{hint}")
    cells = pc.replace_substring_regex(cells, _THOUSANDS[mark], "")
    return pc.replace_substring(pc.replace_substring(cells, "−", "-"), ",", ".").cast(pa.float64()).to_numpy()


def _finite(table: Table, column: int, mark: str, advice: str) -> np.ndarray:
    if _is_numeric(table.columns[column]):
        values = table.cells(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        values = _parse(table, column, mark, advice)
    if len(rows := np.flatnonzero(~np.isfinite(as_float32(str(table.path), values)))):
        raise InputError(f"{table.where(rows[0], column)}: {fault(values[rows[0]])}.{table.tally(rows)}")
    return values


def _values(table: Table, columns: Sequence[int], options: ReadOptions, advice: str) -> Iterator[np.ndarray]:
    """Each column in float64. `advice` is for one that holds no number at all."""
    given = _MARKS.get((options.decimal or "").lower())
    if options.decimal is not None and given is None:
        raise InputError(f"--decimal takes point or comma, not {options.decimal!r}.")
    texts = [column for column in columns if not _is_numeric(table.columns[column])]
    mark = table.decimal or given or _decimal_mark(table, texts)
    faults = {}
    for column in columns:
        try:
            yield _finite(table, column, mark, advice)
        except InputError as error:
            faults[table.names[column]] = str(error)
    if faults:
        others = f" In all, {len(faults):,} columns have faults: {listing(faults)}." if len(faults) > 1 else ""
        raise InputError(next(iter(faults.values())) + others)


def read_column(table: Table, column: int, options: ReadOptions) -> np.ndarray:
    return next(_values(table, [column], options, " Name a numeric column with --label-column or --time-column."))


def read_numbers(table: Table, columns: Sequence[int], options: ReadOptions) -> np.ndarray:
    """Some columns as a matrix of values that are finite in float32, but not yet rounded to it."""
    stored = {table.columns[column].type for column in columns}
    matrix = np.empty((len(table), len(columns)), np.float32 if stored == {pa.float32()} else np.float64, order="F")
    advice = " If the column is no feature, leave it out with --ignore-columns."
    for position, values in enumerate(_values(table, columns, options, advice)):
        matrix[:, position] = values
    return matrix
