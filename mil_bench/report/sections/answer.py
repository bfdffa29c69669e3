"""The top of a report: which models cannot be told from the best, what the data could show, and the leaderboard."""

from dataclasses import replace
from functools import partial

import pandas as pd

from mil_bench.report import captions
from mil_bench.report.cells import Comparison, Row
from mil_bench.report.context import Context
from mil_bench.report.document import Answer, Picture, Section, digits
from mil_bench.report.estimates import paired_difference
from mil_bench.report.figures.scores import forest
from mil_bench.report.leaderboard import METHOD, behind_the_best, leaderboard, overall
from mil_bench.report.notes import sentences
from mil_bench.report.paper_table import score_table
from mil_bench.report.prose import count, joined, listed, said, when, with_and
from mil_bench.report.ranking import Ranking
from mil_bench.report.references import faults, figure_caption
from mil_bench.report.shortcut import against_shortcut

FEW = 5  # a larger group is counted in the headline, and named after it


def answer(context: Context, ranking: Ranking) -> Answer:
    """With one dataset, the comparison is the leaderboard."""
    main, metric, heading = context.main, ranking.metric, ranking.heading
    table = None
    if len(main.columns) == 1:
        by_score = replace(main, rows=ranking.best_first(main.rows))
        table = score_table(by_score, metric, intervals=True, versus=context.versus)
    elif not ranking.block.empty:
        table = leaderboard(main, ranking, context.versus)
    if ranking.block.empty:
        why = sentences(captions.withheld_scores(main, metric)) or [f"No model has a whole result for {heading}."]
        return Answer(metric, heading, why, table)
    shortcut = sentences(against_shortcut(main, metric), [column.label for column in main.columns])
    behind = behind_the_best(main, ranking)
    found = said(*_standing(behind, ranking, context.versus.label), *sentences(ranking.notes))
    found += said(_resolution(behind.margin[1:], ranking), *shortcut, _caveats(main, main.row(behind.index[0]), metric))
    return Answer(metric, heading, found, table)


def _size(value: float, ranking: Ranking) -> str:
    return f"{value:.0%}" if ranking.mixes_units else digits(value, ranking.style)


def _standing(behind: pd.DataFrame, ranking: Ranking, versus: str) -> list[str]:
    def scored(*labels: str) -> str:
        return with_and(f"{label} ({_size(behind.score[label], ranking)})" for label in labels)

    heading = ranking.heading + when(ranking.mixes_units, " as a share of the models' mean")
    best, *others = behind.index
    tied = list(behind.index[~(behind.gap > behind.margin)])
    if not others:
        return [f"{scored(best)} is the only model to rank by {heading}."]
    if tied == [best]:
        rivals = "the others that are ranked" if len(behind) < len(ranking.means) else "every other model"
        found = [f"{scored(best)} leads in {heading}, clear of {rivals}.", f"{scored(others[0])} is next."]
    elif len(tied) <= FEW:
        from_whom = "apart" if len(tied) == 2 else "from the best"
        found = [f"No one model leads in {heading}: {scored(*tied)} cannot be told {from_whom}."]
    else:
        found = [f"No one model leads in {heading}: {len(tied)} of {len(behind)} cannot be told from the best."]
        rest = [label for label in others if label not in tied]
        group = f"its peers are {with_and(tied[1:])}"
        if len(rest) < len(tied):
            group = f"only {with_and(rest)} {'are' if rest[1:] else 'is'} clearly behind"
        found.append(f"{scored(best)} has the best mean" + when(rest, f", and {group}") + ".")
    if versus in set(others) - set(tied):
        found.append(f"{scored(versus)} is clearly behind, in place {others.index(versus) + 2}.")
    return found


def _resolution(margins: pd.Series, ranking: Ranking) -> str:
    """How large a difference from the best these data could have shown."""
    untested = listed(margins.index[margins.isna()], 6)
    lacking = when(untested, f"No test against the best is possible for {untested}, for want of shared folds.")
    if not margins.max() > 0:
        return lacking or when(len(margins), "The differences are the same in every fold, so their error is unknown.")
    low, usual, high = (_size(value, ranking) for value in (margins.min(), margins.median(), margins.max()))
    allowing = f"They allow for {len(margins)} comparisons with the best, and so are wider than those in the tables."
    return joined(
        f"These data could have shown a difference of about {usual}{when(low != high, f' ({low} to {high}, by model)')}"
        f", by paired 95% intervals.",
        when(len(margins) > 1, allowing),
        lacking,
    )


def _caveats(main: Comparison, best: Row, metric: str) -> str:
    broken = sum(not cell.whole for cell in main.cells.values())
    text = joined(
        when(main.protocol.picks_on_test, "Every epoch was chosen on the test fold, so all scores are optimistic."),
        when(best.model.transductive, f"{best.label} sees the test bags, without their labels."),
        when(best.model.reduced, f"{best.label} ran without its parts that need classes."),
        *(f"{best.label}: {caveat}" for caveat in best.model.caveats),
        *sentences(faults(main, best, main.columns, metric)),
        *captions.named_doubts(main.columns),
        when(broken, f"Failed or partial, and so without a score: {broken} of {count(len(main.cells), 'cell')}."),
    )
    return when(text, f"Caveat: {text}")


def differences(context: Context) -> Section:
    pictures = [picture for ranking in context.rankings if (picture := _forest(context, ranking))]
    return Section(f"Differences from {context.versus.label}", pictures=pictures)


def _tabled_ends(main: Comparison, ranking: Ranking, label: str, versus: str) -> tuple[float, float] | None:
    """With one dataset, the interval that its table shows. On one test set, that is not a t interval."""
    if len(main.columns) > 1:
        return None
    first, second = (main.cells[main.row(each), ranking.columns[0]] for each in (label, versus))
    return paired_difference(first, second, ranking.metric).ends


def _forest(context: Context, ranking: Ranking) -> Picture | None:
    main, versus = context.main, context.versus.label
    if versus not in ranking.order or len(ranking.order) < 2:
        return None
    gaps = {label: overall(main, ranking, label, versus) for label in ranking.order if label != versus}
    ends = [(gap.value, *(_tabled_ends(main, ranking, label, versus) or gap.ends)) for label, gap in gaps.items()]
    heading = ranking.heading + when(ranking.mixes_units, ", as a share of the models' mean")
    draw = partial(forest, pd.DataFrame(ends, list(gaps), ["value", "low", "high"]), heading, versus, context.looks)
    about = f"Each model less {versus} on the same folds, with its 95% interval, which allows for one comparison only."
    method = when(len(ranking.columns) > 1, METHOD)
    caption = figure_caption(main, ranking.columns, about, method, *ranking.notes, metric=ranking.metric)
    return Picture(f"forest-{ranking.metric}", f"Differences from {versus}", caption, draw, ranking.metric)
