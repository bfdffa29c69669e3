"""`--where` and `--classes`: which of a column's values the user names."""

from collections.abc import Collection, Hashable, Sequence
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import find_column, has_column
from mil_bench.data.readers.labels import folded, is_missing, label_value, listed_values
from mil_bench.data.readers.table import Table
from mil_bench.settings.reading import ReadOptions


def _meaning(text: str) -> Hashable:
    """Values match as labels do, except that a blank is not `NA`."""
    value = label_value(text)
    return folded(text) if value is None else value


def _is_named(texts: Sequence[str], wanted: Collection[str], holder: str, flag: str, labelled: bool) -> np.ndarray:
    """Whether each text is among the wanted. For training all of those must occur, and in new bags one."""
    present = set(map(_meaning, texts))
    absent = [value for value in wanted if _meaning(value) not in present]
    if absent and (labelled or len(absent) == len(wanted)):
        raise InputError(
            f"{holder} has no {listing(absent)}, which {flag} names. It has {listing(sorted(set(texts)), 30)}."
        )
    meanings = set(map(_meaning, wanted))
    return np.array([_meaning(text) in meanings for text in texts])


def rows_that_meet(table: Table, condition: str, labelled: bool) -> tuple[np.ndarray, str] | None:
    """The rows that meet one COLUMN=A,B, and a phrase for the others. None if new bags lack the column."""
    name, _, values = condition.partition("=")
    if not labelled and not has_column(table, name):
        return None
    column, *others = find_column(table, name, "--where")
    if others:
        raise InputError(f"{table.path} has {len(others) + 1} columns that --where {name} could mean. Rename one.")
    texts, codes = table.coded(column)
    wanted = listed_values(values, texts)
    meets = _is_named(texts, wanted, f"{table.path}: the column {table.names[column]!r}", "--where", labelled)
    return meets[codes], f"with {table.names[column]} other than {' or '.join(value or 'blank' for value in wanted)}"


def skipped_where(source: str, options: ReadOptions, labelled: bool) -> str:
    """The note for new bags that come with no columns. For training, --where is then refused."""
    if labelled:
        raise InputError(f"{source} has no named columns, so --where cannot choose among its bags.")
    return f"--where {' '.join(options.where)} is skipped, as there are no columns"


def of_other_classes(path: Path, texts: Sequence[str], options: ReadOptions, labelled: bool) -> np.ndarray:
    """Whether each label is of a class that --classes does not name. A missing label is of no class."""
    if options.task_name != "classification":
        raise InputError(f"--classes is for classification, and this is {options.task_name}. Choose rows with --where.")
    wanted = listed_values(options.classes or "", texts)
    if missing := [name for name in wanted if is_missing(name)]:
        raise InputError(f"--classes names {listing(missing)}, which stands for a missing label.")
    if len(set(map(label_value, wanted))) < max(2, len(wanted)):
        raise InputError(f"--classes takes two or more different classes, as in A,B, not {options.classes!r}.")
    unlabelled = np.array([is_missing(text) for text in texts])
    if unlabelled.all():
        return ~unlabelled
    return ~unlabelled & ~_is_named(texts, wanted, f"{path}: the label column", "--classes", labelled)
