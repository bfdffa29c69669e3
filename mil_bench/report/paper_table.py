"""The table of scores, as a report shows it and as its author wants it for a paper."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import gcd
from typing import Any

from mil_bench.common.errors import unknown
from mil_bench.common.text import plain_name
from mil_bench.metrics import METRICS
from mil_bench.report import captions, cohorts
from mil_bench.report.bibliography import Bibliography
from mil_bench.report.cells import Cell, Column, Comparison, Row
from mil_bench.report.collect import assignments
from mil_bench.report.designs import unlabelled_flags
from mil_bench.report.document import ABSENT, Entry, Table, number, only_interval
from mil_bench.report.estimates import METHODS, paired_difference, with_its_interval
from mil_bench.report.grouping import grouped
from mil_bench.report.notes import Note, as_notes
from mil_bench.report.prose import said, when, with_and
from mil_bench.report.ranking import HeadToHead, Ranking
from mil_bench.report.references import DIVERGED, UNRANKED, marks, meanings, reference_rows
from mil_bench.report.scores import gaps, legend, score_entry, with_best, with_divergence, with_marks
from mil_bench.report.shortcut import against_shortcut

WORSE, BETTER = "•", "◦"
_VERDICTS = {"better": WORSE, "worse": BETTER, "undecided": ""}  # from that on `versus` to the other row's mark
STRESS = "in bold, and the second underlined"


@dataclass(frozen=True)
class Layout:
    metrics: Sequence[str]  # a column shows those of its task
    ours: Sequence[Row] = ()  # last, under a rule
    versus: Row | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # as `renamed` gives them
    spread: bool = True
    mean: bool = False
    rank: bool = False
    transposed: bool = False
    cite: bool = False
    scores: bool = True
    intervals: bool = False  # columns for each score's interval, and for its difference from `versus`
    unranked: Collection[str] = ()  # which of the rows `shortcut`, `majority` and the like follow the models
    stress: str = STRESS  # what the caption says of the best


@dataclass(frozen=True)
class Line:
    """A dataset, its intervals, the mean or the rank, under one metric."""

    title: str
    heading: str  # the metric's
    entries: list[Entry]  # one for each model
    datasets: list[Column]  # those whose results it holds
    lowest_first: bool


def renamed(comparison: Comparison, names: Mapping[str, str]) -> dict[str, str]:
    """The new names, by the label of a row or a column."""
    known = [(text, row.label) for row in comparison.rows for text in (row.model.spec, row.label)]
    known += [(text, column.label) for column in comparison.columns for text in (column.name, column.label)]
    external = {c: c.name.removeprefix(f"{c.trained_on} on ") for c in comparison.columns if c.trained_on}
    known += [(name, name) for name in external.values()]
    found: dict[str, str] = {}
    for asked, name in names.items():
        if not (labels := [label for text, label in known if plain_name(text) == plain_name(asked)]):
            raise unknown(
                "name", asked, [text for text, _ in known], "--rename takes a model or a dataset of the table."
            )
        found |= dict.fromkeys(labels, name)
    labels_of = {column.name: column.label for column in comparison.columns}
    for column, name in external.items():  # its label holds two names
        first = found.get(labels_of.get(column.trained_on, ""), column.trained_on)
        found.setdefault(column.label, column.label.replace(column.name, f"{first} on {found.get(name, name)}", 1))
    return found


def under_new_names(comparison: Comparison, names: Mapping[str, str]) -> Comparison:
    """With its rows and columns labelled as `renamed` gives them, for the sentences that name them."""
    rows = {row: replace(row, label=names.get(row.label, row.label)) for row in comparison.rows}
    if len(set(rows.values())) < len(rows):  # a row is known by its label
        rows = {row: row for row in rows}
    columns = {column: replace(column, label=names.get(column.label, column.label)) for column in comparison.columns}
    cells = {(rows[row], columns[column]): cell for (row, column), cell in comparison.cells.items()}
    ensembles = {columns[column]: cell for column, cell in comparison.ensembles.items() if column in columns}
    notes = tuple(
        Note(before, names.get(name, name), after) if names else Note(before, name, after, *rest)
        for before, name, after, *rest in comparison.own_notes
    )
    found = replace(comparison, rows=list(rows.values()), columns=list(columns.values()), cells=cells)
    return replace(found, ensembles=ensembles, notes=notes)


def _scores(comparison: Comparison, column: Column, metric: str, layout: Layout, texts: dict[str, str]) -> list[Entry]:
    sign = METRICS[metric].sign
    base = comparison.cells.get((layout.versus, column)) if layout.versus and not layout.intervals else None
    decimals = comparison.decimals(metric, column)
    flags = unlabelled_flags(comparison, column)
    entries = []
    for row, cell in zip(comparison.rows, comparison.down(column), strict=True):
        found = _score(cell, metric, decimals, layout)
        if flags.get(row):  # for CSV, which has no notes under it
            found = replace(found, remark="; ".join(said(found.remark, assignments(flags[row]))))
        gap = paired_difference(base, cell, metric)
        mark = when(gap.bold, WORSE if sign * (gap.value or 0) > 0 else BETTER)
        entries.append(with_marks(found, mark + marks(cell, metric), texts))
    return with_best(entries, sign < 0)


def _score(cell: Cell | None, metric: str, decimals: int, layout: Layout) -> Entry:
    found = score_entry(cell, metric, decimals)
    if layout.spread or cell is None or found.value is None:
        return found
    folds = when(found.remark, f" ({len(cell.scores(metric))})")
    return Entry(found.text.split()[0] + folds, found.value, remark=found.remark)


def _intervals(cells: list[Cell | None], base: Cell | None, metric: str, decimals: int) -> dict[bool, list[Entry]]:
    """By whether they are differences from `base`: the intervals of a column's cells. One test set has its own."""
    found, style = {}, f".{decimals}f"
    if not any(cell and cell.has_one_test_set for cell in cells):
        ends = (with_its_interval(cell, metric, style).ends if cell and cell.whole else None for cell in cells)
        found[False] = [only_interval(each, style) for each in ends]
    if base:
        found[True] = [paired_difference(cell, base, metric, decimals) for cell in cells]
    return {kind: entries for kind, entries in found.items() if set(entries) != {ABSENT}}


