"""A file of splits, in any layout, as rows that each put one name on one side of one fold."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import check_limit, listing, reading
from mil_bench.data.readers.columns import FILE_NAMES, ROLE_NAMES, SLIDE_PATH_NAMES
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.labels import is_missing, label_value
from mil_bench.data.readers.sides import (
    FOLD_NAMES,
    SIDES,
    WIDE_KEYS,
    lists_patients,
    side_columns,
    side_lists,
    side_of,
    stacked,
)
from mil_bench.data.readers.table import Table, name_key, name_keys
from mil_bench.settings.reading import ReadOptions

TESTED = "tested"  # the side of a test bag in a fold that lists no others, and trains on all the rest
LIST_ENDINGS = (".json", ".npz")
_REPEAT_NAMES = name_keys("repeat repeats repeat_id repetition rep")
_PATIENT_NAMES = frozenset().union(*ROLE_NAMES["group"])


class Name(NamedTuple):
    """An id, as a split writes it."""

    text: str
    is_patient: bool = False  # by the name of its column or list
    patient: str = ""  # from a column beside it


class SplitRow(NamedTuple):
    repeat: int
    fold: tuple[int, ...]  # folds run in the order of these numbers
    side: str  # train, val, test, TESTED, or empty for unused
    name: Name
    file: Path
    place: str  # in the file, such as "line 5"


def numbers_in(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,30}", name)))


def _id_names(options: ReadOptions) -> list[frozenset[str]]:
    """The names that the column of ids may have, in ranks."""
    own = frozenset({name_key(options.bag_column or "bag")})
    patients = [name_keys(name_key(options.group_column or "")), *ROLE_NAMES["group"]]
    return [own, *ROLE_NAMES["bag"], name_keys("id"), FILE_NAMES | SLIDE_PATH_NAMES, *patients]


def _header_names(options: ReadOptions) -> frozenset[str]:
    return FOLD_NAMES.union(_REPEAT_NAMES, WIDE_KEYS, *_id_names(options)[:-1])


def _has_ids(table: Table, options: ReadOptions) -> bool:
    return any(map(table.named, _id_names(options)))


def _column(table: Table, what: str, *ranks: frozenset[str]) -> int:
    found = next(filter(None, map(table.named, ranks)), [])
    if len(found) != 1:
        raise InputError(
            f"{table.path} needs one {what!r} column, and has {len(found)}. A file of splits starts with the header "
            f"bag,repeat,fold, or has the columns train, val and test. Its columns are {listing(table.names, 12)}. "
            "If each side has a file of its own, give their folder."
        )
    return found[0]


def _numbers(table: Table, column: int) -> list[int]:
    texts, codes = table.coded(column)
    numbers = []
    for code, text in enumerate(texts):
        value = label_value(text)
        if not isinstance(value, Decimal) or value < 0 or value != int(value):
            raise InputError(
                f"{table.where(int(np.argmax(codes == code)), column)}: {text!r} is not a whole number from 0 up. "
                "To use a bag for training only, leave out its row."
            )
        numbers.append(int(value))
    return [numbers[code] for code in codes]


def _names(table: Table, options: ReadOptions) -> list[Name]:
    """Each row's id, with its patient if another column has that."""
    column = _column(table, "bag", *_id_names(options))
    texts = table.strings(column).to_pylist()
    is_patient = name_key(table.names[column]) in {*_PATIENT_NAMES, name_key(options.group_column or "group")}
    beside = [other for rank in ROLE_NAMES["group"] for other in table.named(rank - name_keys("group"))]
    if not beside or beside[0] == column:
        return [Name(text, is_patient) for text in texts]
    patients = ["" if is_missing(patient) else patient for patient in table.strings(beside[0]).to_pylist()]
    return [Name(text, is_patient, patient) for text, patient in zip(texts, patients, strict=True)]


