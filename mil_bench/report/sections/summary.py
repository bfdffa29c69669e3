"""Mean scores and ranks, per domain and overall."""

from dataclasses import replace
from functools import partial

import pandas as pd

from mil_bench.metrics import METRICS
from mil_bench.report import captions
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Picture, Section, Table, digits, number
from mil_bench.report.figures.scores import violins
from mil_bench.report.ranking import Ranking
from mil_bench.report.references import DIVERGED, cautions, marks, with_cautions
from mil_bench.report.scores import by_row, with_best, with_divergence


def section(context: Context, findings: list[str]) -> Section:
    main, first = context.main, context.rankings[0]
    extent = f"{captions.count(len(main.rows), 'model')} on {captions.count(len(main.columns), 'dataset')}."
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
        caption = (
            f"One dot a dataset, for {first.extent}; a bar marks the median. {captions.setting(main, first.metric)}"
        )
        heading, caption = METRICS[first.metric].heading, " ".join([caption, *first.notes]) + captions.marks(main)
        caption = with_cautions(caption, main, main.labelled(first.block.columns))
        draw = partial(violins, first.block.loc[first.mean_ranks.index], heading, context.looks)
        found.pictures.append(Picture(f"violin-{first.metric}", f"{heading} over datasets", caption, draw))
    return found


def _leader(ranking: Ranking) -> str:
    ranks, means = ranking.standing, ranking.by_family(ranking.block)
    top = means[(ranking.sign * means).idxmax()]
    tied = [label for label, value in means.items() if digits(value, ranking.style) == digits(top, ranking.style)]
    highest = f"the best mean, {top:z{ranking.style}}, belongs to {captions.listed(tied)}"
    leaders = captions.listed(ranks.index[ranks == ranks.min()])
    best = f", and the best mean rank, {ranks.min():.2f}, to {leaders}" * (ranking.block.shape[1] > 1)
    weights = f", with their {ranking.families.nunique()} families weighted equally" * ranking.uneven
    outcome = f"the best mean rank, {ranks.min():.2f}, belongs to {leaders}" if ranking.mixes_units else highest + best
    return f"{METRICS[ranking.metric].heading}, for {ranking.extent}{weights}: {outcome}."


def _table(context: Context, ranking: Ranking) -> Table:
    main, versus, labels = context.main, context.versus.label, ranking.standing.index
    domains = main.domains(ranking.block.columns)
    scopes = {"overall": list(ranking.block.columns), **(domains if len(domains) > 1 else {})}

    def averages(values: pd.Series, style: str, lowest: bool) -> list[Entry]:
        return with_best([number(value, style) for value in values[labels]], lowest)

    def outcome(label: str) -> Entry:
        gaps = ranking.sign * ranking.differences(versus, label)
        tally = f"{(gaps > 0).sum()} / {(gaps == 0).sum()} / {(gaps < 0).sum()}"
        return ABSENT if label == versus else Entry(tally)

    columns, weights = {}, ""
    if ranking.uneven:
        if not ranking.mixes_units:
            columns["Mean, families equal"] = averages(
                ranking.by_family(ranking.block), ranking.style, lowest=ranking.sign < 0
            )
        columns["Rank, families equal"] = averages(ranking.standing, ".2f", lowest=True)
        weights = (
            f" Datasets cut from one corpus are one family. The rows are in the order of the rank that weights the "
            f"{ranking.families.nunique()} families equally. Columns that do not say so weight each dataset equally."
        )
    for scope, datasets in scopes.items():
        if not ranking.mixes_units:
            columns[f"Mean, {scope}"] = averages(
                ranking.block[datasets].mean(axis=1), ranking.style, lowest=ranking.sign < 0
            )
        columns[f"Rank, {scope}"] = averages(ranking.ranks[datasets].mean(axis=1), ".2f", lowest=True)
        if scope == "overall":
            firsts = (ranking.ranks == ranking.ranks.min()).sum(axis=1)
            columns["Times best"] = [number(firsts[label], ".0f") for label in labels]
            columns[f"{versus} wins / ties / losses"] = [outcome(label) for label in labels]
    sizes = ", ".join(f"{domain} {len(datasets)}" for domain, datasets in domains.items())
    what = "Mean rank" if ranking.mixes_units else "Mean score and mean rank"
    caption = (
        f"{captions.setting(main, ranking.metric)} {what} over datasets ({sizes}); rank 1 is the "
        f"best. Wins, ties and losses are those of {versus} against the row, on every dataset where both are whole."
        + weights
        + captions.marks(main)
    )
    rows = by_row([main.row(label) for label in labels], list(columns.values()))
    name, title = f"summary-{ranking.metric}", f"Summary: {METRICS[ranking.metric].heading}"
    table = Table(name, title, caption, ["Model", *columns], rows, [*ranking.notes, *main.notes], together=2)
    lowest = [name for name in columns if name.startswith(("Rank", "Mean") if ranking.sign < 0 else "Rank")]
    table = replace(table, metric=ranking.metric, lowest_first=lowest).over(main.labelled(ranking.scored))
    return with_divergence(table, main, [1], ranking.metric)