def _summary(
    comparison: Comparison, ranking: Ranking, texts: dict[str, str], kind: str, tests: HeadToHead | None = None
) -> Line:
    """Each row's Mean or Rank, with the verdict of any `tests`, and a mark if a diverged fold is part of it."""
    values, style, lowest = ranking.standing, ".2f", True
    if kind == "Mean":
        values, style, lowest = ranking.overall, ranking.style, ranking.sign < 0
    entries = []
    for row in comparison.rows:
        if kind == "Mean" and ranking.mixes_units:
            entries.append(Entry("n/a", remark="each dataset has its own unit"))
        elif row.label in values:
            mark = _VERDICTS[tests.verdict(row.label)] if tests else ""
            mark += when(comparison.has_diverged(row, ranking.columns), DIVERGED)
            entries.append(with_marks(number(values[row.label], style), mark, texts))
        else:
            entries.append(ABSENT)
    return Line(kind, ranking.heading, with_best(entries, lowest), ranking.columns, lowest)


def _summaries(comparison: Comparison, layout: Layout, texts: dict[str, str]) -> tuple[list[Line], list[Note | str]]:
    """The means and ranks, which never span two tasks or take in an external cohort, and their notes."""
    if not (layout.mean or layout.rank):
        return [], []
    own = [column for column in comparison.columns if not column.trained_on]
    means, ranks = [], []
    notes: list[Note | str] = [when(own != comparison.columns, "External cohorts are not in the mean or the rank.")]
    tasks = grouped(own, lambda column: column.task)
    for task, columns in tasks.items():
        if len(columns) == 1 < len(own):
            notes.append("A task with a single dataset has no mean or rank.")
            continue
        part = comparison.only(columns)
        rankings = [Ranking.of(part, metric) for metric in layout.metrics if METRICS[metric].task == task]
        for ranking in rankings:
            if layout.mean and not all(each.mixes_units for each in rankings):
                tests = HeadToHead(ranking, layout.versus.label) if layout.versus else None
                means.append(_summary(part, ranking, texts, "Mean", tests))
                if tests:
                    test = "A mean is marked by Wilcoxon's test over datasets, with Holm's correction."
                    notes.append(tests.too_weak or when(tests.adjusted, test))
            if layout.rank:
                ranks.append(_summary(part, ranking, texts, "Rank"))
            scope = when(len(tasks) > 1, f"For {task}: ")
            notes += [note._replace(before=scope + note.before) for note in as_notes(filter(None, ranking.notes))]
            notes.append(when(ranking.uneven, "In the mean and the rank, each family of datasets counts alike."))
    return [*means, *ranks], notes


