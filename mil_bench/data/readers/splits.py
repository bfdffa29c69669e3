"""A user's own folds: a table of tested bags, a table of sides (see sides.py), or a folder of those."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import from_cell
from mil_bench.data.dataset import Dataset
from mil_bench.data.grouping import with_groups
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import FILE_NAMES, ROLE_NAMES, SLIDE_PATH_NAMES
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.labels import is_missing, label_value
from mil_bench.data.readers.names import bare_name, listed_slides
from mil_bench.data.readers.sides import FOLD_NAMES, WIDE_KEYS, side_columns, side_of, stacked
from mil_bench.data.readers.table import Table, name_key, name_keys
from mil_bench.data.splits import Split, given_folds
from mil_bench.settings.reading import ReadOptions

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
    return [own, *ROLE_NAMES["bag"], name_keys("id"), FILE_NAMES | SLIDE_PATH_NAMES, *ROLE_NAMES["group"]]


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
        slides = [bare_name(name) for name in listed_slides(cell)]
        if not found and not all(name in bare for name in slides):
            alike = [name for name in known if label_value(name) == label_value(cell)]
            hint = (
                f"It has {alike[0]!r}: ids are text, and must match exactly" if alike else f"It has {listing(known, 3)}"
            )
            raise InputError(f"{table.where(row)}: {dataset.name} has no bag {cell!r}. {hint}.")
        positions.append(found[0] if found else [bag for name in slides for bag in bare[name]])
    return positions


def _patients(table: Table, dataset: Dataset, options: ReadOptions) -> dict[int, str]:
    """Each bag's patient, if the split has a column of them beside that of its bags."""
    named = _column(table, "bag", *_bag_names(options))
    columns = [column for rank in ROLE_NAMES["group"] for column in table.named(rank - name_keys("group"))]
    if not columns or columns[0] == named:
        return {}
    rows = zip(_positions(table, dataset, options), table.strings(columns[0]).to_pylist(), strict=True)
    return {bag: patient for bags, patient in rows for bag in bags if not is_missing(patient)}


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


def _by_tested_bags(table: Table, dataset: Dataset, options: ReadOptions) -> list[list[Split]]:
    """A row for each tested bag. Each fold trains on all the other bags."""
    bags = _positions(table, dataset, options)
    folds = _numbers(table, _column(table, "fold", FOLD_NAMES))
    splits = {}
    for repeat, rows in _rows_by(table, _REPEAT).items():
        where, numbers = f"{table.path}, repeat {repeat}", sorted({folds[row] for row in rows})
        places = _places(table, dataset, bags, {row: f"in fold {folds[row]}" for row in rows})
        if numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers):
            raise InputError(f"{where} has the folds {listing(numbers, 12)}. Number them from 0 or 1, without gaps.")
        if len(numbers) == 1 and len(places) == len(dataset):
            raise InputError(f"{where} tests every bag in one fold, which leaves none to train on.")
        splits[repeat] = given_folds(dataset, [_bags_at(places, f"in fold {number}") for number in numbers])
    return _alike(table.path, splits)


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


def _by_sides(table: Table, dataset: Dataset, options: ReadOptions) -> list[list[Split]]:
    """A fold for each column of sides, or for each number in a `fold` column. A bag that it omits is unused."""
    bags, columns = _positions(table, dataset, options), side_columns(table)
    texts = {column: table.strings(column).to_pylist() for column in columns}
    unnumbered = [column for column in columns if not re.search(r"\d", table.names[column])]
    if len({tuple(map(side_of, texts[column])) for column in unnumbered}) > 1:
        names = listing(table.names[column] for column in unnumbered)
        raise InputError(f"{table.path} holds different splits in the columns {names}. Keep one of them.")
    columns = unnumbered[:1] or columns

    def split(column: int, rows: list[int]) -> Split:
        sides = {row: side_of(texts[column][row]) for row in rows}
        if odd := [row for row, side in sides.items() if side is None]:
            raise InputError(
                f"{table.where(odd[0], column)}: {texts[column][odd[0]]!r} is not train, val, test or blank."
            )
        places = _places(table, dataset, bags, {row: f"in {side}" for row, side in sides.items() if side})
        train, test, validation = (_bags_at(places, f"in {side}") for side in ("train", "test", "val"))
        if not len(train) or not len(test):
            raise InputError(f"{table.path} has a fold with no {'test' if len(train) else 'training'} bag.")
        return Split(train, test, validation, given_validation=bool(len(validation)))

    def folds(rows: list[int]) -> list[list[int]]:
        """A `fold` column beside a row for each bag is another split, and does not number this one's folds."""
        names = [tuple(bags[row]) for row in rows if bags[row]]
        return [rows] if len(set(names)) == len(names) else list(_rows_by(table, FOLD_NAMES, rows).values())

    splits = {
        repeat: [split(column, own) for own in folds(rows) for column in columns]
        for repeat, rows in _rows_by(table, _REPEAT).items()
    }
    return _alike(table.path, splits)


