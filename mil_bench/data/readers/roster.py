"""The bags that a table lists, with each one's label and group."""

import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Bags, Dataset
from mil_bench.data.origin import Origin
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.formats import table_name
from mil_bench.data.readers.labels import (
    MISSING,
    encode_labels,
    folded,
    is_missing,
    label_value,
    positive_is_known,
    refuse_missing,
)
from mil_bench.data.readers.outcomes import (
    advice_on_times,
    lopsided,
    meaning_in_words,
    missing_rows,
    other_times,
    read_events,
    read_survival,
    read_targets,
)
from mil_bench.data.readers.selection import Selection
from mil_bench.data.readers.sides import own_split
from mil_bench.data.readers.table import Table

_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")  # what a spreadsheet leaves of a long number
_POINT_ZERO = re.compile(r"^(\d+)\.0$")  # what pandas makes of a whole number


def _ids(table: Table, column: int, what: str, missing: frozenset[str]) -> tuple[list[str], np.ndarray]:
    """`Table.coded` for a column of ids, refusing those that would split or merge bags or groups by accident."""
    texts, codes = table.coded(column)
    seen: dict[str, str] = {}
    problems = {}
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
        problems[code] = problem
    if problems:
        rows = np.flatnonzero(np.isin(codes, list(problems)))
        raise InputError(f"{table.where(rows[0], column)}: {problems[codes[rows[0]]]}{table.tally(rows)}")
    return texts, codes


