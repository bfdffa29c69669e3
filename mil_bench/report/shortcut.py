"""The `shortcut` row, and whether a dataset's best model is clearly above it."""

from collections.abc import Sequence

from mil_bench.metrics import METRICS
from mil_bench.report.cells import Cell, Column, Comparison, mean, on_commonest_folds
from mil_bench.report.document import Entry
from mil_bench.report.prose import joined, listed, when
from mil_bench.report.ranking import Ranking


def shortcut(cell: Cell) -> Cell | None:
    """A whole cell's folds with the shortcut's predictions. None if a fold was stored without them."""
    stored = [[record.shortcut[bag] for bag in record.test] for record in cell.records if record.shortcut]
    return cell.predicting(stored) if len(stored) == len(cell.records) else None


def shortcut_on(comparison: Comparison, column: Column) -> Cell | None:
    """On the commonest folds. Where rows differ in their training bags, it is that of the row with the most."""
    cells = [cell for cell in comparison.whole_cells(column).values() if all(r.shortcut for r in cell.records)]
    cells.sort(key=lambda cell: -sum(record.train_size for record in cell.records))
    return shortcut(on_commonest_folds(cells)) if cells else None


def _gaps(comparison: Comparison, metric: str) -> dict[Column, Entry]:
    """On each dataset that has a shortcut, the score of that dataset's best model less the shortcut's."""
    from mil_bench.report.sections.intervals import paired_difference  # which imports this module, through the tables

    gaps = {}
    for column in comparison.columns:
        if column.task != METRICS[metric].task:
            continue
        cells = {row: cell for row, cell in comparison.whole_cells(column).items() if len(cell.scores(metric))}
        if not cells:
            continue
        best = cells[min(cells, key=lambda row: (-METRICS[metric].sign * mean(cells[row].scores(metric)), row.label))]
        if rival := shortcut(best) or shortcut_on(comparison, column):
            gaps[column] = paired_difference(best, rival, metric, comparison.decimals(metric, column))
    return gaps


def _tested(gaps: dict[Column, Entry]) -> dict[Column, Entry]:
    return {column: gap for column, gap in gaps.items() if gap.spread is not None or gap.interval}


def _unclear(gaps: dict[Column, Entry], metric: str) -> list[Column]:
    """The datasets on which the interval does not exclude zero in the model's favour."""
    sign = METRICS[metric].sign
    return [column for column, gap in _tested(gaps).items() if not (gap.bold and sign * (gap.value or 0) > 0)]


def leader_against_shortcut(comparison: Comparison, ranking: Ranking) -> str:
    """A sentence that names the datasets whose own best model is not clearly above the shortcut, if there are any."""
    gaps = _gaps(comparison, ranking.metric)
    tested, unclear = _tested(gaps), _unclear(gaps, ranking.metric)
    untested = [column.label for column in gaps if column not in tested]
    sentence = ""
    if unclear:
        names = listed(column.label for column in unclear)
        sentence = (
            f"In {ranking.heading}, not even the best model is clearly better than the shortcut row, which sees "
            "only a bag's size and its instances' norms, on "
        )
        if len(tested) == 1:
            sentence += f"{names}: the 95% interval of their difference is {tested[unclear[0]].text}."
        else:
            sentence += f"{len(unclear)} of {len(tested)} datasets, by 95% intervals: {names}."
    return joined(
        sentence, when(untested, f"The best model cannot be tested against the shortcut row on {listed(untested)}.")
    )


def shortcut_note(comparison: Comparison, metrics: Sequence[str]) -> str:
    """The same verdict in one sentence, for a table that has no shortcut row and may mix tasks."""
    places = [
        listed(column.label for column in unclear) + when(metrics[1:], f" in {METRICS[metric].heading}")
        for metric in metrics
        if (unclear := _unclear(_gaps(comparison, metric), metric))
    ]
    return when(
        places,
        "Not even the best model shown is clearly better (paired 95% interval) than a small forest that sees only a "
        f"bag's size and its instances' norms, on {'; '.join(places)}.",
    )
