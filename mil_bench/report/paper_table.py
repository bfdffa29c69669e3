"""One table for a paper, with its rows, columns and names as its author wants them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mil_bench.common.errors import unknown
from mil_bench.common.text import plain_name
from mil_bench.metrics import METRICS
from mil_bench.report import captions, stats
from mil_bench.report.bibliography import Bibliography
from mil_bench.report.cells import Column, Comparison, Row
from mil_bench.report.document import ABSENT, Entry, Table, number
from mil_bench.report.prose import joined, said, when
from mil_bench.report.ranking import HeadToHead, Ranking
from mil_bench.report.references import DIVERGED, marks, meanings
from mil_bench.report.scores import legend, problems, score_entry, with_best, with_marks
from mil_bench.report.sections.intervals import paired_difference

WORSE, BETTER = "•", "◦"
_VERDICTS = {"better": WORSE, "worse": BETTER, "undecided": ""}  # from that on `versus` to the other row's mark


@dataclass(frozen=True)
class Layout:
    metrics: Sequence[str]
    ours: Sequence[Row] = ()  # last, under a rule
    versus: Row | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # as `renamed` gives them
    spread: bool = True
    mean: bool = False
    rank: bool = False
    transposed: bool = False
    cite: bool = False


def renamed(comparison: Comparison, names: Mapping[str, str]) -> dict[str, str]:
    """The new names, by the label of a row or a column."""
    known = [(text, row.label) for row in comparison.rows for text in (row.model.spec, row.label)]
    known += [(text, column.label) for column in comparison.columns for text in (column.name, column.label)]
    found: dict[str, str] = {}
    for asked, name in names.items():
        if not (labels := [label for text, label in known if plain_name(text) == plain_name(asked)]):
            raise unknown(
                "name", asked, [text for text, _ in known], "--rename takes a model or a dataset of the table."
            )
        found |= dict.fromkeys(labels, name)
    return found


def _scores(comparison: Comparison, metric: str, layout: Layout, texts: dict[str, str]) -> list[list[Entry]]:
    """A list of entries for each dataset."""
    columns, sign = [], METRICS[metric].sign
    for column in comparison.columns:
        base = comparison.cells.get((layout.versus, column)) if layout.versus else None
        decimals = comparison.decimals(metric, column)
        entries = []
        for cell in comparison.down(column):
            found = score_entry(cell, metric, decimals)
            if not layout.spread and found.value is not None:
                folds = found.text[found.text.index(" (") :] if found.remark else ""
                found = replace(found, text=found.text.split()[0] + folds, spread=None, interval=None)
            gap = paired_difference(base, cell, metric)
            mark = when(gap.bold, WORSE if sign * (gap.value or 0) > 0 else BETTER)
            entries.append(with_marks(found, mark + marks(cell, metric), texts))
        columns.append(with_best(entries, sign < 0, second=True))
    return columns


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


def paper_table(comparison: Comparison, layout: Layout) -> Table:
    """The table, with rows and columns in the comparison's order, but for `layout.ours`, which come last."""
    others = [row for row in comparison.rows if row not in layout.ours]
    comparison = replace(comparison, rows=[*others, *layout.ours])
    names = layout.names
    versus = names.get(layout.versus.label, layout.versus.label) if layout.versus else ""
    texts = {WORSE: f"is significantly worse than {versus}", BETTER: f"is significantly better than {versus}"}
    texts |= {mark: text.replace("majority row", "majority class") for mark, text in meanings(comparison).items()}

    # A line is a dataset, the mean or the rank, under one metric, with an entry for each model.
    lines: dict[tuple[int, str], dict[str, list[Entry]]] = {}
    notes = [*comparison.notes, *problems(comparison)]
    rankings = [Ranking.of(comparison, metric) for metric in layout.metrics]
    with_mean = layout.mean and not all(ranking.mixes_units for ranking in rankings)
    datasets = {c.label: replace(c, label=names.get(c.label, c.label)) for c in comparison.columns}
    behind: dict[tuple[int, str], list[Column]] = {}  # the datasets of each line, under their new names
    for ranking in rankings:
        metric, ranked = ranking.metric, [datasets[label] for label in ranking.block]
        scores = _scores(comparison, metric, layout, texts)
        found = [(column.label, entries, [column]) for column, entries in zip(datasets.values(), scores, strict=True)]
        if with_mean:
            found.append(("Mean", _means(comparison, ranking, layout, texts), ranked))
        if layout.rank:
            found.append(("Rank", _ranks(comparison, ranking, texts), ranked))
        if len(rankings) > 1:  # the caption says so for a single metric
            notes.append(captions.withheld_scores(comparison, metric))
        for place, (title, entries, columns) in enumerate(found):
            behind.setdefault((place, title), []).extend(columns)
            lines.setdefault((place, title), {})[ranking.heading] = entries
        if layout.mean or layout.rank:
            notes += [f"For the mean and the rank: {note}" for note in ranking.notes]
            notes.append(when(ranking.uneven, "In the mean and the rank, each family of datasets counts alike."))

    flat = [(title, heading, entries) for (_, title), line in lines.items() for heading, entries in line.items()]
    shown = [each for *_, entries in flat for each in entries]
    notes += [
        when(ABSENT in shown, "A dash marks a cell with no result."),
        when(any("defined in" in e.remark for e in shown), "Brackets give the folds in which a score is defined."),
        *legend([shown], texts),
        when(versus, _significance(versus, with_mean and len(comparison.columns) >= stats.FEWEST_DATASETS)),
    ]
    models = [row.marked.replace(row.label, names.get(row.label, row.label), 1) for row in comparison.rows]
    table = _arranged(flat, models, comparison, layout)
    if layout.transposed:
        table = table.over(list(datasets.values()))
    else:
        table = replace(table, behind=[columns for columns in behind.values() for _ in layout.metrics])
    caption = joined(
        captions.setting(comparison, layout.metrics[0] if len(rankings) == 1 else None),
        captions.spread(comparison) if layout.spread else "Means over folds.",
        "The best is in bold, and the second underlined.",
        captions.marks(comparison),
    )
    title = ", ".join(ranking.heading for ranking in rankings)
    table = replace(table, title=title, caption=caption, notes=said(*dict.fromkeys(notes)))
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


def _arranged(
    lines: list[tuple[str, str, list[Entry]]], models: list[str], comparison: Comparison, layout: Layout
) -> Table:
    several = len(layout.metrics) > 1
    if layout.transposed:
        rows = [[Entry(title + when(several, f", {heading}")), *entries] for title, heading, entries in lines]
        rules = [len(comparison.columns) * len(layout.metrics)]
        return Table("results", "", "", ["Dataset", *models], rows, rules=rules)
    rows = [[Entry(model), *(entries[place] for *_, entries in lines)] for place, model in enumerate(models)]
    header = ["Model", *(heading if several else title for title, heading, _ in lines)]
    upper = ["", *(title for title, *_ in lines)] if several else []
    rules = [len(models) - len(layout.ours)]
    return Table("results", "", "", header, rows, together=len(layout.metrics), upper=upper, rules=rules)
