"""Tables of models by datasets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from mil_bench.metrics import METRICS, withheld
from mil_bench.report import captions
from mil_bench.report.bootstrap import bounds, resampled
from mil_bench.report.cells import Cell, Comparison, Row, mean
from mil_bench.report.document import ABSENT, Entry, Table, number, with_interval, with_seeds, with_spread
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import joined, listed, said, when
from mil_bench.report.ranking import Ranking
from mil_bench.report.references import DIVERGED, cautions, marks, meanings, reference_rows
from mil_bench.report.shortcut import leader_against_shortcut

MOST_REASONS = 8  # under one table
WITHHELD = Entry("n/a", remark="depends on which class is positive: give --positive-class")
_REFERENCES = {
    "ensemble": "ensemble averages the tuned models, with weights chosen on validation bags. It is not ranked.",
    "shortcut": "shortcut is a small forest on a bag's size and its instances' norms alone. It is not ranked.",
    "constant": "constant gives every bag the same risk, or the training fold's mean target. It is not ranked.",
    "majority": "majority gives every bag the largest class of the training fold. It is not ranked.",
}


def entry(cell: Cell | None, values: Callable[[Cell], np.ndarray], decimals: int = 3) -> Entry:
    """Mean ± standard deviation of a whole cell. Any other is marked and gets no number."""
    if cell is None:
        return ABSENT
    if not cell.whole:
        return Entry(cell.status, remark=cell.reason)
    if not len(found := values(cell)):
        return Entry("n/a", remark="not defined in any fold")
    shown = with_spread(mean(found), float(found.std(ddof=1)) if len(found) > 1 else None, f".{decimals}f")
    if len(found) < len(cell.distinct):
        remark = f"defined in {len(found)} of {len(cell.distinct)} folds"
        return replace(shown, text=f"{shown.text} ({len(found)})", remark=remark)
    return shown


def entry_columns(comparison: Comparison, values: Callable[[Cell], np.ndarray]) -> list[list[Entry]]:
    """For each dataset, every row's `entry`."""
    return [[entry(cell, values) for cell in comparison.down(column)] for column in comparison.columns]


def score_entry(cell: Cell | None, metric: str, decimals: int) -> Entry:
    """A cell's score. On one test set, its bootstrap interval stands in place of the ±. Any seeds' spread follows."""
    if cell is None:
        return ABSENT
    if cell.whole and withheld(metric, cell.positive_unknown):
        return WITHHELD
    if cell.has_one_test_set and len(scores := cell.scores(metric)):
        found = with_interval(mean(scores), bounds(resampled(cell, metric)), f".{decimals}f")
    else:
        found = entry(cell, lambda cell: cell.scores(metric), decimals)
    return with_seeds(found, cell.seed_spread(metric), f".{decimals}f")


def with_best(entries: list[Entry], lowest: bool = False, second: bool = False) -> list[Entry]:
    """Bold for the best of a column and all that show the same digits; with `second`, a line under the next."""
    defined = [each.shown for each in entries if each.shown is not None]
    if len(defined) < 2:
        return entries
    best, *others = sorted(set(defined), reverse=not lowest)
    return [replace(each, bold=each.shown == best, underlined=second and each.shown in others[:1]) for each in entries]


def best_of(values: Iterable[float], style: str, lowest: bool) -> list[Entry]:
    """A column of plain numbers, with the best in bold."""
    return with_best([number(value, style) for value in values], lowest)


def by_row(rows: Iterable[Row], columns: Iterable[list[Entry]]) -> list[list[Entry]]:
    return [[Entry(row.marked), *entries] for row, *entries in zip(rows, *columns, strict=True)]


def dataset_table(
    comparison: Comparison,
    name: str,
    title: str,
    caption: str,
    columns: list[list[Entry]],
    notes: list[str],
    *suffixes: str,
) -> Table:
    """Models by datasets. With `suffixes`, a dataset has a column for each, which is headed by its label and that."""
    header = ["Model", *(column.label + suffix for column in comparison.columns for suffix in suffixes or [""])]
    caption, rows = joined(caption, captions.marks(comparison)), by_row(comparison.rows, columns)
    return Table(name, title, caption, header, rows, notes, together=len(suffixes) or 1, datasets=comparison.columns)


