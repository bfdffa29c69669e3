"""CSV and its kin, as people and spreadsheets save them: finds the separator and the header."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import check_limit, reading
from mil_bench.data.readers.labels import label_value
from mil_bench.data.readers.packed import open_bytes
from mil_bench.data.readers.table import CellStore, Table, name_key
from mil_bench.settings.reading import ReadOptions

SEPARATORS = "\t;|,"  # the comma is last, as it also occurs in the numbers of the others
_COMMENTS = ("%", "#")
HEAD = 60  # the lines in which to look for the header
_NUMERIC = re.compile(r"[+−-]?[.,]?\d[\d.,\s']*(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)

Row = tuple[int, list[str]]


def text_lines(path: Path, options: ReadOptions) -> Iterator[str]:
    """UTF-16 is known by its mark. Other text is UTF-8, unless --encoding says otherwise."""
    advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16-le."
    with reading(path, "a table"), open_bytes(path) as file:
        marked = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        file.seek(0)
        encoding = options.encoding or ("UTF-16" if marked else "UTF-8")
        try:
            for line in io.TextIOWrapper(file, encoding):
                if "\0" in line:
                    raise UnicodeError
                yield line.removeprefix("\ufeff")  # joined files have a mark at each joint
        except UnicodeError:
            raise InputError(f"{path} is not {encoding} text. {advice}") from None
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a known text encoding. Try cp1252 or utf-16.") from None


def _rows(path: Path, lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    """The rows that hold something, each with the line that it starts on."""
    after_quote = re.compile(rf'" +(?=[{separator}]|$)')
    reader = csv.reader(
        (after_quote.sub('"', line) for line in lines), delimiter=separator, skipinitialspace=True, strict=strict
    )
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {start}: {error}. Is a quotation mark unclosed or astray?") from None


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Later rows win a tie, as titles come first."""
    return Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0] if rows else (0, 0)


def _named_header(rows: list[Row], known: Collection[str]) -> Row | None:
    """The first of the rows with the most known column names, and of those the fullest."""
    scores = [(len({name_key(cell) for cell in cells} & set(known)), len(_filled(cells))) for _, cells in rows]
    return rows[scores.index(max(scores))] if scores and max(scores)[0] else None


def _separator(path: Path, head: list[str], known: Collection[str]) -> str:
    def fit(separator: str) -> tuple[int, bool, int]:
        rows = list(_rows(path, head, separator, strict=False))
        header = _named_header(rows, known)
        if header is None:
            width, count = _usual_width(rows)
            return 0, width > 1, count
        line, names = header
        below = [len(cells) for number, cells in rows if number > line]
        return sum(name_key(name) in known for name in names), len(names) > 1, below.count(len(names))

    return max(SEPARATORS, key=fit)


def _is_data(cells: list[str]) -> bool:
    """Whether a row reads as label, bag id, numbers."""
    values = _filled(cells[2:])
    return 2 * sum(bool(_NUMERIC.fullmatch(value)) for value in values) > len(values)


def _counts_columns(where: str, cells: list[str], expected: bool) -> bool:
    """Whether a row is the 0, 1, 2, … that pandas writes for columns without names."""
    filled = _filled(cells)
    if filled != [str(number) for number in range(len(filled))]:
        return False
    if cells[0] and len(filled) < 8 and not expected:
        raise InputError(f"{where} could be data or the numbers of the columns. Give the table a header of names.")
    return True


def _first_row(path: Path, rows: list[Row], known: Collection[str]) -> tuple[Row, bool]:
    """The row at which the table starts, and whether it holds names."""
    if not rows:
        raise InputError(f"{path} is empty.")
    header = _named_header(rows, known)
    if header is None:
        wide = min(3, _usual_width(rows)[0])
        for line, cells in rows:
            numeric_label = len(_filled(cells)) > 1 and _NUMERIC.fullmatch(cells[0].strip())
            if numeric_label or _is_data(cells):
                return (line, cells), False
            if len(_filled(cells)) >= wide:
                return (line, cells), True
        return rows[0], True
    for line, cells in rows[: rows.index(header)]:
        if len(_filled(cells)) >= len(_filled(header[1])) and _is_data(cells):
            raise InputError(f"{path}, line {line} looks like data, but stands above the header on line {header[0]}.")
    return header, True