def _caption(scores: list[Line], layout: Layout) -> list[Note | str]:
    """Two sentences. All else is in the notes, or in the methods paragraph."""

    def part(words: str, field: str, slot: str = "") -> list[Note]:
        lines = [line for line in scores if any(getattr(each, field) is not None for each in line.entries)]
        return [Note("", words, ".", dataset=line.datasets[0].label, slot=slot) for line in lines]

    return [
        *part("Mean ± standard deviation over folds", "spread", slot="mean"),
        Note("", "Mean over folds", ".", slot="mean"),
        *part("with a single test set's 95% bootstrap interval in square brackets", "interval"),
        *part("with ± standard deviation over seeds in parentheses", "seed_spread"),
        f"The best is {layout.stress}.",
    ]


def difference_note(versus: Row, in_bold: bool) -> Note:
    claim = "has ± half its 95% interval, or that in brackets, and is in bold" if in_bold else "is significant"
    where = "that excludes zero" if in_bold else "its 95% interval excludes zero"
    text = f"A paired difference from {versus.label} {claim} where {where}"
    return Note(f"{text}, with no correction for the number of comparisons.", row=versus.label)


def paper_table(comparison: Comparison, layout: Layout) -> Table:
    """The table, with rows and columns in the comparison's order, but for `layout.ours`, which come last."""
    order = [*(row for row in comparison.rows if row not in layout.ours), *layout.ours]
    comparison = under_new_names(replace(comparison, rows=order), layout.names)
    versus = comparison.rows[order.index(layout.versus)] if layout.versus else None
    tasks = {column.task for column in comparison.columns}
    layout = replace(layout, metrics=[name for name in layout.metrics if METRICS[name].task in tasks], versus=versus)
    texts = meanings(comparison)
    if versus:
        texts[WORSE], texts[BETTER] = (f"is significantly {side} than {versus.label}" for side in ("worse", "better"))
    unranked = {name: cells for name, cells in reference_rows(comparison).items() if name in layout.unranked}

    scores, lines = [], []
    for column, metric in product(comparison.columns, layout.metrics):
        if METRICS[metric].task != column.task:
            continue
        below, decimals = [cells.get(column) for cells in unranked.values()], comparison.decimals(metric, column)
        entries = _scores(comparison, column, metric, layout, texts)
        entries += [_score(cell, metric, decimals, layout) for cell in below]
        scores.append(Line(column.label, METRICS[metric].heading, entries, [column], METRICS[metric].lower_is_better))
        lines += scores[-1:] if layout.scores else []
        if layout.intervals:
            base = comparison.cells.get((versus, column)) if versus else None
            for paired, entries in _intervals([*comparison.down(column), *below], base, metric, decimals).items():
                title = f"less {versus.label}" if paired and versus else "95% interval"
                lines.append(replace(scores[-1], title=f"{column.label}, {title}", entries=entries))
    summaries, summary_notes = _summaries(comparison, layout, texts)
    summaries = [replace(line, entries=line.entries + [ABSENT] * len(unranked)) for line in summaries]

    names = [row.marked.replace(row.label, layout.names.get(row.label, row.label), 1) for row in order]
    table = _upright([*lines, *summaries], [*names, *unranked], layout)
    by_name = replace(comparison, rows=sorted(comparison.rows, key=lambda row: row.label))  # as a sort moves no note
    notes = [
        *captions.notes(by_name, *layout.metrics),
        *(cohorts.overlaps(comparison) if any(column.trained_on for column in comparison.columns) else ()),
        *gaps(by_name),
        *(note for metric in layout.metrics for note in against_shortcut(comparison, metric)),
        *(Note(f"{name} {UNRANKED[name]}. It is not ranked.", row=name) for name in unranked),
        *summary_notes,
        *legend(table, texts),
        difference_note(versus, layout.intervals) if versus else "",
        when(versus or layout.intervals, f"Intervals are by {METHODS}."),
    ]
    needs = {name: [row.label for row in order] for name in unranked if name == "ensemble"}
    if versus:
        needs |= {f"{column.label}, less {versus.label}": [versus.label] for column in comparison.columns}
    table = replace(table, rules=[len(order) - len(layout.ours), len(order)], needs=needs)
    if layout.transposed:
        table = replace(_transposed(table).over(table.datasets), rules=[len(lines)])
    table = replace(table, caption=_caption(scores, layout) if layout.scores else [], notes=notes)
    if not layout.cite:
        return table
    keys = Bibliography.of(comparison)
    cites = {m: keys.models[r.label] for m, r in zip(names, comparison.rows, strict=True) if r.label in keys.models}
    return replace(table, cites=cites, sources=keys.datasets)


