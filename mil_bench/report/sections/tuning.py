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
from mil_bench.report.prose import count, joined
from mil_bench.report.ranking import Ranking, complete_block
from mil_bench.report.scores import by_row, dataset_table, problems, with_divergence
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
    metric = METRICS[ranking.metric]
    before = {}
    for place, cell in main.cells.items():
        if len(untuned := [each.default for each in _tunings(cell) if each.default]) == cell.expected:
            before[place] = mean(cell.predicting(untuned).scores(metric.name))
    default, tuned = main.frame(before), ranking.means
    styles = {column.label: f".{main.decimals(metric.name, column)}f" for column in main.columns}
    triples = [(label, default[label], tuned[label], style) for label, style in styles.items()]
    notes = problems(main)
    if (block := complete_block(tuned - default)).shape[1] > 1:
        ranked = main.labelled(block.columns)
        old, new = (Ranking(metric.name, t, t.loc[block.index, block.columns], ranked) for t in (default, tuned))
        triples.insert(0, (_RANK, old.standing, new.standing, ".2f"))
        if not new.mixes_units:
            triples.insert(0, ("Mean of families,", old.overall, new.overall, new.style))
        notes += new.notes
    header, columns = ["Model"], []
    for label, first, second, style in triples:
        header += [f"{label} default", f"{label} tuned", f"{label} change"]
        columns += [[number(value, style) for value in each.reindex(tuned.index)] for each in (first, second)]
        columns.append([number(gap, f"+{style}") for gap in (second - first).reindex(tuned.index)])
    caption = joined(captions.setting(main, metric.name), "Default: the same folds under fair.", captions.marks(main))
    title = f"Default against tuned: {metric.heading}"
    table = Table(f"tuning-{metric.name}", title, caption, header, by_row(main.rows, columns), notes, together=3)
    lowest = [name for name in header if metric.lower_is_better or name.startswith(_RANK)]
    table = replace(table, datasets=main.columns, metric=metric.name, lowest_first=lowest)
    return with_divergence(table.over(main.labelled(block.columns)), main, range(2, len(header), 3))


def _choices(main: Comparison) -> Table:
    def chosen(tunings: list[Tuning]) -> Entry:
        counts = Counter(assignments(each.settings[each.chosen]) or "default" for each in tunings)
        return Entry("; ".join(f"{text} ×{folds}" for text, folds in counts.most_common())) if counts else ABSENT

    budget = min(cell.records[0].settings["trials"] for cell in main.cells.values())
    notes = []
    for row in main.rows:
        tunings = [each for cell in main.across(row, main.columns).values() for each in _tunings(cell)]
        if tunings and (trials := min(len(each.settings) for each in tunings)) < budget:
            notes.append(f"{row.label} has only {count(trials, 'setting')} to try, beside any search of its own.")
        tried = [trial for each in tunings for trial in zip(each.settings, each.errors, strict=True)]
        failed = {assignments(setting) or "default": error[:160] for setting, error in tried if error}
        notes += [f"{row.label} failed with {setting}, so that trial lost: {why}" for setting, why in failed.items()]
    columns = [[chosen(_tunings(cell)) for cell in main.down(column)] for column in main.columns]
    caption = f"{captions.setting(main)} What the winning trial changed, and in how many folds."
    table = dataset_table(main, "tuning-choices", "Settings chosen", caption, columns, notes)
    return with_divergence(replace(table, detail=True), main)


def _weights(main: Comparison) -> Table:
    weights = {column.label: [record.notes for record in cell.records] for column, cell in main.ensembles.items()}
    rows = [
        [Entry(label), *(number(np.mean([fold.get(label, 0) for fold in folds]), ".2f") for folds in weights.values())]
        for label in sorted({label for folds in weights.values() for fold in folds for label in fold})
    ]
    caption = f"{captions.setting(main)} The mean over folds. A model that was never picked is not listed."
    table = Table("ensemble-weights", "Weights in the ensemble", caption, ["Model", *weights], rows, detail=True)
    return replace(table, datasets=list(main.ensembles))
