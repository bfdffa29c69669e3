"""Tables of models by datasets."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from mil_bench.metrics import METRICS, withheld
from mil_bench.report import captions
from mil_bench.report.bootstrap import bounds, resampled
from mil_bench.report.cells import Cell, Column, Comparison, Row, mean
from mil_bench.report.collect import grouped
from mil_bench.report.document import ABSENT, Entry, Table, with_interval, with_spread
from mil_bench.report.references import DIVERGED, cautions, marks, meanings, reference_rows

WITHHELD = Entry("n/a", remark="depends on which class is positive: give --positive-class")
_REFERENCES = {
    "ensemble": "ensemble averages the tuned models, with weights chosen on validation bags. It is not ranked.",
    "constant": "constant gives every bag the same risk, or the training fold's mean target. It is not ranked.",
    "majority": "majority gives every bag the largest class of the training fold. It is not ranked.",
}


def entry(
    cell: Cell | None, values: Callable[[Cell], np.ndarray], metric: str | None = None, decimals: int = 3
) -> Entry:
    """Mean ± standard deviation of a whole cell. Any other is marked and gets no number.

    If the values are a `metric`'s on one test set, its bootstrap interval stands in place of the ±.
    """
    if cell is None:
        return ABSENT
    if not cell.whole:
        return Entry(cell.status, remark=cell.reason)
    if metric and withheld(metric, cell.positive_unknown):
        return WITHHELD
    found, style = values(cell), f".{decimals}f"
    if not len(found):
        return Entry("n/a", remark="not defined in any fold")
    if metric and cell.has_one_test_set:
        return with_interval(mean(found), bounds(resampled(cell, metric)), style)
    shown = with_spread(mean(found), float(found.std(ddof=1)) if len(found) > 1 else None, style)
    if len(found) < cell.expected:
        remark = f"defined in {len(found)} of {cell.expected} folds"
        return replace(shown, text=f"{shown.text} ({len(found)})", remark=remark)
    return shown


def score_entry(cell: Cell | None, metric: str, decimals: int) -> Entry:
    return entry(cell, lambda cell: cell.scores(metric), metric, decimals)


def with_best(entries: list[Entry], lowest: bool = False, second: bool = False) -> list[Entry]:
    """Bold for the best of a column and all that show the same digits; with `second`, a line under the next."""
    defined = [each.shown for each in entries if each.shown is not None]
    if len(defined) < 2:
        return entries
    best, *others = sorted(set(defined), reverse=not lowest)
    return [replace(each, bold=each.shown == best, underlined=second and each.shown in others[:1]) for each in entries]


def by_row(rows: list[Row], columns: list[list[Entry]]) -> list[list[Entry]]:
    return [[Entry(row.marked), *entries] for row, *entries in zip(rows, *columns, strict=True)]


def cell_table(
    comparison: Comparison,
    name: str,
    title: str,
    caption: str,
    values: Callable[[Cell], np.ndarray],
    best: int = 1,
    metric: str | None = None,
) -> Table:
    """`best` is 1 to put the highest of a column in bold, -1 the lowest, and 0 none."""

    def entries(column: Column) -> list[Entry]:
        decimals = comparison.decimals(metric, column) if metric else 3
        found = [entry(comparison.cells.get((row, column)), values, metric, decimals) for row in comparison.rows]
        return with_best(found, lowest=best < 0) if best else found

    rows = by_row(comparison.rows, [entries(column) for column in comparison.columns])
    shown = [each for row in rows for each in row[1:]]
    notes = [*comparison.notes, *problems(comparison)]
    if ABSENT in shown:
        notes.append("A dash marks a cell that was not run.")
    if any("defined in" in each.remark for each in shown):
        notes.append("Where a score is undefined in some folds, brackets give the number that remain; n/a: none do.")
    header = ["Model", *(column.label for column in comparison.columns)]
    caption += captions.marks(comparison)
    return Table(
        name, title, caption, header, rows, notes, datasets=comparison.columns, lowest_first=header * (best < 0)
    )


def score_table(
    comparison: Comparison, metric: str, name: str = "comparison", title: str = "", best: str = "in bold"
) -> Table:
    title = f"{title}: " * bool(title) + METRICS[metric].heading
    caption = f"{captions.setting(comparison, metric)} {captions.spread(comparison)}"
    caption += f" The best of a column is {best}, ties too."
    table = cell_table(
        comparison, f"{name}-{metric}", title, caption, lambda cell: cell.scores(metric), METRICS[metric].sign, metric
    )
    rows, used = [], ""
    for row, (name_entry, *entries) in zip(comparison.rows, table.rows, strict=True):
        cells = [comparison.cells.get((row, column)) for column in comparison.columns]
        found = [marks(cell, metric) if cell else "" for cell in cells]
        rows.append(
            [name_entry, *(with_marks(*pair, meanings(comparison)) for pair in zip(entries, found, strict=True))]
        )
        used += "".join(found)
    references = reference_rows(comparison)
    for label, cells_by_column in references.items():
        entries = [
            score_entry(cells_by_column.get(c), metric, comparison.decimals(metric, c)) for c in comparison.columns
        ]
        rows.append([Entry(label), *entries])
    notes = [_REFERENCES[label] for label in references]
    notes += [f"A score marked {mark} {meaning}." for mark, meaning in meanings(comparison).items() if mark in used]
    notes = [*table.notes, *notes, *captions.caveats(comparison)]
    return replace(table, rows=rows, notes=notes, metric=metric, rules=[len(comparison.rows)])


def with_marks(found: Entry, given: str, texts: dict[str, str]) -> Entry:
    remark = "; ".join(filter(None, [found.remark, *(texts[mark] for mark in given)]))
    return replace(found, text=f"{found.text} {given}".rstrip(), remark=remark)


def with_divergence(table: Table, comparison: Comparison, places: Iterable[int], metric: str | None = None) -> Table:
    """For a table other than the plain scores: a mark on each entry in these columns that rests on a diverged fold.

    Notes name those cells. If the table is of a `metric`, they also give all marks of the user's own models.
    """
    by_name = {row.marked: row for row in comparison.rows}
    datasets = table.datasets_by_column
    rows = [list(line) for line in table.rows]
    for place in places:
        for line in rows:
            cells = [comparison.cells.get((by_name[line[0].text], column)) for column in datasets[place]]
            if line[place] != ABSENT and any(cell and cell.diverged for cell in cells):
                line[place] = with_marks(line[place], DIVERGED, meanings(comparison))
    listed = replace(comparison, rows=[by_name[name] for name in dict.fromkeys(line[0].text for line in rows)])
    notes = cautions(listed, dict.fromkeys(column for own in datasets for column in own), metric)
    if rows != table.rows:
        notes.insert(0, f"A score marked {DIVERGED} {meanings(comparison)[DIVERGED]}.")
    return replace(table, rows=rows, notes=[*table.notes, *notes])


def problems(comparison: Comparison, most: int = 8) -> list[str]:
    """Why each cell that is not whole has no score."""
    broken = [(place, cell) for place, cell in comparison.cells.items() if not cell.whole]
    notes = [
        f"No score for {captions.listed((f'{row.label} on {column.label}' for (row, column), _ in found), 6)}: {reason}"
        for reason, found in grouped(broken, lambda item: item[1].reason).items()
    ]
    return notes[:most] + [f"{len(notes) - most} more reasons are in the CSV tables."] * (len(notes) > most)