def _sides(table: Table, column: int) -> list[str]:
    texts, codes = table.coded(column)
    sides = [side_of(text) for text in texts]
    if odd := [text for text, side in zip(texts, sides, strict=True) if side is None]:
        wrong = np.flatnonzero(np.isin(texts, odd)[codes])
        raise InputError(
            f"{table.where(wrong[0], column)}: {listing(odd)} is not train, val, test or blank. "
            f"Rows with such a word: {len(wrong):,}."
        )
    return [sides[code] or "" for code in codes]


def _sides_by_fold(table: Table, columns: list[int]) -> list[list[str]]:
    """Numbered columns are a fold each. Any others must be copies of one split, which then is the only one."""
    unnumbered = [column for column in columns if not numbers_in(table.names[column])]
    sides = [_sides(table, column) for column in unnumbered or columns]
    if unnumbered and any(other != sides[0] for other in sides):
        names = listing(table.names[column] for column in unnumbered)
        raise InputError(f"{table.path} holds different splits in the columns {names}. Keep one of them.")
    return sides[:1] if unnumbered else sides


def _repeats_names_by_fold(table: Table, repeats: list[int], names: list[Name]) -> bool:
    """Whether a `fold` column lists the bags anew for each fold. One that gives each bag one fold is another split."""
    if not (columns := table.named(FOLD_NAMES)):
        return False
    entries = list(zip(repeats, names, table.coded(columns[0])[1].tolist(), strict=True))
    return len(set(entries)) > len({(repeat, name) for repeat, name, _ in entries})


def _refuse_gaps(table: Table, repeats: list[int], folds: list[int]) -> None:
    numbers = defaultdict(set)
    for repeat, fold in zip(repeats, folds, strict=True):
        numbers[repeat].add(fold)
    for repeat, found in numbers.items():
        if min(found) > 1 or max(found) - min(found) >= len(found):
            raise InputError(
                f"{table.path}, repeat {repeat} has the folds {listing(sorted(found), 12)}. "
                "Number them from 0 or 1, without gaps."
            )


def table_rows(table: Table, options: ReadOptions) -> list[SplitRow]:
    """From a table with an id in each row, and beside it either sides or the fold that tests it."""
    names = _names(table, options)
    repeats = folds = [0] * len(table)
    if table.named(_REPEAT_NAMES):
        repeats = _numbers(table, _column(table, "repeat", _REPEAT_NAMES))
    columns = side_columns(table)
    if not columns or _repeats_names_by_fold(table, repeats, names):
        folds = _numbers(table, _column(table, "fold", FOLD_NAMES))
    if not columns:
        _refuse_gaps(table, repeats, folds)
        return [
            SplitRow(repeats[row], (fold,), TESTED, names[row], table.path, table.place(row))
            for row, fold in enumerate(folds)
        ]
    return [
        SplitRow(repeats[row], (folds[row], number), side, names[row], table.path, table.place(row))
        for number, sides in enumerate(_sides_by_fold(table, columns))
        for row, side in enumerate(sides)
    ]


def _unnamed_ids(table: Table) -> int:
    """The column with the most different values. Of several, it is the one that is no index or other number."""
    values = [table.coded(column)[0] for column in range(len(table.names))]
    found = [column for column, texts in enumerate(values) if len(texts) == max(map(len, values))]
    if len(found) > 1:
        found = [column for column in found if any(isinstance(label_value(text), str) for text in values[column])]
    if len(found) != 1:
        raise InputError(f"{table.path} does not show which column has the ids. Call it slide_id or case_id.")
    return found[0]


def side_rows(path: Path, side: str, options: ReadOptions) -> list[SplitRow]:
    """From a file that lists one side of one fold: a table with a column of ids, or ids with no header."""
    table = read_table(path, options, _header_names(options), header=True)
    if _has_ids(table, options):
        names = _names(table, options)
    else:
        table = read_table(path, options, (), header=False)
        names = [Name(text) for text in table.strings(_unnamed_ids(table)).to_pylist()]
    return [SplitRow(0, (), side, name, path, table.place(row)) for row, name in enumerate(names)]


