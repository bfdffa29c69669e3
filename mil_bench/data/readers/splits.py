"""A user's own folds: a table of tested bags, a table of sides (see sides.py), or a folder of those."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import FILE_NAMES, ROLE_NAMES, SLIDE_PATH_NAMES
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.labels import label_value
from mil_bench.data.readers.names import bare_name
from mil_bench.data.readers.sides import WIDE_KEYS, side_columns, side_of, stacked
from mil_bench.data.readers.table import Table, name_key, name_keys
from mil_bench.data.splits import Split, given_folds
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
            f"bag,repeat,fold, or has the columns train, val and test. Its columns are {listing(table.names, 12)}."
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


def _bag_names(options: ReadOptions) -> list[frozenset[str]]:
    own = frozenset({name_key(options.bag_column or "bag")})
    return [*ROLE_NAMES["bag"], own, name_keys("id"), FILE_NAMES | SLIDE_PATH_NAMES, *ROLE_NAMES["group"]]


def _positions(table: Table, dataset: Dataset, options: ReadOptions) -> list[list[int]]:
    """The bags that each row names: one by its id or that of a slide in it, a patient's, or none if it was dropped."""
    known: dict[str, list[int]] = {name: [] for name in dataset.dropped}
    known |= {name: [bag] for bag, slides in enumerate(dataset.slides or ()) for name in slides}
    known |= {name: [bag] for bag, name in enumerate(dataset.ids)}
    spellings = Counter(map(bare_name, known))
    bare = {bare_name(name): bags for name, bags in known.items() if spellings[bare_name(name)] == 1}
    patients = defaultdict(list)
    for bag, group in enumerate(dataset.groups or ()):
        patients[group].append(bag)
    column = _column(table, "bag", *_bag_names(options))
    ranks = (
        [patients, known]
        if name_key(table.names[column]) in frozenset().union(*ROLE_NAMES["group"])
        else [known, patients]
    )
    positions = []
    for row, cell in enumerate(table.strings(column).to_pylist()):
        found = [names[name] for names in ranks for name in (from_cell(cell), cell) if name in names]
        if not found and bare_name(cell) not in bare:
            alike = [name for name in known if label_value(name) == label_value(cell)]
            hint = (
                f"It has {alike[0]!r}: ids are text, and must match exactly" if alike else f"It has {listing(known, 3)}"
            )
            raise InputError(f"{table.where(row)}: {dataset.name} has no bag {cell!r}. {hint}.")
        positions.append(found[0] if found else bare[bare_name(cell)])
    return positions


def _check_groups(where: str, dataset: Dataset, sides: Mapping[int, str]) -> None:
    firsts: dict[str, int] = {}
    for bag in sorted(sides) if dataset.groups else ():
        assert dataset.groups
        first = firsts.setdefault(dataset.groups[bag], bag)
        if sides[first] != sides[bag]:
            raise InputError(
                f"{where}: group {dataset.groups[bag]!r} is on both sides of a split: bag {dataset.ids[first]!r} is "
                f"{sides[first]}, but bag {dataset.ids[bag]!r} is {sides[bag]}. That inflates the scores. To match a "
                "published split all the same, add --allow-shared-groups."
            )


def _places(table: Table, dataset: Dataset, bags: list[list[int]], places: Mapping[int, str]) -> dict[int, str]:
    """Where each bag of one repeat or fold is, from that of some rows. Slides of one bag must agree."""
    rows: dict[int, int] = {}
    for row, place in places.items():
        for bag in bags[row]:
            first = rows.setdefault(bag, row)
            if places[first] != place:
                raise InputError(
                    f"{table.where(row)}: bag {dataset.ids[bag]!r} is {place}, and already {places[first]} on "
                    f"{table.place(first)}. A bag has one place in a split."
                )
    return {bag: places[row] for bag, row in sorted(rows.items())}


def _by_tested_bags(table: Table, dataset: Dataset, options: ReadOptions, shared_groups: bool) -> list[list[Split]]:
    """A row for each tested bag. Each fold trains on all the other bags."""
    bags = _positions(table, dataset, options)
    folds = _numbers(table, _column(table, "fold", _FOLD))
    splits, unlisted = {}, []
    for repeat, rows in _rows_by(table, _REPEAT).items():
        where, numbers = f"{table.path}, repeat {repeat}", sorted({folds[row] for row in rows})
        places = _places(table, dataset, bags, {row: f"in fold {folds[row]}" for row in rows})
        if numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers):
            raise InputError(f"{where} has the folds {listing(numbers, 12)}. Number them from 0 or 1, without gaps.")
        if len(numbers) == 1 and len(places) == len(dataset):
            raise InputError(f"{where} tests every bag in one fold, which leaves none to train on.")
        if not shared_groups:
            _check_groups(where, dataset, {bag: places.get(bag, "only trained on") for bag in range(len(dataset))})
        splits[repeat] = given_folds(dataset, [_bags_at(places, f"in fold {number}") for number in numbers])
        if untested := [name for bag, name in enumerate(dataset.ids) if bag not in places]:
            unlisted.append((where, len(untested), len(dataset), listing(untested)))
    repeats = _alike(table.path, splits)
    for parts in unlisted:
        logger.warning("%s: %d of %d bags are not listed, so they are only trained on: %s", *parts)
    return repeats