def _folds_of(table: Table, dataset: Dataset, options: ReadOptions) -> list[list[Split]]:
    return (_by_sides if side_columns(table) else _by_tested_bags)(table, dataset, options)


def _open(path: Path, options: ReadOptions) -> Table:
    if "descriptor" in path.stem.lower():
        raise InputError(f"{path} counts the bags of a split, and does not list them. Give its folder.")
    table = read_table(path, options, FOLD_NAMES.union(_REPEAT, WIDE_KEYS, *_bag_names(options)[:-1]))
    return stacked(table) or table


def _tables_by_fold(folder: Path, options: ReadOptions) -> list[list[Table]]:
    """A file for each fold, numbered. CLAM also writes each as _bool, and its counts as _descriptor."""
    files: defaultdict[tuple[int, ...], list[Path]] = defaultdict(list)
    for path in sorted(folder.iterdir()):
        is_table = path.suffix.lower() in (".csv", ".tsv", ".txt") and not path.name.startswith(".")
        if is_table and "descriptor" not in path.stem.lower() and (numbers := re.findall(r"\d+", path.stem)):
            files[tuple(map(int, numbers))].append(path)
    if not files:
        raise InputError(f"{folder} holds no numbered table, such as splits_0.csv.")
    return [[_open(path, options) for path in paths] for _, paths in sorted(files.items())]


def _agreed_folds(tables: list[Table], dataset: Dataset, options: ReadOptions) -> list[Split]:
    """The folds of a folder's tables that have one number."""
    forms = [[fold for folds in _folds_of(table, dataset, options) for fold in folds] for table in tables]
    listed = [[(fold.train.tolist(), fold.validation.tolist(), fold.test.tolist()) for fold in form] for form in forms]
    if any(other != listed[0] for other in listed):
        names = listing(table.path.name for table in tables)
        raise InputError(f"{tables[0].path.parent}: {names} have one number, but they differ.")
    return forms[0]


def _summary(whose: str, dataset: Dataset, repeats: list[list[Split]]) -> list[str]:
    """What a split does with the bags, for the lines that a run prints."""
    folds = [fold for own in repeats for fold in own]
    sizes = f"{len(folds[0].train):,} bags to train, {len(folds[0].validation):,} to validate"
    sizes += f" and {len(folds[0].test):,} to test"
    notes = [f"split: {whose}, " + (f"{len(folds)} folds; the first has {sizes}" if len(folds) > 1 else sizes)]
    trained = np.concatenate([fold.train for fold in folds])
    held_out = np.concatenate([side for fold in folds for side in (fold.validation, fold.test)])
    unused = np.setdiff1d(np.arange(len(dataset)), np.concatenate([trained, held_out]))
    untested = np.setdiff1d(trained, held_out) if len(folds) > 1 else unused[:0]
    for what, bags in {"in no fold": unused, "only trained on": untested}.items():
        if len(bags):
            notes.append(
                f"{len(bags):,} of {len(dataset):,} bags are {what}: {listing(dataset.ids[bag] for bag in bags)}"
            )
    return notes


def with_given_folds(dataset: Dataset, path: Path, options: ReadOptions) -> Dataset:
    """The dataset with the folds that a file or a folder gives, and with any patients that those name."""
    own = dataset.origin.own_split
    if own and path.resolve() == own.path.resolve():
        try:
            tables, repeats = [], _folds_of(own, dataset, options)
        except InputError as error:
            raise InputError(f"{error} To use other folds than the table's own, give --folds 5.") from None
    elif path.is_dir():
        by_fold = _tables_by_fold(path, options)
        tables = [table for same in by_fold for table in same]
        repeats = [[fold for same in by_fold for fold in _agreed_folds(same, dataset, options)]]
    else:
        tables = [_open(path, options)]
        repeats = _folds_of(tables[0], dataset, options)
    name = path.resolve().name
    if patients := {bag: patient for table in tables for bag, patient in _patients(table, dataset, options).items()}:
        dataset = with_groups(dataset, [patients.get(bag) for bag in range(len(dataset))], f"the patient in {name}")
    whose = f"as in {name}" if tables else "the table's own (--folds replaces it)"
    notes = (*dataset.notes, *_summary(whose, dataset, repeats))
    return replace(dataset, splits=path, given_folds=repeats, notes=notes)