def _folds_within(path: Path, node: object, outer_test: dict[str, object]) -> Iterator[dict[str, object]]:
    """The innermost objects that have a list for `train`. A list for `test` further out serves all those within."""
    if isinstance(node, list):
        for child in node:
            yield from _folds_within(path, child, outer_test)
    elif isinstance(node, Mapping):
        keys = list(node)
        sides = {side: keys[place] for side, place in side_lists(keys).items()}
        test = {sides["test"]: node[sides["test"]]} if "test" in sides else outer_test
        by_key = {key: list(_folds_within(path, node[key], test)) for key in sorted(keys, key=numbers_in)}
        kinds = {re.sub(r"\d+", "", name_key(key)): key for key, folds in by_key.items() if folds}
        if len(kinds) > 1:
            raise InputError(
                f"{path} holds several splits or cohorts: {listing(kinds.values())}. Save one of them in a file of its "
                "own. The folds of one split are a list, or have names that differ only in numbers."
            )
        inner = [fold for folds in by_key.values() for fold in folds]
        if not inner and "train" in sides:
            inner = [{**test, **{key: node[key] for key in sides.values()}}]
        yield from inner


def _arrays(path: Path, every: bool) -> dict[str, object]:
    """The lists of an .npz file: `every` one, or the sides'. Objects are refused, as unpickling them could run code."""
    with np.load(path, allow_pickle=False) as archive:
        check_limit(path, sum(member.file_size for member in archive.zip.infolist()), "bytes in a dataset file")
        sides = [archive.files[at] for at in side_lists(archive.files).values()]
        arrays = {}
        for key in archive.files if every else sides:
            try:
                arrays[key] = archive[key]
            except ValueError as error:
                if key in sides:
                    advice = "Save each side's ids as text, with numpy.array(ids, str)."
                    raise InputError(f"{path}: {error}. {advice}") from None
    return {key: (ids.astype(str) if ids.dtype.kind == "S" else ids).tolist() for key, ids in arrays.items()}


def list_content(path: Path, every: bool = False) -> object:
    """What a JSON or .npz file holds."""
    with reading(path, "a file of splits"):
        check_limit(path, path.stat().st_size, "bytes in a dataset file")
        return _arrays(path, every) if path.suffix.lower() == ".npz" else json.loads(path.read_bytes())


def _list_rows(path: Path) -> list[SplitRow]:
    """From JSON or NumPy lists of ids, named after their sides."""
    with reading(path, "a file of splits"):
        folds = list(_folds_within(path, list_content(path), {}))
    if not folds:
        raise InputError(f"{path} holds no split. It needs lists of ids, with names such as train and test_patients.")
    rows = []
    for number, lists in enumerate(folds):
        keys = list(lists)
        for side, place in side_lists(keys).items():
            where, ids = f"{keys[place]!r} of fold {number}", lists[keys[place]] or []
            if not isinstance(ids, list) or any(type(each) not in (str, int, float) for each in ids):
                raise InputError(f"{path}: {where} is not a list of ids.")
            if side == "train" and not ids:
                raise InputError(f"{path}: {where} is empty.")
            is_patient = lists_patients(keys[place])
            rows += [SplitRow(0, (number,), side, Name(str(each).strip(), is_patient), path, where) for each in ids]
    return rows


def split_table(path: Path, options: ReadOptions) -> Table:
    table = read_table(path, options, _header_names(options), header=True)
    # The words train and val are also values, so they mark the header only where nothing else does.
    if not _has_ids(table, options) and not side_columns(table) and not table.named(WIDE_KEYS):
        return read_table(path, options, SIDES, header=True)
    return table


def file_rows(path: Path, options: ReadOptions) -> list[SplitRow]:
    """From a file that holds whole folds."""
    if "descriptor" in path.stem.lower():
        raise InputError(f"{path} counts the bags of a split, and does not list them. Give its folder.")
    if path.suffix.lower() in LIST_ENDINGS:
        return _list_rows(path)
    table = split_table(path, options)
    by_bag = stacked(table)
    if by_bag and not side_columns(by_bag):
        raise InputError(f"{path} fills only one side. A split needs ids under train, and under val or test.")
    return table_rows(by_bag or table, options)