def _bags_at(places: Mapping[int, str], place: str) -> np.ndarray:
    return np.array([bag for bag, own in places.items() if own == place], dtype=np.int64)


def _rows_by(table: Table, names: frozenset[str], among: list[int] | None = None) -> dict[int, list[int]]:
    """The rows for each number in the column of that name, or all under 0 if there is none."""
    numbers = _numbers(table, _column(table, min(names), names)) if table.named(names) else [0] * len(table)
    rows = defaultdict(list)
    for row in range(len(table)) if among is None else among:
        rows[numbers[row]].append(row)
    return dict(sorted(rows.items()))


def _alike(path: Path, splits: dict[int, list[Split]]) -> list[list[Split]]:
    if len({len(split) for split in splits.values()}) > 1:
        counts = ", ".join(f"repeat {repeat} has {len(split)}" for repeat, split in splits.items())
        raise InputError(f"{path}: the repeats differ in their number of folds: {counts}.")
    return list(splits.values())


def _by_sides(table: Table, dataset: Dataset, options: ReadOptions, shared_groups: bool) -> list[list[Split]]:
    """A fold for each column of sides, or for each number in a `fold` column. A bag that it omits is unused."""
    bags, columns = _positions(table, dataset, options), side_columns(table)
    texts = {column: table.strings(column).to_pylist() for column in columns}

    def split(column: int, rows: list[int]) -> Split:
        sides = {row: side_of(texts[column][row]) for row in rows}
        for row in (row for row, side in sides.items() if side is None):
            raise InputError(f"{table.where(row, column)}: {texts[column][row]!r} is not train, val, test or blank.")
        places = _places(table, dataset, bags, {row: f"in {side}" for row, side in sides.items() if side})
        if not shared_groups:
            _check_groups(str(table.path), dataset, places)
        train, test, validation = (_bags_at(places, f"in {side}") for side in ("train", "test", "val"))
        if not len(train) or not len(test):
            raise InputError(f"{table.path} has a fold with no {'test' if len(train) else 'training'} bag.")
        return Split(train, test, validation, given_validation=bool(len(validation)))

    splits = {
        repeat: [split(column, own) for own in _rows_by(table, _FOLD, rows).values() for column in columns]
        for repeat, rows in _rows_by(table, _REPEAT).items()
    }
    return _alike(table.path, splits)


def _from_folder(folder: Path, dataset: Dataset, options: ReadOptions, shared_groups: bool) -> list[Split]:
    """A file for each fold, numbered. CLAM also writes each as _bool, and its counts as _descriptor."""
    files: defaultdict[tuple[int, ...], list[Path]] = defaultdict(list)
    for path in sorted(folder.iterdir()):
        is_table = path.suffix.lower() in (".csv", ".tsv", ".txt") and not path.name.startswith(".")
        if is_table and "descriptor" not in path.stem.lower() and (numbers := re.findall(r"\d+", path.stem)):
            files[tuple(map(int, numbers))].append(path)
    if not files:
        raise InputError(f"{folder} holds no numbered table, such as splits_0.csv.")
    found = []
    for _, paths in sorted(files.items()):
        forms = [
            [fold for folds in given_splits(path, dataset, options, shared_groups) for fold in folds] for path in paths
        ]
        if (
            len({repr([(s.train.tolist(), s.validation.tolist(), s.test.tolist()) for s in form]) for form in forms})
            > 1
        ):
            raise InputError(f"{folder}: {listing(path.name for path in paths)} have one number, but they differ.")
        found += forms[0]
    return found


def given_splits(path: Path, dataset: Dataset, options: ReadOptions, shared_groups: bool = False) -> list[list[Split]]:
    """[repeat][fold]. With `shared_groups`, a patient may be on both sides."""
    if path.is_dir():
        return [_from_folder(path, dataset, options, shared_groups)]
    if "descriptor" in path.stem.lower():
        raise InputError(f"{path} counts the bags of a split, and does not list them. Give its folder.")
    table = read_table(path, options, _FOLD.union(_REPEAT, WIDE_KEYS, *_bag_names(options)[:-1]))
    table = stacked(table) or table
    return (_by_sides if side_columns(table) else _by_tested_bags)(table, dataset, options, shared_groups)


def read_splits(path: Path, dataset: Dataset, options: ReadOptions) -> list[list[np.ndarray]]:
    """For each repeat and each of its folds, the sorted positions of the test bags."""
    return [[split.test for split in folds] for folds in given_splits(path, dataset, options)]