class Roster:
    """All of a dataset but its features, so that a table's faults show before any feature is read."""

    def __init__(self, selection: Selection) -> None:
        """Read the features from `self.table`, which has only the selected rows."""
        table, roles, options, labelled = selection.table, selection.roles, selection.options, selection.labelled
        self.selection = selection
        self.table = table
        self.roles = roles
        self.options = options
        self.task = options.task_name
        self._notes = list(selection.notes)
        self._origin = Origin()
        columns = {"bag": roles.bag, "time" if options.time_column else "label": roles.label, "group": roles.group}
        columns["event" if options.event_column else "censored"] = roles.event
        self._columns = ", ".join(f"{role} {table.names[at]!r}" for role, at in columns.items() if at is not None)
        if selection.unlabelled:
            self._note_dropped_outcomes(selection.unlabelled)
        self.ids, self.bag_of_row = _ids(table, roles.bag, "bag", frozenset({"", "nan", "#n/a", "?"}))
        self.first_rows = np.unique(self.bag_of_row, return_index=True)[1]

        self.classes: tuple[str, ...] = ()
        if self.task == "classification":
            texts = [""] * len(self.ids)
            if roles.label is not None:
                texts = self._per_bag(roles.label, "labels", label_value)
            self.labels, self.classes, notes = encode_labels(table.path, texts, self.where, options, labelled)
            self._notes += notes
        else:
            self.labels = self._outcomes(labelled)
        self.groups = None
        # Groups only matter for splitting, so new bags may leave them open.
        if roles.group is not None and (labelled or MISSING.isdisjoint(map(str.casefold, table.coded(roles.group)[0]))):
            _ids(table, roles.group, "group", MISSING)
            self.groups = tuple(self._per_bag(roles.group, "groups", str))

    def _note_dropped_outcomes(self, rows: Table) -> None:
        """Under survival, keep what is known of the bags that lack a time or an event, a row each."""
        if self.roles.label is not None and self.roles.event is not None:
            events = read_events(rows, self.roles.event, self.options)
            both = other_times(rows, self.roles.label, seen=bool(np.mean(events == 1) > 0.5))
            ids = tuple(rows.coded(self.roles.bag)[0])
            self._origin = replace(self._origin, dropped_events=events, dropped_ids=ids, other_times=both)

    def _advice_on_missing(self, firsts: Table, label: int) -> str:
        """In place of --drop-unlabelled, where that would bias survival."""
        if self.roles.event is None:
            return ""
        lacking = missing_rows(firsts, label) | missing_rows(firsts, self.roles.event)
        if not lacking.any():
            return ""
        self._note_dropped_outcomes(firsts.rows(np.flatnonzero(lacking)))
        events = read_events(firsts, self.roles.event, self.options)
        return advice_on_times(self._origin) if lopsided(events[lacking], events[~lacking]) else ""

    def _outcomes(self, labelled: bool) -> np.ndarray:
        table, label, event = self.table, self.roles.label, self.roles.event
        if label is None:
            return np.full((len(self.ids), 2) if self.task == "survival" else len(self.ids), np.nan)
        firsts = table.rows(self.first_rows)
        for column in [label] if event is None else [label, event]:
            name = table.names[column]
            texts = self._per_bag(column, f"values of {name!r}", label_value)
            if labelled:
                where = partial(self._where_in, name)
                refuse_missing(texts, where, self.options, self._advice_on_missing(firsts, label))
        if event is None:
            return read_targets(firsts, label, self.options)
        if any(meaning_in_words(text) is None and not is_missing(text) for text in firsts.coded(event)[0]):
            self._origin = replace(self._origin, event_column=table.names[event])
        return read_survival(firsts, label, event, self.roles.bag, self.options)

    def _texts_by_bag(self, columns: list[int]) -> dict[str, list[str]]:
        """Each bag's text in those of the columns on which its rows agree."""
        found = {}
        for column in columns:
            texts, codes = self.table.coded(column)
            if (codes == codes[self.first_rows][self.bag_of_row]).all():
                found[self.table.names[column]] = [texts[code] for code in codes[self.first_rows]]
        return found

    def _where_in(self, column: str, bag: int) -> str:
        return f"{self.where(bag)}, in {column!r},"

    def where(self, bag: int) -> str:
        return f"{self.table.where(self.first_rows[bag])}: bag {self.ids[bag]!r}"

    def _per_bag(self, column: int, what: str, meaning: Callable[[str], Hashable]) -> list[str]:
        """Each bag's text in a column on which all its rows must agree."""
        texts, codes = self.table.coded(column)
        values = self.table.meanings(column, meaning)
        firsts = self.first_rows[self.bag_of_row]
        if (differs := values != values[firsts]).any():
            row = int(differs.argmax())
            bags = [self.ids[bag] for bag in np.unique(self.bag_of_row[differs])]
            others = f" That holds for {len(bags):,} bags: {listing(bags)}." if len(bags) > 1 else ""
            raise InputError(
                f"{self.where(self.bag_of_row[row])} has two {what}: {texts[codes[firsts[row]]]!r} here, and "
                f"{texts[codes[row]]!r} on {self.table.place(row)}.{others} The columns were taken as {self._columns}. "
                "If a column tells which rows count, choose them with --where."
            )
        return [texts[code] for code in codes[self.first_rows]]

    def dataset(
        self,
        bags: Bags,
        unused: list[int],
        notes: list[str],
        origin: dict[str, Any],
        lost: Collection[str] = (),
        **fields: Any,
    ) -> Dataset:
        """`unused` are the columns that have no role and are no features.

        The reader adds `origin` and `fields`, and as `lost` the slides that it has left out.
        """
        table = self.table
        split = own_split(table, self.roles.bag, unused)
        left_out = [f"ignored columns: {listing((table.names[at] for at in sorted(unused)), 12)}"] if unused else []
        readable = [column for column in unused if table.is_plain(column)]
        others = {
            name: texts for name, texts in self._texts_by_bag(readable).items() if not split or name not in split.names
        }
        slides = self.selection.slides_left_out()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in slides.items())
        account = [f"slides left out besides: {reasons}"] if slides else []
        entries = dict(zip(self.ids, self.selection.entries(self.first_rows), strict=True))
        return Dataset(
            name=table_name(table.path),
            bags=bags,
            labels=self.labels,
            classes=self.classes,
            ids=tuple(self.ids),
            groups=self.groups,
            notes=(*account, *table.notes, f"columns: {self._columns}", *left_out, *notes, *self._notes),
            task=self.task,
            group_column="" if self.roles.group is None else table.names[self.roles.group],
            dropped=self.selection.dropped(lost),
            rows=self.selection.account(),
            slides_left_out=slides,
            order_given=self.options.classes is not None,
            splits=table.path if split else None,
            positive_known=positive_is_known(self.classes, self.options),
            origin=replace(self._origin, unused_columns=others, own_split=split, entries=entries, **origin),
            **fields,
        )
