"""The sentences that tell a reader how the figures in a table came about."""

import re
from collections.abc import Iterable
from typing import Any

from mil_bench.catalogue.datasets import catalogue, families
from mil_bench.metrics import METRICS, withheld, withheld_note
from mil_bench.report.bootstrap import RESAMPLES
from mil_bench.report.cells import Column, Comparison, Row
from mil_bench.report.designs import designs
from mil_bench.report.notes import Note, as_notes, sentences
from mil_bench.report.prose import count, joined, listed, when
from mil_bench.settings.protocols import PROTOCOLS
from mil_bench.store.record import ModelInfo

SPREAD = "Mean ± sample standard deviation over folds."
BOOTSTRAP = (
    f"On one test set, brackets give the 95% percentile interval from {RESAMPLES:,} bootstrap draws of its "
    "patients, or of its bags if they have none."
)
AUC_FROM_LABELS = "Under the protocol paper, AUC is computed from predicted labels."


def notes(comparison: Comparison, *metrics: str) -> list[Note]:
    """What every table of these results needs: how they were run, what to beware of, and the marks on the names."""
    return [*setting(comparison, *metrics), *comparison.own_notes, *_marks(comparison)]


def marks(comparison: Comparison) -> str:
    """For a figure: what the marks on the names mean."""
    return joined(*sentences(_marks(comparison)))


def setting(comparison: Comparison, *metrics: str) -> list[Note]:
    """How the results were run."""
    found = designs(comparison)
    for (_, column), cell in comparison.cells.items():
        sample, label = cell.records[0], column.label
        if "auc" in metrics and PROTOCOLS[sample.protocol].as_published and sample.dataset.classes:
            found.append(Note(AUC_FROM_LABELS, dataset=label))
        if sample.design.get("shared_groups") and "shared-groups" not in dict(column.accepted):
            found.append(Note("The split of ", label, f" has {on_both_sides(sample.design)}.", dataset=label))
    found += [Note("Lower is better for ", METRICS[name].heading, ".") for name in metrics if METRICS[name].sign < 0]
    return as_notes([*found, *(note for metric in metrics for note in withheld_scores(comparison, metric))])


def withheld_scores(comparison: Comparison, metric: str) -> list[Note]:
    """A note on the datasets that lack this metric because their positive class is unknown."""
    before, _, after = withheld_note(METRICS[metric].heading, "{}").partition("{}")
    labels = [column.label for column in comparison.columns if withheld(metric, column.positive_unknown)]
    return [Note(before, label, after, dataset=label) for label in labels]


def named_doubts(columns: Iterable[Column]) -> list[str]:
    """A sentence for each doubt about these datasets that a run went on despite."""
    return [
        f"{column.label} was run despite the doubt {name}: {finding.removesuffix('.')}."
        for column in dict.fromkeys(columns)
        for name, finding in column.accepted
    ]


def doubts(columns: Iterable[Column]) -> list[Note]:
    """The same as bare findings, for what may be printed: with no name of a check, and no patient's id."""
    return [
        Note("", column.label, f": {without_examples(finding).removesuffix('.')}.", dataset=column.label)
        for column in columns
        for _, finding in column.accepted
    ]


def without_examples(finding: str) -> str:
    """A finding that counts patients or slides, without the ids that it gives as examples."""
    return re.sub(r", such as '.*(?=, which)| \('[^)]*\)|: '.*", "", finding)


def validation_scored(columns: Iterable[Column]) -> list[Note]:
    """A note on those of these datasets whose split has only a training and a validation side."""
    after = ": the split has no test side, so its validation side is scored and chose nothing."
    return [Note("", column.label, after, dataset=column.label) for column in columns if column.scores_validation]


def splits(comparison: Comparison) -> list[Note]:
    """The source of the splits and the grouping, for the datasets whose records say."""
    found = []
    for (_, column), cell in comparison.cells.items():
        facts = cell.records[0].design
        parts = [f"folds as given in '{facts['splits']}'"] if "splits" in facts else []
        if "grouped_by" in facts and "shared_groups" not in facts:
            parts = parts or ["seeded folds"]
            parts.append(f"grouped by {facts['grouped_by']}" if facts["grouped_by"] else "bags not grouped")
        if parts:
            found.append(Note("", facts.get("curve_of", column.name), f": {', '.join(parts)}.", dataset=column.label))
    return as_notes(found)


def background(comparison: Comparison) -> list[Note]:
    """The `splits`, the models' caveats, and what the catalogue's datasets hold."""
    rows = comparison.rows
    caveats = [Note("", row.model.display_name, f": {text}", row.label) for row in rows for text in row.model.caveats]
    return [*splits(comparison), *caveats, *codes(comparison.columns)]


def on_both_sides(facts: dict[str, Any]) -> str:
    groups = count(facts["shared_groups"], "group") + f" ({facts.get('grouped_by') or 'of identical bags'})"
    return f"{groups} on both sides, which inflates scores"


def too_large(comparison: Comparison, column: Column, model: ModelInfo, most: object = None) -> bool:
    """Whether a dataset has a bag that a model cannot take, even when subsampled to `most` instances."""
    designs = (cell.records[0].design for cell in comparison.down(column) if cell)
    limit = max((design.get("too_large_for", {}).get(model.name, 0) for design in designs), default=0)
    return bool(limit) and not (isinstance(most, int) and most <= limit)


def _left_out(comparison: Comparison, column: Column) -> list[Note]:
    """A note on the models that have no result on a dataset because of its large bags."""
    names = {
        row.model.name: row.model.display_name
        for row in comparison.rows
        if too_large(comparison, column, row.model, row.overrides.get("max_instances"))
    }
    for cell in filter(None, comparison.down(column)):
        names |= cell.records[0].design.get("left_out", {})
    for row in comparison.rows:
        if (row, column) in comparison.cells:  # it ran on a subsample
            names.pop(row.model.name, None)
    after = f", for bags larger than they can take: {listed(sorted(names.values()))}."
    return [Note("Left out of ", column.name, after, dataset=column.label)] if names else []


def name_marks(rows: list[Row]) -> list[Note]:
    """What the marks on the models' names mean, and those names that declare a meaning."""
    meanings = {
        "†": "† Graph method.",
        "§": "§ Where labels are not classes, it runs without the parts that need them.",
        "‡": "‡ Transductive: it sees the test bags, without labels.",
    }
    return [
        *(Note(text, row=r.label) for mark, text in meanings.items() for r in rows if mark in r.marked[len(r.label) :]),
        *(Note(f"{row.model.display_name}: {row.model.meaning}.", row=row.label) for row in rows if row.model.meaning),
    ]


def _marks(comparison: Comparison) -> list[Note]:
    left_out = [note for column in comparison.columns for note in _left_out(comparison, column)]
    return [*name_marks(comparison.rows), *left_out]


def codes(columns: Iterable[Column]) -> list[Note]:
    """For each family of the catalogue, what a bag is and what the sets' names stand for."""
    found = []
    for column in (column for column in columns if column.listed):
        meaning = catalogue()[column.name].stands_for if column.name in catalogue() else ""
        name, bags = column.name + when(meaning, f" is {meaning}"), families()[column.family].bags
        found.append(Note(f"{column.family} (", name, f"): a bag holds {bags}.", dataset=column.label))
    return found
