"""The top of a report: who leads, by how much, whether that is more than chance, and the leaderboard."""

from dataclasses import replace

from mil_bench.report import captions, stats
from mil_bench.report.cells import Comparison, Row
from mil_bench.report.context import Context
from mil_bench.report.document import Answer, Table
from mil_bench.report.prose import joined, listed, said, when
from mil_bench.report.ranking import HeadToHead, Ranking, labels_by
from mil_bench.report.references import faults
from mil_bench.report.scores import best_of, by_row, with_divergence
from mil_bench.report.sections.intervals import paired_difference
from mil_bench.report.shortcut import leader_against_shortcut


def answer(context: Context, ranking: Ranking) -> Answer:
    block, heading = ranking.block, ranking.heading
    if block.empty:
        why = captions.withheld_scores(context.main, ranking.metric) or f"No model has a whole result for {heading}."
        return Answer(ranking.metric, heading, [why], None, {})
    scores = {
        "sign": ranking.sign,
        "decimals": ranking.decimals,
        "rankColumn": 1 if ranking.mixes_units else 2,
        "datasets": [{"family": column.family, "group": column.group} for column in ranking.columns],
        "models": [[label, values] for label, values in zip(block.index, block.to_numpy().tolist(), strict=True)],
    }
    return Answer(ranking.metric, heading, _sentences(context, ranking), _leaderboard(context.main, ranking), scores)


def _sentences(context: Context, ranking: Ranking) -> list[str]:
    main, versus = context.main, context.versus
    ranks, means = ranking.standing, ranking.overall
    several = len(ranking.columns) > 1
    leader, *others = map(main.row, ranks.index)

    def figures(row: Row) -> str:
        if ranking.mixes_units:
            return f"mean rank {ranks[row.label]:.2f} by {ranking.heading}"
        score = f"{ranking.heading} {means[row.label]:z{ranking.style}}"
        return score + when(several, f", mean rank {ranks[row.label]:.2f}")

    closing = leader_against_shortcut(main, ranking), _caveats(main, ranking, leader)
    if not others:
        return said(f"{leader.label} is the only model to rank: {figures(leader)}.", *closing)
    tests, second = HeadToHead(ranking, leader.label), others[0]
    gap, rank_gap = ranking.sign * (means[leader.label] - means[second.label]), ranks.iloc[1] - ranks.iloc[0]
    lead = f"{leader.label} leads{when(several, ' by mean rank')} ({figures(leader)}). {second.label} is next"
    if not rank_gap:
        first = listed(ranks.index[ranks == ranks.iloc[0]], 5)
        lead = f"{first} share the lead. {leader.label} has {figures(leader)}"
    elif ranking.mixes_units:
        lead += f", {rank_gap:.2f} ranks behind"
    elif several:
        side = "behind" if gap >= 0 else "ahead"
        lead += f", {rank_gap:.2f} ranks behind and {abs(gap):{ranking.style}} {side} in {ranking.heading}"
    else:
        lead += f", {gap:{ranking.style}} behind"
    best = (ranking.sign * means).idxmax()
    if not ranking.mixes_units and ranking.sign * (means[best] - means[leader.label]) > 0:
        lead += f". The best mean, {means[best]:z{ranking.style}}, is that of {best}"
    sentences = [f"{lead}.", _evidence(main, tests, second)]
    if versus.label in ranks.index and versus != leader:
        place = int((ranks < ranks[versus.label]).sum()) + 1
        evidence = _evidence(main, tests, versus) if versus != second else ""
        sentences.append(joined(f"{versus.label} is in place {place} of {len(ranks)} ({figures(versus)}).", evidence))
    return said(*sentences, *closing)


def _evidence(main: Comparison, tests: HeadToHead, other: Row) -> str:
    """Whether the leader differs from the other row: by the test over datasets, or else by each dataset's interval."""
    leader, metric = main.row(tests.versus), tests.ranking.metric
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
        + when(sides, f", and on {sum(sides)} in favour of {leader.label}")
        + f". A test over datasets needs {stats.FEWEST_DATASETS}."
    )


def _caveats(main: Comparison, ranking: Ranking, leader: Row) -> str:
    text = joined(
        when(leader.model.transductive, f"{leader.label} sees the test bags, without their labels."),
        when(leader.model.reduced, f"{leader.label} ran without its parts that need classes."),
        *(f"{leader.label}: {caveat}" for caveat in leader.model.caveats),
        *faults(main, leader, main.columns, ranking.metric),
        *captions.doubts(main.columns),
        when(main.protocol.picks_on_test, "Every epoch was chosen on the test fold, so all scores are optimistic."),
    )
    return when(text, f"Caveat: {text}")


def _leaderboard(main: Comparison, ranking: Ranking) -> Table:
    labels, lower = ranking.standing.index, ranking.sign < 0
    columns = [("Mean rank", best_of(ranking.standing, ".2f", lowest=True))]
    if not ranking.mixes_units:
        columns.insert(0, (ranking.heading, best_of(ranking.overall[labels], ranking.style, lower)))
        if len(groups := labels_by(ranking.columns, "group")) > 1:
            for group, names in groups.items():
                columns.append((group, best_of(ranking.block.loc[labels, names].mean(axis=1), ranking.style, lower)))
    what = "The rank is a mean" if ranking.mixes_units else "The score and the rank are means"
    caption = (
        f"{ranking.extent}. {what} in which each family of datasets counts alike; rank 1 is the best, and the best of "
        f"a column is in bold. {joined(captions.setting(main, ranking.metric), captions.marks(main))}"
    )
    header = ["Model", *(heading for heading, _ in columns)]
    rows = by_row(map(main.row, labels), (entries for _, entries in columns))
    table = Table(f"leaderboard-{ranking.metric}", f"Leaderboard: {ranking.heading}", caption, header, rows)
    lowest = header if lower else ["Mean rank"]
    table = replace(table, notes=ranking.notes, metric=ranking.metric, lowest_first=lowest, families=header[3:])
    return with_divergence(table.over(ranking.columns), main, [1])
