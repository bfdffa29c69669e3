"""Mean scores and ranks, per domain and overall."""

from dataclasses import replace
from functools import partial

import pandas as pd

from mil_bench.report import captions
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Picture, Section, Table, digits, number
from mil_bench.report.figures.scores import violins
from mil_bench.report.prose import count, joined, listed, when
from mil_bench.report.ranking import Ranking, labels_by
from mil_bench.report.references import DIVERGED, cautions, figure_caption, marks
from mil_bench.report.scores import best_of, by_row, with_divergence


def section(context: Context, findings: list[str]) -> Section:
    main, first = context.main, context.rankings[0]
    extent = f"{count(len(main.rows), 'model')} on {count(len(main.columns), 'dataset')}."
    found = Section("Summary", [f"{extent} {captions.setting(main)}"])
    found.text += captions.doubts(main.columns)
    if broken := sum(not cell.whole for cell in main.cells.values()):
        found.text.append(f"Failed or partial, and so without a score: {broken} of {len(main.cells)} cells.")
    if len(first.block) > 1:
        found.text += [" ".join([_leader(first), *first.notes]), *findings]
    if marked := sum(bool(marks(cell, first.metric).strip(DIVERGED)) for cell in main.cells.values()):
        found.text.append(
            f"Marked under Comparison as having learned little or nothing: {marked} of {len(main.cells)} cells."
        )
    found.text += cautions(main, main.columns)
    found.tables = [_table(context, ranking) for ranking in context.rankings if not ranking.block.empty]
    if first.block.shape[1] >= 3 and not first.mixes_units:
        about = f"One dot a dataset, for {first.extent}; a bar marks the median. {captions.setting(main, first.metric)}"
        caption = figure_caption(main, first.columns, about, *first.notes, captions.marks(main))
        draw = partial(violins, first.block.loc[first.mean_ranks.index], first.heading, context.looks)
        found.pictures.append(Picture(f"violin-{first.metric}", f"{first.heading} over datasets", caption, draw))
    return found


def _leader(ranking: Ranking) -> str:
    ranks, means = ranking.standing, ranking.overall
    top = digits(means[(ranking.sign * means).idxmax()], ranking.style)
    tied = [label for label, value in means.items() if digits(value, ranking.style) == top]
    leaders = listed(ranks.index[ranks == ranks.min()])
    if ranking.mixes_units:
        outcome = f"the best mean rank, {ranks.min():.2f}, belongs to {leaders}"
    else:
        outcome = f"the best mean, {top}, belongs to {listed(tied)}"
        outcome += when(len(ranking.columns) > 1, f", and the best mean rank, {ranks.min():.2f}, to {leaders}")
    weights = when(ranking.uneven, f", with their {ranking.families.nunique()} families weighted equally")
    return f"{ranking.heading}, for {ranking.extent}{weights}: {outcome}."


def _table(context: Context, ranking: Ranking) -> Table:
    main, versus = context.main, context.versus.label
    labels = ranking.standing.index
    domains = labels_by(ranking.columns, "domain")
    columns = {}

    def add_averages(scope: str, means: pd.Series, ranks: pd.Series) -> None:
        if not ranking.mixes_units:
            columns[f"Mean, {scope}"] = best_of(means[labels], ranking.style, lowest=ranking.sign < 0)
        columns[f"Rank, {scope}"] = best_of(ranks[labels], ".2f", lowest=True)

    def outcome(label: str) -> Entry:
        gaps = ranking.sign * ranking.differences(versus, label)
        tally = f"{(gaps > 0).sum()} / {(gaps == 0).sum()} / {(gaps < 0).sum()}"
        return ABSENT if label == versus else Entry(tally)

    if ranking.uneven:
        add_averages("families equal", ranking.overall, ranking.standing)
    add_averages("overall", ranking.block.mean(axis=1), ranking.mean_ranks)
    firsts = (ranking.ranks == ranking.ranks.min()).sum(axis=1)
    columns["Times best"] = [number(firsts[label], ".0f") for label in labels]
    columns[f"{versus} wins / ties / losses"] = [outcome(label) for label in labels]
    if len(domains) > 1:
        for domain, datasets in domains.items():
            add_averages(domain, ranking.block[datasets].mean(axis=1), ranking.ranks[datasets].mean(axis=1))
    sizes = ", ".join(f"{domain} {len(datasets)}" for domain, datasets in domains.items())
    what = "Mean rank" if ranking.mixes_units else "Mean score and mean rank"
    weights = (
        "Datasets cut from one corpus are one family. The rows are in the order of the rank that weights the "
        f"{ranking.families.nunique()} families equally. Columns that do not say so weight each dataset equally."
    )
    caption = joined(
        f"{captions.setting(main, ranking.metric)} {what} over datasets ({sizes}); rank 1 is the best.",
        f"Wins, ties and losses are those of {versus} against the row, on every dataset where both are whole.",
        when(ranking.uneven, weights),
        captions.marks(main),
    )
    rows = by_row(map(main.row, labels), columns.values())
    name, title = f"summary-{ranking.metric}", f"Summary: {ranking.heading}"
    table = Table(name, title, caption, ["Model", *columns], rows, [*ranking.notes, *main.notes], together=2)
    lowest = [name for name in columns if name.startswith(("Rank", "Mean") if ranking.sign < 0 else "Rank")]
    table = replace(table, metric=ranking.metric, lowest_first=lowest).over(main.labelled(ranking.scored))
    return with_divergence(table, main, [1])
