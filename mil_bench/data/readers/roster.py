"""The bags that a table lists, with each one's label and group."""

import re
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from mil_bench.data.dataset import Bags, Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.data.readers.columns import Roles
from mil_bench.data.readers.labels import MISSING, encode_labels, folded, label_value, refuse_missing
from mil_bench.data.readers.outcomes import missing_rows, read_survival, read_targets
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

    def __init__(
        self, table: Table, roles: Roles, options: ReadOptions, labelled: bool, without: Collection[str] = ()
    ) -> None:
        """The bags `without` are left out. Read the features from `self.table`, which lacks their rows."""
        self.roles, self.task, self._notes = roles, options.task_name, list[str]()
        columns = {"bag": roles.bag, "time" if options.time_column else "label": roles.label, "group": roles.group}
        columns["event" if options.event_column else "censored"] = roles.event
        self._columns = ", ".join(f"{role} {table.names[at]!r}" for role, at in columns.items() if at is not None)
        self.table, self.dropped = self._kept(table, options, without)
        self.ids, self.bag_of_row = _ids(table := self.table, roles.bag, "bag", frozenset({"", "nan", "#n/a", "?"}))
        self.first_rows = np.unique(self.bag_of_row, return_index=True)[1]

        self.classes: tuple[str, ...] = ()
        if self.task == "classification":
            texts = [""] * len(self.ids)
            if roles.label is not None:
                texts = self._per_bag(*table.coded(roles.label), "labels", label_value)
            self.labels, self.classes, notes = encode_labels(table.path, texts, self.where, options, labelled)
            self._notes += notes
        else:
            self.labels = self._outcomes(options, labelled)
        self.groups = None
        # Groups only matter for splitting, so new bags may leave them open.
        if roles.group is not None and (labelled or MISSING.isdisjoint(map(str.casefold, table.coded(roles.group)[0]))):
            self.groups = tuple(self._per_bag(*_ids(table, roles.group, "group", MISSING), "groups", str))

    def _kept(self, table: Table, options: ReadOptions, without: Collection[str]) -> tuple[Table, tuple[str, ...]]:
        ids, bags = table.coded(self.roles.bag)
        check_limit(table.path, len(ids), "bags")
        causes = {"empty": np.isin(ids, list(without)) if without else np.zeros(len(ids), bool)}
        if options.drop_unlabelled and self.roles.label is not None:
            gaps = [
                missing_rows(table, column) for column in (self.roles.label, self.roles.event) if column is not None
            ]
            causes["unlabelled"] = np.bincount(bags, ~np.any(gaps, 0), len(ids)) == 0
        for cause, gone in causes.items():
            self._notes += [f"left out as {cause}: {listing(np.array(ids)[gone])}"] if gone.any() else []
        gone = np.any(list(causes.values()), 0)
        if gone.all():
            raise InputError(f"{table.path} has no bag left. It was {'; '.join(self._notes)}.")
        return (
            (table.rows(np.flatnonzero(~gone[bags])), tuple(np.array(ids)[gone].tolist()))
            if gone.any()
            else (table, ())
        )

    def _outcomes(self, options: ReadOptions, labelled: bool) -> np.ndarray:
        table, label, event = self.table, self.roles.label, self.roles.event
        if label is None:
            return np.full((len(self.ids), 2) if self.task == "survival" else len(self.ids), np.nan)
        for column in (column for column in (label, event) if column is not None):
            texts = self._per_bag(*table.coded(column), f"values of {table.names[column]!r}", label_value)
            if labelled:
                refuse_missing(texts, lambda bag, name=table.names[column]: f"{self.where(bag)}, in {name!r},")  # type: ignore[misc]
        firsts = table.rows(self.first_rows)
        if event is None:
            return read_targets(firsts, label, options)
        if options.event_column and "censor" in table.names[event].lower():
            self._notes.append(f"WARNING: if 1 in {table.names[event]!r} means censored, use --censored-column")
        return read_survival(firsts, label, event, options)

    def likely_groups(self, columns: list[int]) -> list[str]:
        """A warning about unused columns whose values repeat a few times each, and with one label, as patients do."""
        found = []
        labels = np.unique(self.labels, axis=0, return_inverse=True)[1].ravel()
        for column in () if self.groups else columns:
            texts, codes = self.table.coded(column)
            codes = codes[self.first_rows]
            mixed, repeats = len(set(zip(codes, labels, strict=True))) - len(texts), len(codes) - len(texts)
            if max(len(codes) / 5, labels.max() + 2 if self.classes else 3) <= len(texts) and mixed < repeats / 10:
                found.append(self.table.names[column])
        return [f"WARNING: {listing(found)} repeats like a patient id; if it is one, add --group-column"] * bool(found)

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
            task=self.task,
            group_column="" if self.roles.group is None else table.names[self.roles.group],
            dropped=self.dropped,
            **extras,
        )
