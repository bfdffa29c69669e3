"""The bags that a table lists, with each one's label and group."""

import re
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from mil_bench.data.dataset import Bags, Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.data.readers.columns import Roles
from mil_bench.data.readers.labels import MISSING, encode_labels, folded, label_value
from mil_bench.data.readers.table import Table
from mil_bench.errors import InputError

_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")  # what a spreadsheet leaves of a long number
_POINT_ZERO = re.compile(r"^(\d+)\.0$")  # what pandas makes of a whole number


def _ids(table: Table, column: int, what: str, missing: frozenset[str]) -> tuple[list[str], np.ndarray]:
    """`Table.coded` for a column of ids, refusing those that would split or merge bags or groups by accident."""
    texts, codes = table.coded(column)
    seen: dict[str, str] = {}
    for code, text in enumerate(texts):
        twin = seen.setdefault(_POINT_ZERO.sub(r"\1", folded(text)), text)
        if text.casefold() in missing:
            problem = f"the {what} is missing. Every row needs one."
        elif _ROUNDED.fullmatch(text):
            problem = f"{text!r} is an id that a spreadsheet has rounded. Format the column as text and enter it again."
        elif twin != text:
            problem = f"{text!r} and {twin!r} may be one {what}, written in two ways. Make them the same or distinct."
        else:
            continue
        raise InputError(f"{table.where(int(np.argmax(codes == code)), column)}: {problem}")
    return texts, codes


class Roster:
    """All of a dataset but its features, so that a table's faults show before any feature is read."""

    def __init__(self, table: Table, roles: Roles, options: ReadOptions, labelled: bool) -> None:
        self.table = table
        columns = {"bag": roles.bag, "label": roles.label, "group": roles.group}
        self._columns = ", ".join(f"{role} {table.names[at]!r}" for role, at in columns.items() if at is not None)
        self.ids, self.bag_of_row = _ids(table, roles.bag, "bag", frozenset({"", "nan", "#n/a", "?"}))
        check_limit(table.path, len(self.ids), "bags")
        self.first_rows = np.unique(self.bag_of_row, return_index=True)[1]

        texts = [""] * len(self.ids)
        if roles.label is not None:
            texts = self._per_bag(*table.coded(roles.label), "labels", label_value)
        self.labels, self.classes, self._notes = encode_labels(table.path, texts, self.where, options, labelled)
        self.groups = None
        # Groups only matter for splitting, so new bags may leave them open.
        if roles.group is not None and (labelled or MISSING.isdisjoint(map(str.casefold, table.coded(roles.group)[0]))):
            self.groups = tuple(self._per_bag(*_ids(table, roles.group, "group", MISSING), "groups", str))

    def where(self, bag: int) -> str:
        return f"{self.table.where(self.first_rows[bag])}: bag {self.ids[bag]!r}"

    def _per_bag(self, texts: list[str], codes: np.ndarray, what: str, meaning: Callable[[str], Hashable]) -> list[str]:
        """Each bag's text in a column on which all its rows must agree."""
        meanings: dict[Hashable, int] = {}
        values = np.array([meanings.setdefault(meaning(text), len(meanings)) for text in texts])[codes]
        firsts = self.first_rows[self.bag_of_row]
        for row in np.flatnonzero(values != values[firsts])[:1]:
            raise InputError(
                f"{self.where(self.bag_of_row[row])} has two {what}: {texts[codes[firsts[row]]]!r} here, and "
                f"{texts[codes[row]]!r} on {self.table.place(row)}. The columns were taken as {self._columns}."
            )
        return [texts[code] for code in codes[self.first_rows]]

    def dataset(self, bags: Bags, ignored: list[int], notes: list[str], **extras: Any) -> Dataset:
        table = self.table
        left_out = [f"ignored columns: {listing((table.names[at] for at in sorted(ignored)), 12)}"] if ignored else []
        return Dataset(
            name=table.path.stem,
            bags=bags,
            labels=self.labels,
            classes=self.classes,
            ids=tuple(self.ids),
            groups=self.groups,
            notes=(*table.notes, f"columns: {self._columns}", *left_out, *notes, *self._notes),
            **extras,
        )
