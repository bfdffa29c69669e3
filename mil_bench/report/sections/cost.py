"""Time cost and size."""

import statistics
from collections import Counter
from collections.abc import Sequence

from mil_bench.metrics import METRICS
from mil_bench.report import captions
from mil_bench.report.cells import Column, Comparison, Row
from mil_bench.report.collect import assignments, grouped
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Section, Table, number
from mil_bench.report.figures.cost import score_against_time, time_bars
from mil_bench.report.ranking import complete_block, left_out
from mil_bench.report.scores import by_row, problems
from mil_bench.report.timing import Cost, cost, timed_cells
from mil_bench.store.record import Record

Costs = dict[tuple[Row, Column], Cost]


def section(context: Context, timings: Sequence[Record] | None) -> Section:
    found, main = Section("Time cost"), context.main
    timed, source = main, captions.setting(main)
    if timings is not None:
        separate = timed_cells(main, timings)
        if any(cell.whole for cell in separate.cells.values()):
            changes = sorted({assignments(cell.records[0].overrides) or "defaults" for cell in separate.cells.values()})
            timed, source = separate, f"{source} Times come from a separate run ({'; '.join(changes)})."
        else:
            found.text.append("The separate timings hold none of these cells, so times come from the scored runs.")
    costs = {place: cost(cell, main.cells[place]) for place, cell in timed.cells.items() if cell.whole}
    if not costs:
        return Section(found.title)
    machines = [name for name, _ in Counter(each.machine for each in costs.values()).most_common()]
    tags = {name: f"M{index}" for index, name in enumerate(machines, 1)}
    where = f"Measured on {machines[0]}."
    if len(machines) > 1:
        legend = "; ".join(f"{tag}: {name}" for name, tag in tags.items())
        where = f"Times from different machines or worker counts do not compare. {legend}."
    notes = problems(timed)
    if mixed := [f"{row.label} on {column.label}" for (row, column), each in costs.items() if each.mixed]:
        notes.append(f"Run on several machines, and timed on the one with the most folds: {captions.listed(mixed, 6)}.")
    if short := sorted({row.label for (row, _), each in costs.items() if each.cut_short}):
        source += (
            f" It understates the time to train {captions.listed(short, 6)}, as fewer epochs also mean less work "
            "outside epochs there."
        )
    caption = f"{source} An epoch is the training pass alone; its time is the median over epochs and folds. {where}"
    found.tables = [_overview(timed, costs, tags, caption, notes), _by_dataset(timed, costs, tags, caption, notes)]
    others = " Cells from other machines or worker counts are not drawn." * (len(machines) > 1)
    comparable = {place: each for place, each in costs.items() if each.machine == machines[0]}
    _add_pictures(found, context, comparable, f"Measured on {machines[0]}.{others} {source}")
    return found


def _amount(value: float | None) -> Entry:
    return number(value, ",.0f" if value and value >= 100 else ".3g" if value and value >= 0.1 else ".3f")


def _overview(timed: Comparison, costs: Costs, tags: dict[str, str], caption: str, notes: list[str]) -> Table:
    rows = []
    for row in timed.rows:
        own = [costs[row, column] for column in timed.columns if (row, column) in costs]
        for name, group in grouped(own, lambda each: each.machine).items():
            times = [each.epoch_ms for each in group if each.epoch_ms is not None]
            rows.append(
                [
                    Entry(row.marked),
                    number(len(group), "d"),
                    _amount(statistics.median(times) if times else None),
                    _amount(statistics.median(each.setup for each in group)),
                    _amount(statistics.median(each.fit for each in group)),
                    number(statistics.median_low(each.parameters for each in group) or None, ",d"),
                    *[Entry(tags[name], remark=name)] * (len(tags) > 1),
                ]
            )
    header = ["Model", "Datasets", "Epoch (ms)", "Outside epochs (s)", "Training a fold (s)", "Parameters"]
    caption += (
        " Each figure is the median over the row's datasets, so compare rows with the same datasets. Training a fold "
        "is the time outside epochs plus the epochs of the scored run."
    )
    header += ["Machine"] * (len(tags) > 1)
    return Table("time", "Time cost", caption + captions.marks(timed), header, rows, notes)


def _by_dataset(timed: Comparison, costs: Costs, tags: dict[str, str], caption: str, notes: list[str]) -> Table:
    def entry(row: Row, column: Column) -> Entry:
        if (cell := timed.cells.get((row, column))) is None:
            return ABSENT
        if not cell.whole:
            return Entry(cell.status, remark=cell.reason)
        each = costs[row, column]
        shown = Entry("no epochs") if each.epoch_ms is None else _amount(each.epoch_ms)
        return Entry(f"{shown.text} {tags[each.machine]}", shown.value, remark=each.machine) if len(tags) > 1 else shown

    rows = by_row(timed.rows, [[entry(row, column) for row in timed.rows] for column in timed.columns])
    header = ["Model", *(column.label for column in timed.columns)]
    return Table("time-by-dataset", "Milliseconds an epoch", caption + captions.marks(timed), header, rows, notes, True)


def _add_pictures(found: Section, context: Context, costs: Costs, caption: str) -> None:
    main, ranking = context.main, context.rankings[0]
    epochs = main.frame({place: each.epoch_ms for place, each in costs.items() if each.epoch_ms}).dropna(how="all")
    block = complete_block(epochs)
    if len(block) > 1:
        panels = {domain: block[names].median(axis=1) for domain, names in main.domains(block.columns).items()}
        text = " ".join(
            [f"The median over each domain's datasets, on a log scale. {caption}", *left_out(epochs, block)]
        )
        found.pictures.append(time_bars(panels, context.looks, text))
    fits = main.frame({place: each.fit for place, each in costs.items() if each.fit}).where(ranking.means.notna())
    block = complete_block(fits)
    if len(block) > 1:
        scores = ranking.means.loc[block.index, block.columns].mean(axis=1)
        about = f"Mean score and median training time over {captions.count(block.shape[1], 'dataset')}. {caption}"
        text = " ".join([about, *left_out(fits, block)])
        found.pictures.append(
            score_against_time(METRICS[ranking.metric].heading, scores, block.median(axis=1), context.looks, text)
        )
