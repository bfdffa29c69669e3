"""The tables in which a split names each bag's side: train, val or test."""

import re
from dataclasses import replace

import numpy as np

from mil_bench.data.readers.columns import ROLE_NAMES, SPLIT_NAMES
from mil_bench.data.readers.labels import MISSING
from mil_bench.data.readers.table import Table, name_key, text_column

SIDES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_WIDE = re.compile(rf"({'|'.join(SIDES)})(|ids?|slides?|slideid|(slide)?path|labels?)")
WIDE_KEYS = frozenset(side + rest for side in SIDES for rest in ("label", "slidepath"))  # bare sides are also values
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def side_of(text: str) -> str | None:
    """Empty for a bag that the fold leaves unused, and None for a word that is no side."""
    return "" if text.casefold() in MISSING | {"unused", "none"} else SIDES.get(name_key(text))


def side_columns(table: Table, by_fold_only: bool = False) -> list[int]:
    """The columns that hold sides, as Patho-Bench's fold_0, fold_1 or torchmil's split, in order of their numbers."""

    def holds_sides(column: int) -> bool:
        return bool({"train", "test"} & set(map(side_of, table.coded(column)[0])))

    matches = enumerate(re.fullmatch(r"(fold|split)(\d+)", name_key(name)) for name in table.names)
    folds = {column: int(found[2]) for column, found in matches if found}
    if any(map(holds_sides, folds)):  # then a blank column is a fold too, and will be refused
        return sorted(folds, key=folds.__getitem__)
    return [] if by_fold_only else list(filter(holds_sides, table.named(SPLIT_NAMES)))


def stacked(table: Table) -> Table | None:
    """A table with a column for each side, as one with a row for each bag: its id, its label and its side.

    A side's column lists ids (CLAM, TransMIL, MIL_BASELINE), or marks with True those of another column.
    """
    found = {column: match for column, name in enumerate(table.names) if (match := _WIDE.fullmatch(name_key(name)))}
    ids = {SIDES[match[1]]: column for column, match in found.items() if "label" not in match[2]}
    labels = {SIDES[match[1]]: column for column, match in found.items() if "label" in match[2]}
    others = [column for column in range(len(table.names)) if column not in found]
    if "train" not in ids or len(ids) < 2 or table.named(ROLE_NAMES["label"][1]):
        return None
    texts = {column: table.strings(column).to_pylist() for column in range(len(table.names))}
    marks = others and all(text.casefold() in _TRUTH for column in ids.values() for text in texts[column])
    named = max(others, key=lambda column: len(set(texts[column])), default=0)
    if not marks and table.named(frozenset().union(*ROLE_NAMES["bag"])):
        return None
    rows = [
        (row, texts[named][row] if marks else text, texts[labels[side]][row] if side in labels else "", side)
        for side, column in sorted(ids.items(), key=lambda pair: ["train", "val", "test"].index(pair[0]))
        for row, text in enumerate(texts[column])
        if (_TRUTH[text.casefold()] if marks else text.casefold() not in MISSING)
    ]
    by_path = any("path" in match[2] for match in found.values())
    names = ["slide_path" if by_path else "slide_id", "label", "fold_0"]
    columns = [text_column([str(row[place]) for row in rows]) for place in (1, 2, 3)]
    return replace(
        table, names=names, columns=columns, lines=table.lines[np.array([row[0] for row in rows], dtype=int)]
    )
