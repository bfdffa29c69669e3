"""The top of a report: who leads, by how much, whether that is more than chance, and the leaderboard."""

from dataclasses import replace

import pandas as pd

from mil_bench.metrics import METRICS
from mil_bench.report import captions, stats
from mil_bench.report.cells import Row
from mil_bench.report.context import Context
from mil_bench.report.document import Answer, Entry, Table, number
from mil_bench.report.ranking import Ranking
from mil_bench.report.references import faults
from mil_bench.report.scores import by_row, with_best, with_divergence
from mil_bench.report.sections.intervals import paired_difference
from mil_bench.report.sections.significance import Tests


def answer(context: Context, ranking: Ranking) -> Answer:
    main, block, heading = context.main, ranking.block, METRICS[ranking.metric].heading
    if block.empty:
        why = captions.withheld_scores(main, ranking.metric) or [f"No model has a whole result for {heading}."]
        return Answer(ranking.metric, heading, why, None, {})
    columns = main.labelled(block.columns)
    scores = {
        "sign": ranking.sign,
        "decimals": ranking.decimals,
        "rankColumn": 1 if ranking.mixes_units else 2,
        "datasets": [{"family": column.family, "group": column.group} for column in columns],
        "models": [[label, values] for label, values in zip(block.index, block.to_numpy().tolist(), strict=True)],
    }
    return Answer(ranking.metric, heading, _sentences(context, ranking), _leaderboard(context, ranking), scores)


def _sentences(context: Context, ranking: Ranking) -> list[str]:
    ranks, means, several = ranking.standing, ranking.by_family(ranking.block), ranking.block.shape[1] > 1
    heading, (leader, *others) = METRICS[ranking.metric].heading, map(context.main.row, ranks.index)

    def figures(row: Row) -> str:
        if ranking.mixes_units:
            return f"mean rank {ranks[row.label]:.2f} by {heading}"
        return f"{heading} {means[row.label]:z{ranking.style}}" + f", mean rank {ranks[row.label]:.2f}" * several

    if not others:
        return [f"{leader.label} is the only model to rank: {figures(leader)}.", *_caveats(context, ranking, leader)]
    tests, second, versus = Tests.of(replace(context, versus=leader), ranking), others[0], context.versus
    gap, rank_gap = ranking.sign * (means[leader.label] - means[second.label]), ranks.iloc[1] - ranks.iloc[0]
    lead = f"{leader.label} leads{' by mean rank' * several} ({figures(leader)}). {second.label} is next"
    if not rank_gap:
        first = captions.listed(ranks.index[ranks == ranks.iloc[0]], 5)
        lead = f"{first} share the lead. {leader.label} has {figures(leader)}"
    elif ranking.mixes_units:
        lead += f", {rank_gap:.2f} ranks behind"
    elif several:
        side = "behind" if gap >= 0 else "ahead"
        lead += f", {rank_gap:.2f} ranks behind and {abs(gap):{ranking.style}} {side} in {heading}"
    else:
        lead += f", {gap:{ranking.style}} behind"
    best = (ranking.sign * means).idxmax()
    if not ranking.mixes_units and ranking.sign * (means[best] - means[leader.label]) > 0:
        lead += f". The best mean, {means[best]:z{ranking.style}}, is that of {best}"
    sentences = [f"{lead}.", _evidence(tests, second)]
    if versus.label in ranks.index and versus != leader:
        place = int((ranks < ranks[versus.label]).sum()) + 1
        sentences.append(f"{versus.label} is in place {place} of {len(ranks)} ({figures(versus)}).")
        sentences[-1] += f" {_evidence(tests, versus)}" * (versus != second)
    return sentences + _caveats(context, ranking, leader)


def _evidence(tests: Tests, other: Row) -> str:
    """By the test over datasets, or with too few for it by each dataset's interval."""
    main, leader, metric = tests.context.main, tests.context.versus, tests.ranking.metric
    pair = f"The difference between {leader.label} and {other.label}"
    if other.label in tests.wilcoxon:
        verdict, p = tests.verdict(other.label), tests.adjusted[other.label]
        outcome = {"undecided": "not significant", "better": "significant"}.get(verdict)
        outcome = outcome or f"significant, and in favour of {other.label} when every dataset counts alike"
        return f"{pair} is {outcome} (Wilcoxon's test with Holm's correction, p = {p:.2g})."
    gaps = [
        paired_difference(main.cells.get((leader, c)), main.cells.get((other, c)), metric, main.decimals(metric, c))
        for c in main.columns
    ]
    gaps = [gap for gap in gaps if gap.spread is not None or gap.interval]
    if not gaps:
        return f"{pair} cannot be tested, as they have no folds in common."
    if len(gaps) == 1:
        return f"{pair} is {'significant' if gaps[0].bold else 'not significant'}: its 95% interval is {gaps[0].text}."
    sides = [tests.ranking.sign * (gap.value or 0) > 0 for gap in gaps if gap.bold]
    return (
        f"{pair} is significant on {len(sides)} of {len(gaps)} datasets, by 95% intervals"
        + f", and on {sum(sides)} in favour of {leader.label}" * bool(sides)
        + f". A test over datasets needs {stats.FEWEST_DATASETS}."
    )


def _caveats(context: Context, ranking: Ranking, leader: Row) -> list[str]:
    main, model = context.main, leader.model
    found = [f"{leader.label} sees the test bags, without their labels."] * model.transductive
    found += [f"{leader.label} ran without its parts that need classes."] * model.reduced
    found += [f"{leader.label}: {text}" for text in model.caveats]
    found += faults(main, leader, ranking.metric, main.columns)
    found += captions.doubts(main.columns)
    found += ["Every epoch was chosen on the test fold, so all scores are optimistic."] * (main.protocol == "paper")
    return [f"Caveat: {' '.join(found)}"] * bool(found)


def _leaderboard(context: Context, ranking: Ranking) -> Table:
    main, labels, heading = context.main, ranking.standing.index, METRICS[ranking.metric].heading

    def scores(means: pd.Series) -> list[Entry]:
        return with_best([number(value, ranking.style) for value in means[labels]], ranking.sign < 0)

    header = ["Model", "Mean rank"]
    columns = [with_best([number(rank, ".2f") for rank in ranking.standing], lowest=True)]
    what = "The rank is a mean"
    if not ranking.mixes_units:
        header.insert(1, heading)
        columns.insert(0, scores(ranking.by_family(ranking.block)))
        what = "The score and the rank are means"
        if len(groups := main.domains(ranking.block.columns, by="group")) > 1:
            header += list(groups)
            columns += [scores(ranking.block[names].mean(axis=1)) for names in groups.values()]
    caption = (
        f"{ranking.extent}. {what} in which each family of datasets counts alike; rank 1 is the best, and the best of "
        f"a column is in bold. {captions.setting(main, ranking.metric)}{captions.marks(main)}"
    )
    rows = by_row([main.row(label) for label in labels], columns)
    table = Table(f"leaderboard-{ranking.metric}", f"Leaderboard: {heading}", caption, header, rows, ranking.notes)
    lowest = header if ranking.sign < 0 else ["Mean rank"]
    table = replace(table, metric=ranking.metric, lowest_first=lowest, families=header[3:])
    return with_divergence(table.over(main.labelled(ranking.block.columns)), main, [1], ranking.metric)
