"""A user's own folds, made from the rows that every layout of a split is read as (see split_rows.py)."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, RowCount
from mil_bench.data.grouping import with_groups
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.split_folders import folder_rows
from mil_bench.data.readers.split_names import bags_by_name, unknown_names
from mil_bench.data.readers.split_rows import TESTED, Name, SplitRow, file_rows, table_rows
from mil_bench.data.readers.unread_lists import refuse_unread_lists
from mil_bench.data.splits import Split, given_folds
from mil_bench.settings.reading import ReadOptions

BagsByName = Mapping[Name, list[int]]


def _side(rows: list[SplitRow], side: str, bags: BagsByName) -> np.ndarray:
    """The bags on one side of a fold. Files that list the same side must agree."""
    by_file: defaultdict[Path, set[int]] = defaultdict(set)
    for row in rows:
        if row.side == side:
            by_file[row.file].update(bags.get(row.name, ()))
    first, *others = by_file.values() or [set[int]()]
    if any(other != first for other in others):
        names = listing(file.name for file in by_file)
        raise InputError(f"{rows[0].file.parent}: {names} have one number, but they differ.")
    return np.array(sorted(first), dtype=np.int64)


def _fold(rows: list[SplitRow], bags: BagsByName, dataset: Dataset, where: str) -> Split:
    train, validation, test, tested = (_side(rows, side, bags) for side in ("train", "val", "test", TESTED))
    fold = Split(train, test, validation, given_validation=bool(len(validation)))
    if rows[0].side == TESTED:
        (fold,) = given_folds(dataset, [tested])
    if not len(fold.test):
        raise InputError(f"{where} has no test bag of {dataset.name}.")
    if not len(fold.train):
        raise InputError(f"{where} has no training bag of {dataset.name}, which leaves none to train on.")
    return fold


def _refuse_two_places(rows: list[SplitRow], bags: BagsByName, dataset: Dataset) -> None:
    """A bag is on one side of a fold. Where only tested bags are listed, it is in one fold of a repeat."""

    def place(row: SplitRow) -> str:
        return f"in fold {row.fold[-1]}" if row.side == TESTED else f"in {row.side}"

    firsts: dict[object, SplitRow] = {}
    clashes: dict[int, tuple[SplitRow, SplitRow]] = {}
    for row in rows:
        within = (row.repeat, row.fold[:-1] if row.side == TESTED else row.fold)
        for bag in bags.get(row.name, ()) if row.side else ():
            first = firsts.setdefault((within, bag), row)
            if place(first) != place(row):
                clashes.setdefault(bag, (first, row))
    if clashes:
        bag, (first, row) = next(iter(clashes.items()))
        earlier = first.place if first.file == row.file else f"{first.place} of {first.file.name}"
        raise InputError(
            f"{row.file}, {row.place}: bag {dataset.ids[bag]!r} is {place(row)}, and already {place(first)} on "
            f"{earlier}. A bag has one place in a split, with all its slides. Bags with two: {len(clashes):,} "
            f"({listing((dataset.ids[bag] for bag in clashes), 3)}). Correct the split, or draw folds in its place."
        )


def _folds(rows: list[SplitRow], bags: BagsByName, dataset: Dataset, path: Path) -> list[list[Split]]:
    """[repeat][fold]. A bag that a fold does not name is unused in it."""
    by_fold = defaultdict(list)
    for row in rows:
        by_fold[row.repeat, row.fold].append(row)
    repeats: defaultdict[int, list[Split]] = defaultdict(list)
    for (repeat, _), fold_rows in sorted(by_fold.items()):
        where = f"{path}: fold {len(repeats[repeat])} of repeat {repeat}"
        repeats[repeat].append(_fold(fold_rows, bags, dataset, where))
    if len({len(folds) for folds in repeats.values()}) > 1:
        counts = ", ".join(f"repeat {repeat} has {len(folds)}" for repeat, folds in repeats.items())
        raise InputError(f"{path}: the repeats differ in their number of folds: {counts}.")
    return list(repeats.values())


def bags_in_no_fold(dataset: Dataset, repeats: list[list[Split]]) -> np.ndarray:
    sides = [side for folds in repeats for fold in folds for side in (fold.train, fold.validation, fold.test)]
    return np.setdiff1d(np.arange(len(dataset)), np.concatenate(sides))


def _account(dataset: Dataset, repeats: list[list[Split]]) -> RowCount | None:
    """The table's rows, of which those are left out that no fold has a bag of."""
    if dataset.rows is None:
        return None
    unused = {dataset.ids[bag] for bag in bags_in_no_fold(dataset, repeats)}
    entries, bag_names = dataset.origin.entries, {}
    if slides := dataset.origin.unjoined:
        bag_names = dict(zip(slides.ids, slides.groups or (), strict=True))
    used = {entry for name, entry in entries.items() if bag_names.get(name, name) not in unused}
    left_out = dataset.rows.left_out | {"in no fold of the split": len(set(entries.values()) - used)}
    return replace(dataset.rows, left_out={reason: count for reason, count in left_out.items() if count})


