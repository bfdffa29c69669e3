"""A user's own folds: a table of bag, repeat and fold, with a row for each tested bag."""

import logging
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import ROLE_NAMES
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.labels import label_value
from mil_bench.data.readers.table import Table, name_key, name_keys
from mil_bench.errors import InputError
from mil_bench.text import from_cell

logger = logging.getLogger(__name__)

_FOLD = name_keys("fold fold_id test_fold kfold")
_REPEAT = name_keys("repeat repeats repeat_id repetition rep")


def _column(table: Table, what: str, *ranks: frozenset[str]) -> int:
    found = next(filter(None, map(table.named, ranks)), [])
    if len(found) != 1:
        raise InputError(
            f"{table.path} needs one {what!r} column, and has {len(found)}. A file of splits starts with the header "
            f"bag,repeat,fold. Its columns are {listing(table.names, 12)}."
        )
    return found[0]


def _numbers(table: Table, column: int) -> list[int]:
    numbers = []
    for row, text in enumerate(table.strings(column).to_pylist()):
        value = label_value(text)
        if not isinstance(value, Decimal) or value < 0 or value != int(value):
            raise InputError(
                f"{table.where(row, column)}: {text!r} is not a whole number from 0 up. "
                "To use a bag for training only, leave out its row."
            )
        numbers.append(int(value))
    return numbers


def _positions(table: Table, column: int, dataset: Dataset) -> list[int]:
    known = {name: position for position, name in enumerate(dataset.ids)}
    positions = []
    for row, cell in enumerate(table.strings(column).to_pylist()):
        position = known.get(from_cell(cell), known.get(cell))
        if position is None:
            alike = [name for name in known if label_value(name) == label_value(cell)]
            hint = (
                f"It has {alike[0]!r}: ids are text, and must match exactly" if alike else f"It has {listing(known, 3)}"
            )
            raise InputError(f"{table.where(row)}: {dataset.name} has no bag {cell!r}. {hint}.")
        positions.append(position)
    return positions


def _check_groups(where: str, dataset: Dataset, fold_of: dict[int, int]) -> None:
    def side(bag: int) -> str:
        return f"bag {dataset.ids[bag]!r} is " + (f"in fold {fold_of[bag]}" if bag in fold_of else "only trained on")

    firsts: dict[str, int] = {}
    for bag, group in enumerate(dataset.groups or ()):
        first = firsts.setdefault(group, bag)
        if fold_of.get(first) != fold_of.get(bag):
            raise InputError(f"{where}: group {group!r} is on both sides of a split: {side(first)}, but {side(bag)}.")


def _folds(where: str, dataset: Dataset, fold_of: dict[int, int]) -> list[np.ndarray]:
    """The test bags of each fold of one repeat."""
    numbers = sorted(set(fold_of.values()))
    if numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers):
        raise InputError(f"{where} has the folds {listing(numbers, 12)}. Number them from 0 or 1, without gaps.")
    if len(numbers) == 1 and len(fold_of) == len(dataset):
        raise InputError(f"{where} tests every bag in one fold, which leaves none to train on.")
    _check_groups(where, dataset, fold_of)
    folds: dict[int, list[int]] = {number: [] for number in numbers}
    for bag in sorted(fold_of):
        folds[fold_of[bag]].append(bag)
    return [np.array(bags) for bags in folds.values()]


def read_splits(path: Path, dataset: Dataset, options: ReadOptions) -> list[list[np.ndarray]]:
    """For each repeat and each of its folds, the sorted positions of the test bags."""
    bag_names = [*ROLE_NAMES["bag"], frozenset({name_key(options.bag_column or "bag")}), name_keys("id")]
    table = read_table(path, options, _FOLD.union(_REPEAT, *bag_names))
    bags = _positions(table, _column(table, "bag", *bag_names), dataset)
    folds = _numbers(table, _column(table, "fold", _FOLD))
    repeats = _numbers(table, _column(table, "repeat", _REPEAT)) if table.named(_REPEAT) else [0] * len(table)

    rows: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for row, (bag, repeat) in enumerate(zip(bags, repeats, strict=True)):
        first = rows[repeat].setdefault(bag, row)
        if first != row:
            raise InputError(
                f"{table.where(row)}: bag {dataset.ids[bag]!r} is in fold {folds[row]}, and already in fold "
                f"{folds[first]} on {table.place(first)}. List a bag once in each repeat, with the fold that tests it."
            )
    splits = {
        repeat: _folds(f"{path}, repeat {repeat}", dataset, {bag: folds[row] for bag, row in rows[repeat].items()})
        for repeat in sorted(rows)
    }
    if len({len(split) for split in splits.values()}) > 1:
        counts = ", ".join(f"repeat {repeat} has {len(split)}" for repeat, split in splits.items())
        raise InputError(f"{path}: the repeats differ in their number of folds: {counts}.")
    for repeat in splits:
        if untested := [name for bag, name in enumerate(dataset.ids) if bag not in rows[repeat]]:
            message = "%s, repeat %d: %d of %d bags are not listed, so they are only trained on: %s"
            logger.warning(message, path, repeat, len(untested), len(dataset), listing(untested))
    return list(splits.values())
