"""One table for a paper, with its rows, columns and names as its author wants them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import gcd

from mil_bench.common.errors import unknown
from mil_bench.common.text import plain_name
from mil_bench.metrics import METRICS
from mil_bench.report import captions, cohorts, stats
from mil_bench.report.bibliography import Bibliography
from mil_bench.report.cells import Column, Comparison, Row
from mil_bench.report.collect import assignments, flags_of
from mil_bench.report.document import ABSENT, Entry, Table, number
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import count, listed, said, when, with_and
from mil_bench.report.ranking import HeadToHead, Ranking
from mil_bench.report.references import DIVERGED, NO_BETTER, marks, meanings
from mil_bench.report.scores import legend, problems, score_entry, with_best, with_marks
from mil_bench.report.sections.intervals import paired_difference
from mil_bench.report.shortcut import shortcut_note

WORSE, BETTER = "•", "◦"
_VERDICTS = {"better": WORSE, "worse": BETTER, "undecided": ""}  # from that on `versus` to the other row's mark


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


@dataclass(frozen=True)
class Line:
    """A dataset, the mean or the rank, under one metric."""

    title: str
    heading: str  # the metric's
    entries: list[Entry]  # one for each model
    datasets: list[Column]  # those whose results it holds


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
    return replace(comparison, rows=list(rows.values()), columns=list(columns.values()), cells=cells)


def _for_print(column: Column) -> Column:
    """With its doubts as bare findings: no name of a check, and no patient's id."""
    return replace(column, accepted=tuple(("", captions.without_examples(text)) for _, text in column.accepted))


def _scores(comparison: Comparison, column: Column, metric: str, layout: Layout, texts: dict[str, str]) -> list[Entry]:
    sign = METRICS[metric].sign
    base = comparison.cells.get((layout.versus, column)) if layout.versus else None
    decimals = comparison.decimals(metric, column)
    flags = cohorts.unlabelled_flags(comparison, column)
    entries = []
    for row, cell in zip(comparison.rows, comparison.down(column), strict=True):
        found = score_entry(cell, metric, decimals)
        if cell and not layout.spread and found.value is not None:
            folds = when(found.remark, f" ({len(cell.scores(metric))})")
            found = Entry(found.text.split()[0] + folds, found.value, remark=found.remark)
        if flags.get(row.label):  # for CSV, which has no notes under it
            found = replace(found, remark="; ".join(said(found.remark, assignments(flags[row.label]))))
        gap = paired_difference(base, cell, metric)
        mark = when(gap.bold, WORSE if sign * (gap.value or 0) > 0 else BETTER)
        entries.append(with_marks(found, mark + marks(cell, metric), texts))
    return with_best(entries, sign < 0, second=True)


def _divergence(comparison: Comparison, ranking: Ranking, row: Row) -> str:
    """The mark for a row's mean or rank, if a diverged fold is part of it."""
    cells = comparison.across(row, ranking.columns).values()
    return when(row.label in ranking.block.index and any(cell.diverged for cell in cells), DIVERGED)


def _ranks(comparison: Comparison, ranking: Ranking, texts: dict[str, str]) -> list[Entry]:
    ranks = {row: number(ranking.standing.get(row.label), ".2f") for row in comparison.rows}
    entries = [with_marks(rank, _divergence(comparison, ranking, row), texts) for row, rank in ranks.items()]
    return with_best(entries, lowest=True, second=True)


def _means(comparison: Comparison, ranking: Ranking, layout: Layout, texts: dict[str, str]) -> list[Entry]:
    if ranking.mixes_units:
        return [Entry("n/a", remark="each dataset has its own unit")] * len(comparison.rows)
    tests = HeadToHead(ranking, layout.versus.label) if layout.versus else None
    entries = []
    for row in comparison.rows:
        mean = number(ranking.overall.get(row.label), ranking.style)
        mark = _VERDICTS[tests.verdict(row.label)] if tests and mean != ABSENT else ""
        entries.append(with_marks(mean, mark + _divergence(comparison, ranking, row), texts))
    return with_best(entries, ranking.sign < 0, second=True)


def _unranked(ranking: Ranking, names: Mapping[str, str]) -> list[str]:
    """Notes on the models and on the datasets that a mean and a rank leave out."""
    whole, block = ranking.means, ranking.block
    notes = []
    for noun, every, kept in (("model", whole.index, block.index), ("dataset", whole.columns, block.columns)):
        if lacking := [names.get(label, label) for label in every if label not in kept]:
            notes.append(
                f"So that every model is judged on the same datasets, the mean and the rank of {ranking.heading} leave "
                f"out {count(len(lacking), noun)}: {listed(lacking)}."
            )
    return notes


def _summaries(
    comparison: Comparison, layout: Layout, texts: dict[str, str], named: dict[Column, Column]
) -> tuple[list[Line], list[str]]:
    """The means and ranks, which never span two tasks or take in an external cohort, and their notes."""
    if not (layout.mean or layout.rank):
        return [], []
    own = [column for column in comparison.columns if not column.trained_on]
    means, ranks = [], []
    notes = [when(len(own) < len(comparison.columns), "External cohorts are not in the mean or the rank.")]
    for task, columns in grouped(own, lambda column: column.task).items():
        if len(columns) == 1 < len(own):
            notes.append("A task with a single dataset has no mean or rank.")
            continue
        part = comparison.only(columns)
        rankings = [Ranking.of(part, metric) for metric in layout.metrics if METRICS[metric].task == task]
        for ranking in rankings:
            ranked = [named[column] for column in ranking.columns]
            if layout.mean and not all(each.mixes_units for each in rankings):
                means.append(Line("Mean", ranking.heading, _means(part, ranking, layout, texts), ranked))
            if layout.rank:
                ranks.append(Line("Rank", ranking.heading, _ranks(part, ranking, texts), ranked))
            notes += _unranked(ranking, layout.names)
            unit = f"{ranking.heading} is in each dataset's own unit, so it is ranked and not averaged."
            notes.append(when(ranking.mixes_units, unit))
            notes.append(when(ranking.uneven, "In the mean and the rank, each family of datasets counts alike."))
    return [*means, *ranks], notes


