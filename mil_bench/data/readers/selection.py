"""The rows of a table that are used, and the account of those that are left out."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import RowCount
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.data.readers.columns import Roles
from mil_bench.data.readers.conditions import of_other_classes, rows_that_meet
from mil_bench.data.readers.labels import NO_LABEL, OTHER_CLASS, drops_unlabelled, label_value, unlabelled_texts
from mil_bench.data.readers.names import bare_name, listed_slides, patient_in
from mil_bench.data.readers.outcomes import missing_rows
from mil_bench.data.readers.table import Table
from mil_bench.settings.reading import ReadOptions


class Selection:
    """Rows are left out one reason at a time. Every mask and position counts in the whole table."""

    def __init__(self, table: Table, roles: Roles, options: ReadOptions, labelled: bool, unit: str) -> None:
        """Applies --where. `unit` is what the account counts: the table's "rows", or its "bags"."""
        self.whole = table
        self.roles = roles
        self.options = options
        self.labelled = labelled
        self.ids, self.bag_of_row = table.coded(roles.bag)
        check_limit(table.path, len(self.ids), "bags")
        self.kept = np.ones(len(table), bool)
        self.notes: list[str] = []
        self.unlabelled: Table | None = None  # a row for each bag that was left out for want of a label
        self._unit = unit
        # The entry that each row is counted as. An entry is left out when the last of its rows is.
        self._entries = self.bag_of_row if unit == "bags" else np.arange(len(table))
        self._left_out: dict[str, int] = {}
        self._gone: list[tuple[str, np.ndarray]] = []  # each reason, and the rows that were left out for it
        self._slides_left_out: Counter[str] = Counter()
        if table.unjoined:
            self._slides_left_out["of patients that the table lacks"] = table.unjoined.slides
            self._entries = table.lines  # a patient's row stands here once for each slide
            self._left_out["with no slide"] = table.unjoined.rows
        self._listed = self._count() + sum(self._left_out.values())
        for condition in options.where:
            if found := rows_that_meet(table, condition, labelled):
                meets, reason = found
                self.leave_out(~meets, reason)
            else:
                self.notes.append(f"--where {condition} is skipped, as there is no such column")

    @property
    def table(self) -> Table:
        """The rows that are still kept."""
        return self.whole if self.kept.all() else self.whole.rows(np.flatnonzero(self.kept))

    def _count(self) -> int:
        return len(np.unique(self._entries[self.kept]))

    def leave_out(self, rows: np.ndarray, reason: str, detail: str = "") -> None:
        """`reason` reads on from a number, as in "with no label"."""
        if not (gone := rows & self.kept).any():
            return
        before = self._count()
        self.kept &= ~gone
        self._gone.append((reason, np.flatnonzero(gone)))
        self._left_out[reason] = self._left_out.get(reason, 0) + before - self._count()
        if not self.kept.any():
            raise InputError(f"{self.whole.path} has no bag left. It has {self.account().describe()}.")
        in_bags_that_stay = gone & np.isin(self.bag_of_row, self.bag_of_row[self.kept])
        if len(bags := np.unique(self.bag_of_row[gone & ~in_bags_that_stay])):
            self.notes.append(f"left out {len(bags):,} bags {reason}{detail}: {listing(self.ids[at] for at in bags)}")
        if self._unit == "bags" and in_bags_that_stay.any():
            self.notes.append(f"left out {in_bags_that_stay.sum():,} instances {reason}, of bags that stay")

    def _in_whole_bags(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows whose bag has no other row. Rows of one bag that disagree stay, and are refused later."""
        others = np.bincount(self.bag_of_row, self.kept & ~rows, len(self.ids))
        return self.kept & (others == 0)[self.bag_of_row]

    def drop_repeats(self, used: Iterable[int]) -> None:
        """Keep the first of a bag's rows that agree on the labels and in these other columns."""
        values = [self.bag_of_row, *(self.whole.coded(column)[1] for column in used)]
        for column in (self.roles.label, self.roles.event):
            if column is not None:
                values.append(self.whole.meanings(column, label_value))
        rows = np.flatnonzero(self.kept)
        repeats = self.kept.copy()
        repeats[rows[np.unique(np.column_stack(values)[rows], axis=0, return_index=True)[1]]] = False
        self.leave_out(repeats, "repeating an earlier row")

    def drop_other_classes(self) -> None:
        if self.options.classes is not None and self.roles.label is not None:
            texts, codes = self.whole.coded(self.roles.label)
            present = np.unique(codes[self.kept])
            labels = [texts[code] for code in present]
            others = present[of_other_classes(self.whole.path, labels, self.options, self.labelled)]
            detail = f" ({listing(texts[code] for code in others)})"
            self.leave_out(self._in_whole_bags(np.isin(codes, others)), OTHER_CLASS, detail)

    def _lack_labels(self, label: int) -> np.ndarray:
        """The rows that --drop-unlabelled takes for unlabelled."""
        table, event = self.whole, self.roles.event
        if event is not None:
            return missing_rows(table, label) | missing_rows(table, event)
        if self.options.task_name != "classification":
            return missing_rows(table, label)
        texts, codes = table.coded(label)
        present = [texts[code] for code in np.unique(codes[self.kept])]
        return np.isin(texts, unlabelled_texts(present, self.options))[codes]

    def drop_unlabelled(self) -> None:
        if self.roles.label is None or not (self.options.in_panel or drops_unlabelled(self.options, self.labelled)):
            return
        if (rows := self._in_whole_bags(self._lack_labels(self.roles.label))).any():
            firsts = np.flatnonzero(rows)[np.unique(self.bag_of_row[rows], return_index=True)[1]]
            self.unlabelled = self.whole.rows(firsts)
            spellings = f" ({listing(self.unlabelled.coded(self.roles.label)[0])})"
            self.leave_out(rows, NO_LABEL, spellings if self.roles.event is None else "")

    def account(self) -> RowCount:
        return RowCount(self._unit, self._listed, {why: count for why, count in self._left_out.items() if count})

    def count_slides(self, left_out: Mapping[str, int]) -> None:
        """Add to the account the slides that were left out of bags that stay, by reason."""
        self._slides_left_out.update(left_out)

    def slides_left_out(self) -> dict[str, int]:
        """By reason, those that `account` does not show, as their entry stays or the table has none."""
        counts = self._slides_left_out.copy()
        counted = self.bag_of_row[self.kept]
        for reason, rows in reversed(self._gone) if self.whole.unjoined else ():
            of_entries_that_stay = rows[np.isin(self._entries[rows], self._entries[self.kept])]
            slides = np.setdiff1d(self.bag_of_row[of_entries_that_stay], counted)
            counts[reason] += len(slides)
            counted = np.concatenate([counted, slides])
        return {reason: count for reason, count in counts.items() if count}

    def entries(self, rows: np.ndarray) -> list[int]:
        """What these rows of `self.table` are counted as."""
        return list(self._entries[self.kept][rows].tolist())

    def _names(self, rows: np.ndarray) -> dict[str, None]:
        """The bags of these rows, the slides that their ids list, and their patients."""
        bags = [self.ids[bag] for bag in np.unique(self.bag_of_row[rows])]
        names = [*bags, *(slide for bag in bags for slide in listed_slides(bag))]
        if self.roles.group is not None:
            groups, codes = self.whole.coded(self.roles.group)
            names += [groups[code] for code in np.unique(codes[rows])]
        return dict.fromkeys(names)

    def dropped(self, slides: Iterable[str] = ()) -> tuple[str, ...]:
        """The bags, slides and patients of which nothing is used. `slides` are further ones that were left out."""
        names = [*self._names(~self.kept), *(self.whole.unjoined.names if self.whole.unjoined else ())]
        spelled = set(map(bare_name, names))
        names += [slide for slide in slides if slide not in spelled]
        if not names:
            return ()
        used = self._names(self.kept)
        patients = set(map(patient_in, used))
        every = dict.fromkeys([*names, *map(patient_in, names)])
        return tuple(name for name in every if name and name not in used and name not in patients)