def _upright(lines: list[Line], models: list[str], layout: Layout) -> Table:
    several = len(layout.metrics) > 1
    header = [line.heading if several else line.title for line in lines]
    return Table(
        "",
        with_and(METRICS[metric].heading for metric in layout.metrics),
        [],
        ["Model", *header],
        [[Entry(model), *(line.entries[place] for line in lines)] for place, model in enumerate(models)],
        behind=[line.datasets for line in lines],
        together=gcd(*Counter(METRICS[metric].task for metric in layout.metrics).values()),
        lowest_first=[name for name, line in zip(header, lines, strict=True) if line.lowest_first],
        upper=["", *(line.title for line in lines)] if several else [],
    )


def _transposed(table: Table) -> Table:
    models, *columns = zip(*table.rows, strict=True)
    names = [", ".join(pair) for pair in zip(table.upper, table.header, strict=False)] or table.header
    rows = [[Entry(name), *entries] for name, entries in zip(names[1:], columns, strict=True)]
    return Table("", table.subject, [], ["Dataset", *(model.text for model in models)], rows)


def score_table(comparison: Comparison, metric: str, name: str = "comparison", title: str = "", **more: Any) -> Table:
    """A report's table of one metric, with the unranked rows. `more` has further fields of its `Layout`."""
    ours = [row for row in comparison.rows if not row.model.built_in]
    table = paper_table(comparison, Layout(**{"metrics": [metric], "ours": ours, "unranked": UNRANKED, **more}))
    table = replace(table, name=f"{name}-{metric}", subject=when(title, f"{title}: ") + table.subject, metric=metric)
    return replace(table, background=captions.background(comparison))


def interval_tables(comparison: Comparison, metric: str, versus: Row, name: str, title: str) -> list[Table]:
    """What goes with a `score_table`: each score's interval, and its difference from `versus`. There may be neither."""
    table = score_table(comparison, metric, name, title, versus=versus, scores=False, intervals=True, unranked=())
    return [with_divergence(table, comparison, range(1, len(table.header)))] if table.header[1:] else []