def _caption(shown: list[Entry], layout: Layout) -> str:
    """Two sentences at most. All else is in the notes, or in the methods paragraph."""
    parts = said(
        "Mean ± standard deviation over folds" if any(each.spread is not None for each in shown) else "Mean over folds",
        when(any(each.interval for each in shown), "in square brackets, a single test set's 95% bootstrap interval"),
        when(any(each.seed_spread is not None for each in shown), "in parentheses, ± standard deviation over seeds"),
    )
    lower = [METRICS[metric].heading for metric in layout.metrics if METRICS[metric].lower_is_better]
    best = "The best" + when(lower, f" (for {listed(lower)}, the lowest)")
    return f"{'; '.join(parts)}. {best} is in bold, and the second underlined."


def paper_table(comparison: Comparison, layout: Layout) -> Table:
    """The table, with rows and columns in the comparison's order, but for `layout.ours`, which come last."""
    others = [row for row in comparison.rows if row not in layout.ours]
    comparison = replace(comparison, rows=[*others, *layout.ours])
    tasks = {column.task for column in comparison.columns}
    layout = replace(layout, metrics=[metric for metric in layout.metrics if METRICS[metric].task in tasks])
    names = layout.names
    versus = names.get(layout.versus.label, layout.versus.label) if layout.versus else ""
    texts = {WORSE: f"is significantly worse than {versus}", BETTER: f"is significantly better than {versus}"}
    texts |= {mark: text.replace("majority row", "majority class") for mark, text in meanings(comparison).items()}
    if len(tasks) > 1:
        texts[NO_BETTER] = "is no better than a constant prediction"

    as_named = under_new_names(comparison, names)
    named = dict(zip(comparison.columns, map(_for_print, as_named.columns), strict=True))
    scores = [
        Line(named[c].label, METRICS[metric].heading, _scores(comparison, c, metric, layout, texts), [named[c]])
        for c in comparison.columns
        for metric in layout.metrics
        if METRICS[metric].task == c.task
    ]
    summaries, summary_notes = _summaries(comparison, layout, texts, named)
    shown = [each for line in (*scores, *summaries) for each in line.entries]
    over_datasets = any(line.title == "Mean" and len(line.datasets) >= stats.FEWEST_DATASETS for line in summaries)
    notes = [
        *cohorts.designs(as_named),
        *captions.shortcuts({name for cell in comparison.cells.values() for name in flags_of(cell.records[0])}),
        *cohorts.cautions(as_named),
        *captions.shared_groups(as_named),
        *comparison.notes,
        *problems(as_named),
        *(captions.withheld_scores(as_named, metric) for metric in layout.metrics),
        shortcut_note(as_named, layout.metrics),
        *summary_notes,
        captions.marks(comparison),
        when(ABSENT in shown, "A dash marks a cell with no result."),
        when(any("defined in" in e.remark for e in shown), "Brackets give the folds in which a score is defined."),
        *legend([shown], texts),
        when(versus, _significance(versus, over_datasets)),
    ]
    models = [row.marked.replace(row.label, names.get(row.label, row.label), 1) for row in comparison.rows]
    table = _arranged(scores, summaries, models, layout)
    if layout.transposed:
        table = table.over(list(named.values()))
    title = f"{with_and(METRICS[metric].heading for metric in layout.metrics)} of each model"
    title += " on each dataset" if len(named) > 1 else f" on {as_named.columns[0].label}"
    table = replace(table, title=title, caption=_caption(shown, layout), notes=said(*dict.fromkeys(notes)))
    if not layout.cite:
        return table
    keys = Bibliography.of(comparison)
    cites = {m: keys.models[r.label] for m, r in zip(models, comparison.rows, strict=True) if r.label in keys.models}
    return replace(table, cites=cites, sources=keys.datasets)


def _significance(versus: str, over_datasets: bool) -> str:
    return (
        f"A difference from {versus} is significant where its paired 95% interval excludes zero (the corrected "
        "resampled t-test, or on one test set a bootstrap), with no correction for the number of comparisons"
        + when(over_datasets, "; for a mean, by Wilcoxon's test over datasets with Holm's correction")
        + "."
    )


def _arranged(scores: list[Line], summaries: list[Line], models: list[str], layout: Layout) -> Table:
    lines = [*scores, *summaries]
    several = len(layout.metrics) > 1
    if layout.transposed:
        rows = [[Entry(line.title + when(several, f", {line.heading}")), *line.entries] for line in lines]
        return Table("results", "", "", ["Dataset", *models], rows, rules=[len(scores)])
    rows = [[Entry(model), *(line.entries[place] for line in lines)] for place, model in enumerate(models)]
    header = ["Model", *(line.heading if several else line.title for line in lines)]
    upper = ["", *(line.title for line in lines)] if several else []
    together = gcd(*Counter(METRICS[metric].task for metric in layout.metrics).values())
    table = Table("results", "", "", header, rows, together=together, upper=upper)
    return replace(table, rules=[len(models) - len(layout.ours)], behind=[line.datasets for line in lines])