def _summary(whose: str, dataset: Dataset, repeats: list[list[Split]]) -> list[str]:
    """What a split does with the bags, for the lines that a run prints."""
    folds = [fold for own in repeats for fold in own]
    sizes = f"{len(folds[0].train):,} bags to train, {len(folds[0].validation):,} to validate"
    sizes += f" and {len(folds[0].test):,} to test"
    notes = [f"split: {whose}, " + (f"{len(folds)} folds; the first has {sizes}" if len(folds) > 1 else sizes)]
    if len(unused := bags_in_no_fold(dataset, repeats)):
        names = listing(dataset.ids[bag] for bag in unused)
        notes.append(f"{len(unused):,} of {len(dataset):,} bags are in no fold: {names}")
    tested = np.unique(np.concatenate([fold.test for fold in folds]))
    untested = np.setdiff1d(np.arange(len(dataset)), tested)
    if len(folds) > 1 and len(untested) > len(unused):
        notes.append(
            f"the folds test {len(tested):,} of {len(dataset):,} bags, and never the other {len(untested):,}: "
            + listing(dataset.ids[bag] for bag in untested)
        )
    return notes


def _with_rows(
    dataset: Dataset, rows: list[SplitRow], path: Path, options: ReadOptions, whose: str, notes: list[str]
) -> Dataset:
    bags = bags_by_name(dict.fromkeys(row.name for row in rows), dataset)
    if unknown := unknown_names(rows, bags, dataset, options.drop_missing):
        notes = [*notes, f"left out of the split, as the table lacks them: {len(unknown):,} ({listing(unknown, 3)})"]
    _refuse_two_places(rows, bags, dataset)
    # The file decides this: a test side whose bags were all left out does not make val the scored one.
    scores_validation = not any(row.side in ("test", TESTED) for row in rows)
    if scores_validation:
        rows = [row._replace(side="test") if row.side == "val" else row for row in rows]
        notes = [*notes, "the split has no test side, so its val side is scored and chooses nothing"]
    repeats = _folds(rows, bags, dataset, path)
    if scores_validation and path != dataset.splits:
        refuse_unread_lists(path, repeats, dataset, options)
    if patients := {bag: name.patient for name, found in bags.items() if name.patient for bag in found}:
        source = f"the patient in {path.resolve().name}"
        dataset = with_groups(dataset, [patients.get(bag) for bag in range(len(dataset))], source)
    return replace(
        dataset,
        rows=_account(dataset, repeats),
        splits=path,
        given_folds=repeats,
        scores_validation=scores_validation,
        unknown_in_split=len(unknown),
        notes=(*dataset.notes, *_summary(whose, dataset, repeats), *notes),
    )


def with_given_folds(dataset: Dataset, path: Path, options: ReadOptions) -> Dataset:
    """The dataset with the folds that a file or a folder gives, and with any patients that those name."""
    own = dataset.origin.own_split
    if own and path.resolve() == own.path.resolve():
        try:
            rows = table_rows(own, options)
            return _with_rows(dataset, rows, path, options, "the table's own (--folds replaces it)", [])
        except InputError as error:
            raise InputError(f"{error} To use other folds than the table's own, give --folds 5.") from None
    rows, notes = folder_rows(path, options) if path.is_dir() else (file_rows(path, options), [])
    return _with_rows(dataset, rows, path, options, f"as in {path.resolve().name}", notes)
