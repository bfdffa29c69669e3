"""The tables in which a split names each bag's side: train, val or test."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mil_bench.data.readers.columns import ROLE_NAMES, SPLIT_NAMES
from mil_bench.data.readers.labels import MISSING, label_value
from mil_bench.data.readers.table import Table, name_key, name_keys, text_column

SIDES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_PATIENTS = "(?:patient|case)(?:s|ids?)?"
_HELD_OUT = ("holdout", "heldout")  # the test side, unless another list is called so
_LIST = re.compile(
    rf"({'|'.join([*SIDES, *_HELD_OUT])})(?:set)?(|ids?|slides?|slideids?|(?:slide)?path|labels?|names?|{_PATIENTS})"
)
WIDE_KEYS = frozenset(side + rest for side in SIDES for rest in ("label", "slidepath"))  # bare sides are also values
TRUTH = {"true": True, "1": True, "false": False, "0": False}
FOLD_NAMES = name_keys("fold fold_id test_fold kfold")


def side_of(text: str) -> str | None:
    """Empty for a bag that the fold leaves unused, and None for a word that is no side."""
    return "" if text.casefold() in MISSING | {"unused", "none"} else SIDES.get(name_key(text))


def _holds_sides(table: Table, column: int) -> bool:
    """Whether a column has training bags and others, and most of its cells are sides or blank."""
    if not table.is_text(column):
        return False
    texts, codes = table.coded(column)
    if len(texts) > 20:
        return False
    sides = [side_of(text) for text in texts]
    known = np.array([side is not None for side in sides])[codes]
    return "train" in sides and ("test" in sides or "val" in sides) and bool(known.mean() > 0.5)


def _numbered(table: Table, columns: Iterable[int], stem: str) -> list[int]:
    """Those of the columns whose name is the stem and a number, in order of their numbers."""
    matches = {column: re.fullmatch(rf"{stem}(\d+)", name_key(table.names[column])) for column in columns}
    numbers = {column: int(found[1]) for column, found in matches.items() if found}
    return sorted(numbers, key=numbers.__getitem__)


def side_columns(table: Table, among: Sequence[int] | None = None) -> list[int]:
    """The columns that hold sides, whatever their names. Patho-Bench's fold_0, fold_1 are in order of their numbers."""
    among = range(len(table.names)) if among is None else among
    found = [column for column in among if _holds_sides(table, column)]
    folds = _numbered(table, among, "(?:fold|split)")
    if set(folds) & set(found):  # then a blank column is a fold too, and will be refused
        return folds
    named = [column for column in table.named(SPLIT_NAMES) if column in found]
    return named or _numbered(table, found, r"\D*") or found


def _numbers_folds(table: Table, column: int) -> bool:
    """Whether a column's values are 0 or 1 and the next few numbers."""
    values = set(map(label_value, table.coded(column)[0]))
    return 1 < len(values) <= 20 and values in (set(range(len(values))), set(range(1, len(values) + 1)))


def own_split(table: Table, bag: int, unused: Sequence[int]) -> Table | None:
    """The ids and the split that a dataset's table holds, if it holds one: sides, or the fold that tests each bag."""
    columns = side_columns(table, unused)
    columns = columns or [
        column for column in table.named(FOLD_NAMES) if column in unused and _numbers_folds(table, column)
    ]
    if not columns:
        return None
    return table.with_columns({"bag": table.cells(bag), **{table.names[at]: table.cells(at) for at in columns}})


def lists_patients(name: str) -> bool:
    """Whether a list's name, such as train_patients, says that its ids are patients'."""
    return bool(re.search(f"{_PATIENTS}$", name_key(name)))


def side_lists(names: Sequence[str], *, labels: bool = False) -> dict[str, int]:
    """Which of these columns or keys lists each side's ids, or else its labels. Slides say more than patients."""
    matches = {place: match for place, name in enumerate(names) if (match := _LIST.fullmatch(name_key(name)))}
    places = [place for place, match in matches.items() if ("label" in match[2]) == labels]

    def rank(place: int) -> tuple[bool, ...]:
        word, rest = matches[place].groups()
        return word in SIDES, not lists_patients(names[place]), "name" not in rest, matches[place][0] == word + rest

    best = {SIDES.get(matches[place][1], "test"): place for place in sorted(places, key=rank)}
    return {side: best[side] for side in ("train", "val", "test") if side in best}


def stacked(table: Table) -> Table | None:
    """A table with a column for each side, as one with a row for each bag: its id, its label and its side.

    A side's column lists ids (CLAM, TransMIL, MIL_BASELINE), or marks with True those of another column.
    """
    ids, labels = side_lists(table.names), side_lists(table.names, labels=True)
    if "train" not in ids or len(ids) < 2 or table.named(ROLE_NAMES["label"][1]):
        return None
    others = [column for column, name in enumerate(table.names) if not _LIST.fullmatch(name_key(name))]
    texts = {column: table.strings(column).to_pylist() for column in range(len(table.names))}
    ids = {side: column for side, column in ids.items() if any(texts[column])}
    marks = others and all(text.casefold() in TRUTH for column in ids.values() for text in texts[column])
    named = max(others, key=lambda column: len(set(texts[column])), default=0)
    if not marks and table.named(frozenset().union(*ROLE_NAMES["bag"])):
        return None
    rows = [
        (row, texts[named][row] if marks else text, texts[labels[side]][row] if side in labels else "", side)
        for side, column in ids.items()
        for row, text in enumerate(texts[column])
        if (TRUTH[text.casefold()] if marks else text.casefold() not in MISSING)
    ]
    headers = [table.names[column] for column in ids.values()]
    id_name = "slide_id"
    if any("path" in name_key(header) for header in headers):
        id_name = "slide_path"
    elif all(map(lists_patients, headers)):
        id_name = "case_id"
    columns = [text_column([str(row[place]) for row in rows]) for place in (1, 2, 3)]
    lines = table.lines[np.array([row[0] for row in rows], dtype=int)]
    return replace(table, names=[id_name, "label", "fold_0"], columns=columns, lines=lines)
