"""A folder of splits: a file for each fold, a file for each side, or a subfolder for each fold."""

import re
from collections import defaultdict
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import listing, reading
from mil_bench.data.readers.formats import table_name
from mil_bench.data.readers.sides import SIDES, side_lists
from mil_bench.data.readers.split_rows import LIST_ENDINGS, TESTED, SplitRow, file_rows, numbers_in, side_rows
from mil_bench.settings.reading import ReadOptions

_PLAIN_TABLES = (".csv", ".tsv", ".txt")
_TABLES = (*_PLAIN_TABLES, ".gz", ".zip", ".xlsx", ".parquet")


def _entries(folder: Path) -> list[Path]:
    """Without hidden files, Excel's lock files, and the counts that CLAM writes as _descriptor."""
    with reading(folder, "a folder of splits"):
        paths = sorted(folder.iterdir())
    return [path for path in paths if not path.name.startswith((".", "~$")) and "descriptor" not in path.name.lower()]


def _words(path: Path) -> set[str]:
    return set(re.findall(r"[a-z]+", table_name(path).lower()))


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name.lower())


def _by_side(paths: list[Path]) -> dict[str, list[Path]]:
    """The tables whose names have the word for one side."""
    found, otherwise = defaultdict(list), defaultdict(list)
    for path in (path for path in paths if path.suffix.lower() in _TABLES):
        sides = {SIDES[word] for word in _words(path) if word in SIDES}
        if len(sides) == 1:
            found[sides.pop()].append(path)
        for side in side_lists([_without_numbers(table_name(path))]):  # such as testset.csv and holdout.csv
            otherwise[side].append(path)
    return found | {side: files for side, files in otherwise.items() if side not in found}


def _rows_of_sides(files: dict[str, list[Path]], options: ReadOptions) -> list[SplitRow]:
    """Of several files for a side, the one with the plainest name counts: test.csv, and not test_cptac.csv."""
    usual = set.intersection(*(_words(path) for paths in files.values() for path in paths)) | set(SIDES)
    rows = []
    for side, paths in files.items():
        chosen = [path for path in paths if _words(path) <= usual] or paths
        if len(chosen) > 1:
            names = listing(path.name for path in chosen)
            raise InputError(f"{paths[0].parent}: {names} could each be the {side} side. Keep one of them there.")
        rows += side_rows(chosen[0], side, options)
    return rows


def _rows_of_files(paths: list[Path], options: ReadOptions) -> list[SplitRow]:
    """Files are one fold if their names have the same numbers, as splits_0 and splits_0_bool, or train_0 and test_0."""
    paths = [path for path in paths if path.suffix.lower() in (*_TABLES, *LIST_ENDINGS) and path.is_file()]
    numbered = [path for path in paths if numbers_in(path.stem)]
    numbered = [path for path in numbered if path.suffix.lower() in _PLAIN_TABLES] or numbered
    by_number = defaultdict(list)
    for path in numbered or paths:
        by_number[numbers_in(path.stem)].append(path)
    rows = []
    for numbers, files in by_number.items():
        sides = _by_side(files)
        if "train" in sides and (len(sides) > 1 or len(files) == 1 < len(_by_side(paths))):
            found = _rows_of_sides(sides, options)
        else:
            whole = [path for path in files if numbers or _words(path) in ({"split"}, {"splits"})]
            found = [row for path in whole for row in file_rows(path, options)]
        rows += [row._replace(repeat=0, fold=(*numbers, row.repeat, *row.fold)) for row in found]
    return rows


def _rows_of_subfolders(folder: Path, paths: list[Path], options: ReadOptions) -> list[SplitRow]:
    """Subfolders are the folds of one split only if each holds one fold, and their names differ only in numbers."""
    found = {path: rows for path in paths if path.is_dir() and (rows := _rows_of_files(_entries(path), options))}
    kinds = {_without_numbers(path.name): path.name for path in reversed(found)}
    if len(kinds) > 1 or any(len({row.fold for row in rows}) > 1 for rows in found.values()):
        names = listing(sorted(kinds.values()) if len(kinds) > 1 else [path.name for path in found])
        raise InputError(
            f"{folder} holds the folders of whole splits, or of several cohorts: {names}. Give one of them, or a "
            "folder that has only one cohort's folds."
        )
    in_order = sorted(found, key=lambda path: numbers_in(path.name))
    return [row._replace(fold=(number,)) for number, path in enumerate(in_order) for row in found[path]]


def files_within(folder: Path) -> list[Path]:
    """The tables and lists in a folder and in its subfolders."""
    paths = [path for entry in _entries(folder) for path in (_entries(entry) if entry.is_dir() else [entry])]
    return [path for path in paths if path.suffix.lower() in (*_TABLES, *LIST_ENDINGS) and path.is_file()]


def folder_rows(folder: Path, options: ReadOptions) -> tuple[list[SplitRow], list[str]]:
    """The rows of a folder's split, and notes on how it was read."""
    paths = _entries(folder)
    rows = _rows_of_files(paths, options) or _rows_of_subfolders(folder, paths, options)
    if not rows:
        raise InputError(
            f"{folder} holds no split: neither numbered files such as splits_0.csv, nor train.csv with test.csv, "
            "nor a subfolder of those for each fold."
        )
    notes = []
    tests = _by_side(paths).get("test")
    if tests and not any(row.side in ("test", TESTED) for row in rows):
        shared = _rows_of_sides({"test": tests}, options)
        rows += [row._replace(fold=fold) for fold in {row.fold for row in rows} for row in shared]
        notes.append(f"every fold is tested on {shared[0].file.name}")
    read = {row.file for row in rows}
    beside = [path for parent in sorted({file.parent for file in read}) for path in _entries(parent)]
    if unread := sorted({path.name for paths in _by_side(beside).values() for path in paths if path not in read}):
        notes.append(f"not part of the split: {listing(unread)}")
    return rows, notes