def _is_spaced(head: list[str]) -> bool:
    """Whether most lines have several words and none of the separators, as MATLAB and NumPy write them."""
    lines = [line.strip() for line in head if line.strip() and not line.startswith(_COMMENTS)]
    return 2 * sum(" " in line and not set(line) & set(SEPARATORS) for line in lines) > len(lines) > 0


def _without_comments(head: list[str], known: Collection[str]) -> list[str]:
    """With the # lines above the header blank, as cBioPortal's look like rows. NumPy marks the header itself so."""
    is_comment = [line.lstrip('" ').startswith("#") for line in head]
    if not any(is_comment):
        return head
    names = [len(set(map(name_key, re.split(f"[{SEPARATORS}]", line))) & set(known)) for line in head]
    header = max(range(len(head)), key=lambda at: (names[at], not is_comment[at]))
    return ["\n" if is_comment[at] and at < header and names[header] else line for at, line in enumerate(head)]


def _is_c45(path: Path, rows: list[Row]) -> bool:
    """Whether the rows are bag, instance name, features and label, as in UCI's Musk files."""
    cells = [[cell.strip() for cell in row] for _, row in rows]
    if min(map(len, cells)) < 4 or len({row[1] for row in cells}) < len(cells):
        return False
    named = path.suffix.lower() == ".data" and not any(_NUMERIC.fullmatch(cell) for row in cells for cell in row[:2])
    return all(row[-1].endswith(".") for row in cells) or (
        named and all(label_value(r[-1]) in (0, 1, -1) for r in cells)
    )


def read_delimited(path: Path, options: ReadOptions, known: Collection[str], header: bool | None = None) -> Table:
    return parse_lines(path, text_lines(path, options), known, header)


def parse_lines(
    path: Path, lines: Iterator[str], known: Collection[str], header: bool | None = None, separator: str | None = None
) -> Table:
    """`known` holds the keys of the column names by which to recognise the header.

    `header=False` says that the first row is data, and True that a first row of 0, 1, 2 is not.
    """
    head = _without_comments(list(islice(lines, HEAD)), known)
    if not separator and _is_spaced(head):
        lines = ("" if line.startswith(_COMMENTS) else line.strip() for line in chain(head, lines))
        head, separator = list(islice(lines, HEAD)), " "
    separator = separator or _separator(path, head, known)
    top = list(_rows(path, head, separator, strict=False))
    (start, first), has_names = _first_row(path, top, known)
    first, has_names = [cell.strip() for cell in first], has_names and header is not False
    while not first[-1] and not any(_filled(cells[len(first) - 1 : len(first)]) for n, cells in top if n > start):
        first.pop()
    width = len(first)
    check_limit(path, width, "features")

    store = CellStore(width)
    is_header = has_names or (header is not False and _counts_columns(f"{path}, line {start}", first, bool(header)))
    body = chain(["\n"] * (start - 1), head[start - 1 :], lines)
    rows = _rows(path, body, separator, strict=True)

    def is_ragged(cells: list[str]) -> bool:
        return len(cells) < width or bool(_filled(cells[width:]))

    for line, cells in rows:
        if is_header and cells[0].strip() == first[0] and [cell.strip() for cell in cells[:width]] == first:
            continue  # the header, which joined files repeat
        if is_ragged(cells):
            later = [number for number, others in rows if is_ragged(others)]
            count = f" In all, {len(later) + 1:,} lines differ; the next is line {later[0]}." if later else ""
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but line {start} has {width}. The line starts "
                f"{separator.join(cells)[:60]!r}. Every row needs the same columns, separated by {separator!r}.{count}"
            )
        store.add(line, cells[:width])

    notes = [f"skipped the text above line {start}"] if start > top[0][0] else []
    positions, c45 = {}, not is_header and _is_c45(path, [row for row in top if row[0] >= start])
    if c45:
        positions = {"bag": 0, "label": width - 1}
        notes.append("no column names: a row is bag id, instance name, features, label")
    elif not has_names:
        offset = int(is_header and not first[0])  # past an index column
        positions = {"label": offset, "bag": offset + 1}
        notes.append("no column names: unless flags say otherwise, a row is label, bag id, features")
    names = [name if has_names and name else f"column {column + 1}" for column, name in enumerate(first)]
    if c45:
        names[1] = "instance name"
    if is_header and not first[0]:
        names[0] = "Unnamed: 0"  # an index, under the name that pandas gives it
    columns = store.columns()
    return Table(
        path, names, columns, np.array(store.lines), separator=separator, positions=positions, notes=tuple(notes)
    )
