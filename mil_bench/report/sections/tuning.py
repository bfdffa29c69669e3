"""What tuning gained, what it chose, and what the ensemble is made of."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mil_bench.metrics import METRICS
from mil_bench.report import captions
from mil_bench.report.cells import Cell, Comparison, mean
from mil_bench.report.collect import assignments
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Section, Table, number
from mil_bench.report.ranking import Ranking, complete_block
from mil_bench.report.scores import by_row, problems, with_divergence
from mil_bench.store.record import Tuning

_RANK = "Rank by family,"


def _tunings(cell: Cell | None) -> list[Tuning]:
    return [record.tuning for record in cell.records if record.tuning] if cell and cell.whole else []


def section(context: Context) -> Section:
    main, found = context.main, Section("Tuning")
    if any(map(_tunings, main.cells.values())):
        found.tables = [*(_gains(main, each) for each in context.rankings), _choices(main), _weights(main)]
    return found


def _gains(main: Comparison, ranking: Ranking) -> Table:
    metric, before = METRICS[ranking.metric], {}
    for place, cell in main.cells.items():
        if len(untuned := [each.default for each in _tunings(cell) if each.default]) == cell.expected:
            before[place] = mean(cell.predicting(untuned).scores(metric.name))
    default, tuned = main.frame(before), ranking.means
    styles = {column.label: f".{main.decimals(metric.name, column)}f" for column in main.columns}
    triples = [(label, default[label], tuned[label], style) for label, style in styles.items()]
    notes = problems(main)
    if (block := complete_block(tuned - default)).shape[1] > 1:
        families = main.families()[block.columns]
        old, new = (
            Ranking(metric.name, each, each.loc[block.index, block.columns], families) for each in (default, tuned)
        )
        triples.insert(0, (_RANK, old.standing, new.standing, ".2f"))
        if not new.mixes_units:
            triples.insert(0, ("Mean of families,", old.by_family(old.block), new.by_family(new.block), new.style))
        notes += new.notes
    header, columns = ["Model"], []
    for label, first, second, style in triples:
        header += [f"{label} default", f"{label} tuned", f"{label} change"]
        columns += [[number(value, style) for value in each.reindex(tuned.index)] for each in (first, second)]
        columns.append([number(gap, f"+{style}") for gap in (second - first).reindex(tuned.index)])
    caption = f"{captions.setting(main, metric.name)} Default: the same folds under fair.{captions.marks(main)}"
    title = f"Default against tuned: {metric.heading}"
    table = Table(f"tuning-{metric.name}", title, caption, header, by_row(main.rows, columns), notes, together=3)
    lowest = [name for name in header if metric.lower_is_better or name.startswith(_RANK)]
    table = replace(table, datasets=main.columns, metric=metric.name, lowest_first=lowest)
    return with_divergence(table.over(main.labelled(block.columns)), main, range(2, len(header), 3), metric.name)


def _choices(main: Comparison) -> Table:
    def chosen(tunings: list[Tuning]) -> Entry:
        counts = Counter(assignments(each.settings[each.chosen]) or "default" for each in tunings)
        return Entry("; ".join(f"{text} ×{count}" for text, count in counts.most_common())) if counts else ABSENT

    notes, budget = [], min(cell.records[0].settings["trials"] for cell in main.cells.values())
    for row in main.rows:
        own = [each for column in main.columns for each in _tunings(main.cells.get((row, column)))]
        if own and (trials := min(len(each.settings) for each in own)) < budget:
            notes.append(
                f"{row.label} has only {captions.count(trials, 'setting')} to try, beside any search of its own."
            )
        failed = {
            assignments(s) or "default": e for each in own for s, e in zip(each.settings, each.errors, strict=True) if e
        }
        notes += [
            f"{row.label} failed with {setting}, so that trial lost: {error[:160]}" for setting, error in failed.items()
        ]
    columns = [[chosen(_tunings(main.cells.get((row, column)))) for row in main.rows] for column in main.columns]
    caption = f"{captions.setting(main)} What the winning trial changed, and in how many folds.{captions.marks(main)}"
    header = ["Model", *(column.label for column in main.columns)]
    table = Table(
        "tuning-choices",
        "Settings chosen",
        caption,
        header,
        by_row(main.rows, columns),
        notes,
        True,
        datasets=main.columns,
    )
    return with_divergence(table, main, range(1, len(header)))


def _weights(main: Comparison) -> Table:
    folds = {column.label: [record.notes for record in cell.records] for column, cell in main.ensembles.items()}
    rows = [
        [Entry(label), *(number(np.mean([each.get(label, 0) for each in own]), ".2f") for own in folds.values())]
        for label in sorted({label for own in folds.values() for each in own for label in each})
    ]
    caption = f"{captions.setting(main)} The mean over folds. A model that was never picked is not listed."
    return Table(
        "ensemble-weights",
        "Weights in the ensemble",
        caption,
        ["Model", *folds],
        rows,
        detail=True,
        datasets=list(main.ensembles),
    )
