"""The raw material beside a report: every fold's scores, and the splits."""

import statistics
from collections.abc import Iterable, Iterator

from mil_bench.report.cells import Column, Comparison
from mil_bench.report.collect import assignments
from mil_bench.report.render.tables import csv_text
from mil_bench.store.record import Record
from mil_bench.text import slug

Split = dict[tuple[int, int], list[str]]  # the test bags of each repeat and fold

_SCORES = ("acc", "f1", "auc", "instance_auc")
_HEADER = (
    *("dataset", "model", "repeat", "fold", *_SCORES, "epoch_ms", "setup_s", "epoch", "parameters"),
    *("label", "overrides", "splits_file", "hardware", "workers", "key", "error"),
)


def epoch_ms(records: Iterable[Record]) -> float | None:
    """The median over all their epochs. None for a model that has no epochs."""
    times = [ms for record in records for ms in record.history.get("ms", []) if ms is not None]
    return statistics.median(times) if times else None


def exports(everything: Comparison) -> dict[str, str]:
    files: dict[str, str] = {}
    lines: list[tuple[object, ...]] = [_HEADER]
    for column in everything.columns:
        splits: dict[str, Split] = {}
        # The rows with the protocol's own split come first, so that theirs is the file without a suffix.
        for row in sorted(everything.rows, key=lambda row: bool({"seed", "folds"} & set(row.overrides))):
            if cell := everything.cells.get((row, column)):
                name = _file_for({(r.repeat, r.fold): sorted(r.test) for r in cell.records}, splits, column, files)
                about = (row.label, assignments(row.overrides), name)
                lines += [_line(column, record, about) for record in cell.records]
        files.update({name: csv_text(_split_lines(split)) for name, split in splits.items()})
    return {"scores.csv": csv_text(lines), **files}


def _file_for(split: Split, known: dict[str, Split], column: Column, others: Iterable[str]) -> str:
    """Add the split to the first known one that it agrees with, or else under a new name."""
    for name, other in known.items():
        shared = split.keys() & other.keys()
        if shared and all(split[place] == other[place] for place in shared):
            other.update(split)
            return name
    taken = {name.lower() for name in (*known, *others)}  # some file systems ignore case
    name, suffix = f"splits/{slug(column.name)}.csv", 1
    while name.lower() in taken:
        suffix += 1
        name = f"splits/{slug(column.name)}-{suffix}.csv"
    known[name] = split
    return name


def _split_lines(split: Split) -> Iterator[tuple[object, ...]]:
    yield "bag", "repeat", "fold"
    for (repeat, fold), bags in sorted(split.items()):
        yield from ((bag, repeat, fold) for bag in bags)


def _line(column: Column, record: Record, about: tuple[str, ...]) -> tuple[object, ...]:
    return (
        *(column.label, record.model.spec, record.repeat, record.fold),
        *(record.scores.get(name) for name in _SCORES),
        *(epoch_ms([record]), record.seconds.get("setup")),
        *((None, None) if record.error else (record.epoch, record.parameters)),
        *about,
        *(record.environment.get("hardware"), record.environment.get("workers"), record.key, record.error),
    )