def cell_table(comparison: Comparison, name: str, title: str, caption: str, columns: list[list[Entry]]) -> Table:
    """A `dataset_table` whose notes explain its gaps."""
    shown = [each for column in columns for each in column]
    notes = [*comparison.notes, *problems(comparison)]
    if ABSENT in shown:
        notes.append("A dash marks a cell that was not run.")
    if any("defined in" in each.remark for each in shown):
        notes.append("Where a score is undefined in some folds, brackets give the number that remain; n/a: none do.")
    return dataset_table(comparison, name, title, caption, columns, notes)


def score_table(
    comparison: Comparison, metric: str, name: str = "comparison", title: str = "", best: str = "in bold"
) -> Table:
    title = when(title, f"{title}: ") + METRICS[metric].heading
    caption = f"{captions.setting(comparison, metric)} {captions.spread(comparison)}"
    caption += f" The best of a column is {best}, ties too."
    lowest, texts = METRICS[metric].lower_is_better, meanings(comparison)
    decimals = {column: comparison.decimals(metric, column) for column in comparison.columns}
    columns = [
        [with_marks(score_entry(cell, metric, decimals[c]), marks(cell, metric), texts) for cell in comparison.down(c)]
        for c in comparison.columns
    ]
    table = cell_table(comparison, f"{name}-{metric}", title, caption, [with_best(c, lowest) for c in columns])
    for label, cells in reference_rows(comparison).items():
        table.rows.append([Entry(label), *(score_entry(cells.get(c), metric, decimals[c]) for c in decimals)])
        table.notes.append(_REFERENCES[label])
    table.notes.extend(said(leader_against_shortcut(comparison, Ranking.of(comparison, metric))))
    table.notes.extend([*legend(columns, texts), *captions.caveats(comparison)])
    return replace(table, metric=metric, rules=[len(comparison.rows)], lowest_first=table.header if lowest else ())


def legend(lines: list[list[Entry]], texts: dict[str, str]) -> list[str]:
    """A note for each of the marks in `texts` that one of these entries bears."""
    remarks = {each.remark for line in lines for each in line}
    return [f"A score marked {mark} {text}." for mark, text in texts.items() if any(text in each for each in remarks)]


def with_marks(found: Entry, given: str, texts: dict[str, str]) -> Entry:
    remark = "; ".join(said(found.remark, *(texts[mark] for mark in given)))
    return replace(found, text=f"{found.text} {given}".rstrip(), remark=remark)


def with_divergence(table: Table, comparison: Comparison, places: Sequence[int] = ()) -> Table:
    """For a table other than the plain scores: a mark on each entry that rests on a diverged fold.

    `places` are the columns to mark, by default the first of each dataset. Notes name those cells. If the table is of
    a metric, they also give all marks of the user's own models.
    """
    by_name = {row.marked: row for row in comparison.rows}
    datasets, texts = table.datasets_by_column, meanings(comparison)
    rows = [list(line) for line in table.rows]
    for place, line in product(places or range(1, len(table.header), table.together), rows):
        cells = comparison.across(by_name[line[0].text], datasets[place]).values()
        if line[place] != ABSENT and any(cell.diverged for cell in cells):
            line[place] = with_marks(line[place], DIVERGED, texts)
    shown = replace(comparison, rows=[by_name[name] for name in dict.fromkeys(line[0].text for line in rows)])
    notes = cautions(shown, dict.fromkeys(chain(*datasets)), table.metric)
    return replace(table, rows=rows, notes=[*table.notes, *legend(rows, texts), *notes])


def problems(comparison: Comparison) -> list[str]:
    """Why each cell that is not whole has no score."""
    reasons = {f"{r.label} on {c.label}": cell.reason for (r, c), cell in comparison.cells.items() if not cell.whole}
    notes = [f"No score for {listed(places, 6)}: {why}" for why, places in grouped(reasons, reasons.get).items()]
    more = notes[MOST_REASONS:]
    return said(*notes[:MOST_REASONS], when(more, f"{len(more)} more reasons are in the CSV tables."))
