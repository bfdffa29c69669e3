"""Intervals within one dataset: over its folds, or by a bootstrap of its one test set."""

from dataclasses import replace

import numpy as np

from mil_bench.metrics import METRICS
from mil_bench.report import captions
from mil_bench.report.bootstrap import bounds, resampled
from mil_bench.report.cells import Cell, Comparison, Row, mean
from mil_bench.report.document import ABSENT, Entry, Table, digits, with_interval
from mil_bench.report.scores import by_row, entry, problems
from mil_bench.report.stats import corrected_margin

_OVER_FOLDS = (
    "Mean over folds ± half the width of its 95% interval, by the corrected resampled t-test, which allows for the "
    "overlap of training folds."
)


def interval_table(comparison: Comparison, metric: str, versus: Row, name: str, title: str = "Intervals") -> Table:
    header, columns = ["Model"], []
    paired = len(comparison.rows) > 1
    for column in comparison.columns:
        cells = [comparison.cells.get((row, column)) for row in comparison.rows]
        header.append(column.label)
        columns.append([_score(cell, metric) for cell in cells])
        if paired:
            header.append(f"{column.label} difference")
            columns.append([paired_difference(comparison.cells.get((versus, column)), cell, metric) for cell in cells])
    kinds = {cell.has_one_test_set for cell in comparison.cells.values() if cell.whole} or {False}
    methods = [_OVER_FOLDS] * (False in kinds) + [captions.BOOTSTRAP] * (True in kinds)
    caption = (
        f"{captions.setting(comparison, metric)} {' '.join(methods)}"
        + f" Difference: {versus.label} less the row, in the same folds or draws, in bold where the interval excludes "
        "zero. Intervals are not adjusted for the number of comparisons." * paired + captions.marks(comparison)
    )
    rows, notes = by_row(comparison.rows, columns), [*comparison.notes, *problems(comparison)]
    title = f"{title}: {METRICS[metric].heading}"
    table = Table(f"{name}-{metric}", title, caption, header, rows, notes, together=1 + paired, spread="margin")
    scores = header[1 :: 1 + paired]  # a row is better where `versus` less the row is lower
    lowest = scores if METRICS[metric].lower_is_better else set(header) - set(scores)
    return replace(table, datasets=comparison.columns, metric=metric, lowest_first=lowest)


def _score(cell: Cell | None, metric: str) -> Entry:
    if cell is None or not len(cell.scores(metric)) or cell.has_one_test_set:
        return entry(cell, lambda cell: cell.scores(metric), metric)
    return _interval(cell.scores(metric), cell, signed=False)


def paired_difference(first: Cell | None, second: Cell | None, metric: str) -> Entry:
    """The first less the second, in bold where its 95% interval excludes zero."""
    if first is None or second is None or first is second or not (first.whole and second.whole):
        return ABSENT
    if [record.test for record in first.records] != [record.test for record in second.records]:
        return Entry("other folds", remark="the two were tested on different splits, so their folds cannot be paired")
    scores = np.array([[r.score(metric) for r in cell.records] for cell in (first, second)], dtype=float)
    differences = scores[0] - scores[1]
    if first.has_one_test_set and not np.isnan(differences).any():
        interval = bounds(resampled(first, metric) - resampled(second, metric))
        found = with_interval(mean(differences) + 0.0, interval, "+.3f")
        return replace(found, bold=interval is not None and interval[0] * interval[1] > 0)
    return _interval(differences[~np.isnan(differences)], first, signed=True)


def _interval(values: np.ndarray, cell: Cell, signed: bool) -> Entry:
    if len(values) < 2:
        return Entry("n/a", remark="an interval needs a score in two folds or more")
    ratio = sum(len(record.test) for record in cell.records) / sum(record.train_size for record in cell.records)
    middle, margin = mean(values) + 0.0, corrected_margin(values, ratio)
    text = f"{digits(middle, '+' * signed + '.3f')} ± {margin:.3f}"
    return Entry(text, middle, margin, bold=signed and abs(middle) > margin)
