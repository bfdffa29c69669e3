"""The `shortcut` row, and whether the leading model is clearly above it."""

from mil_bench.report.cells import Cell, Column, Comparison, on_commonest_folds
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


def leader_against_shortcut(comparison: Comparison, ranking: Ranking) -> str:
    """A sentence that names the datasets on which the leader is not clearly above the shortcut, if there are any."""
    from mil_bench.report.sections.intervals import paired_difference  # which imports this module, through the tables

    if ranking.block.empty:
        return ""
    leader, metric = comparison.row(ranking.standing.index[0]), ranking.metric
    gaps = {}
    for column, cell in comparison.across(leader, ranking.columns).items():
        if rival := shortcut(cell) or shortcut_on(comparison, column):
            gaps[column.label] = paired_difference(cell, rival, metric, comparison.decimals(metric, column))
    tested = {label: gap for label, gap in gaps.items() if gap.spread is not None or gap.interval}
    unclear = [label for label, gap in tested.items() if not (gap.bold and ranking.sign * (gap.value or 0) > 0)]
    untested = [label for label in gaps if label not in tested]
    sentence = ""
    if unclear:
        sentence = (
            f"In {ranking.heading}, {leader.label} is not clearly better than the shortcut row, which sees "
            "only a bag's size and its instances' norms, on "
        )
        if len(tested) == 1:
            sentence += f"{unclear[0]}: the 95% interval of their difference is {tested[unclear[0]].text}."
        else:
            sentence += f"{len(unclear)} of {len(tested)} datasets, by 95% intervals: {listed(unclear)}."
    return joined(
        sentence, when(untested, f"{leader.label} cannot be tested against the shortcut row on {listed(untested)}.")
    )
