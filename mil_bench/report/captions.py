"""The sentences that tell a reader how the figures in a table came about."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from mil_bench.catalogue.datasets import catalogue, families
from mil_bench.metrics import METRICS, withheld, withheld_note
from mil_bench.report.bootstrap import RESAMPLES
from mil_bench.report.cells import Cell, Column, Comparison
from mil_bench.report.collect import assignments
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import count, joined, listed, said, when
from mil_bench.store.record import ModelInfo, Record

SPREAD = "Mean ± sample standard deviation over folds."
BOOTSTRAP = (
    f"On one test set, brackets give the 95% percentile interval from {RESAMPLES:,} bootstrap draws of its "
    "patients, or of its bags if they have none."
)
SEEDS = "Seeds are averaged within each fold, and (± ...) is the standard deviation of the score over seeds."


def folds_of(cell: Cell) -> str:
    """As in "5 folds × 2 repeats", or "1 fold × 3 seeds" where repeats test the same bags."""
    seeds = cell.seeds if cell.whole else 1
    repeats = len(cell.alike) if cell.whole else cell.repeats
    return count(cell.folds, "fold") + when(repeats > 1, f" × {repeats} repeats") + when(seeds > 1, f" × {seeds} seeds")


def _select_metric(record: Record) -> str:
    """The heading of the metric that --select-metric named, if any. That of a plugin may be known by name only."""
    name = record.settings.get("select_metric") or ""
    return METRICS[name].heading if name in METRICS else name


def epoch_of(record: Record) -> str:
    if record.settings["select"] == "val":
        held_out = record.design.get("scores_validation")  # the split's own validation side is the one scored
        where = "bags held out of the training side" if held_out else "a validation split"
        return f"the epoch was chosen on {where}, by {_select_metric(record) or 'its loss'}"
    if record.settings["select"] == "test":
        return "the epoch was chosen on the test fold, so scores are optimistic"
    return "the last epoch is reported"


def search_of(record: Record) -> str:
    """Under `tuned`, as in "4 trials, by AUC"."""
    if "trials" not in record.settings:
        return ""
    return count(record.settings["trials"], "trial") + when(_select_metric(record), f", by {_select_metric(record)}")


def setting(comparison: Comparison, metric: str | None = None) -> str:
    """The protocol, the folds, the choice of epoch and every departure from the defaults."""
    cells = sorted(comparison.cells.values(), key=lambda cell: (cell.folds, cell.repeats))
    folds = " or ".join(dict.fromkeys(map(folds_of, [cell for cell in cells if cell.whole] or cells)))
    samples = [cell.records[0] for cell in cells]
    epoch = " or, as labelled, ".join(sorted(set(map(epoch_of, samples)), reverse=True))
    trials = " or ".join(said(*sorted(set(map(search_of, samples)))))
    source = "predicted labels, so it equals balanced accuracy" if comparison.protocol.as_published else "probabilities"
    return joined(
        f"Protocol {comparison.protocol.name}, {folds}; {epoch}.",
        when(trials, f"Each model's setting was chosen inside each training fold, from {trials}."),
        *splits(comparison),
        *_departures(comparison),
        _seeds(comparison),
        when(metric and METRICS[metric].lower_is_better, "Lower is better."),
        when(metric == "auc", f"AUC is computed from {source}."),
        withheld_scores(comparison, metric) if metric else "",
    )


def _seeds(comparison: Comparison) -> str:
    """The values of --seed, unless it was never given."""
    records = [record for cell in comparison.cells.values() for record in cell.records]
    seeds = sorted({record.settings["seed"] for record in records})
    moved = any("seed" in record.overrides for record in records)
    return when(moved, f"{'Seeds' if len(seeds) > 1 else 'Seed'} {listed(map(str, seeds), 10)}.")


def withheld_scores(comparison: Comparison, metric: str) -> str:
    """A sentence on the datasets that lack this metric because their positive class is unknown, if there are any."""
    labels = [column.label for column in comparison.columns if withheld(metric, column.positive_unknown)]
    return when(labels, withheld_note(METRICS[metric].heading, listed(labels, 6)))


def doubts(columns: Iterable[Column]) -> list[str]:
    """A sentence for each doubt about these datasets that a run went on despite. One for print has no name."""
    return [
        f"{column.label}{when(name, f' was run despite the doubt {name}')}: {finding.removesuffix('.')}."
        for column in dict.fromkeys(columns)
        for name, finding in column.accepted
    ]


def without_examples(finding: str) -> str:
    """A finding that counts patients or slides, without the ids that it gives as examples."""
    return re.sub(r", such as '.*(?=, which)| \('[^)]*\)|: '.*", "", finding)


def validation_scored(columns: Iterable[Column]) -> list[str]:
    """A sentence on those of these datasets whose split has only a training and a validation side."""
    labels = [column.label for column in dict.fromkeys(columns) if column.scores_validation]
    text = f"{listed(labels)}: the split has no test side, so its validation side is scored and chose nothing."
    return said(when(labels, text))


def spread(comparison: Comparison, over_folds: str = SPREAD) -> str:
    """What follows a score: a spread over folds, a bootstrap interval, or each in some cells."""
    bootstrapped = [cell.has_one_test_set for cell in comparison.cells.values() if cell.whole] or [False]
    seeded = any(cell.whole and cell.seeds > 1 for cell in comparison.cells.values())
    return joined(when(not all(bootstrapped), over_folds), when(any(bootstrapped), BOOTSTRAP), when(seeded, SEEDS))


def splits(comparison: Comparison) -> list[str]:
    """The source of the splits, the grouping, and any patient on both sides, for the datasets whose records say."""
    datasets = defaultdict(list)
    for (_, column), cell in comparison.cells.items():
        facts = cell.records[0].design
        parts = [f"folds as given in '{facts['splits']}'"] if "splits" in facts else []
        if "grouped_by" in facts and "shared_groups" not in facts:
            parts = parts or ["seeded folds"]
            parts.append(f"grouped by {facts['grouped_by']}" if facts["grouped_by"] else "bags not grouped")
        if facts.get("shared_groups"):
            parts.append(f"with {on_both_sides(facts)}")
        datasets[", ".join(parts)].append(facts.get("curve_of", column.name))
    return [f"{listed(dict.fromkeys(names), 6)}: {text}." for text, names in datasets.items() if text]


def on_both_sides(facts: dict[str, Any]) -> str:
    groups = count(facts["shared_groups"], "group") + f" ({facts.get('grouped_by') or 'of identical bags'})"
    return f"{groups} on both sides, which inflates scores"


def shared_groups(comparison: Comparison) -> list[str]:
    """A sentence for each split with groups on both sides, unless its records hold that as an accepted doubt."""
    sentences = []
    for (_, column), cell in comparison.cells.items():
        facts = cell.records[0].design
        if facts.get("shared_groups") and not column.trained_on and "shared-groups" not in dict(column.accepted):
            sentences.append(f"The split of {column.label} has {on_both_sides(facts)}.")
    return list(dict.fromkeys(sentences))


def _departures(comparison: Comparison) -> list[str]:
    changes = dict.fromkeys(assignments(row.overrides) for row in comparison.rows)
    changed = {name for row in comparison.rows for name in row.overrides}
    who = "All runs" if len(changes) == 1 else "Labelled rows"
    overriding = when(changed, f"{who} override the protocol's defaults: {'; '.join(said(*changes))}.")
    return said(overriding, *shortcuts(changed))


def shortcuts(flags: Collection[str]) -> list[str]:
    """What it means that runs had these flags, for those that cut training or the data short."""
    meanings = {
        "epochs": "Runs with epochs set are shortened or lengthened, and do not stand for the full protocol.",
        "max_instances": "Where max_instances is set, bags were subsampled to that many instances.",
        "train_size": "Where train_size is set, training used only that many bags a class, or that share of them.",
    }
    return [text for name, text in meanings.items() if name in flags]


def caveats(comparison: Comparison) -> list[str]:
    """The caveats that the models declare, each sentence once."""
    pairs = [(text, row.model.display_name) for row in comparison.rows for text in row.model.caveats]
    by_text = grouped(dict.fromkeys(pairs), lambda pair: pair[0])
    return [f"{listed((name for _, name in found), 3)}: {text}" for text, found in by_text.items()]


def too_large(comparison: Comparison, column: Column, model: ModelInfo, most: object = None) -> bool:
    """Whether a dataset has a bag that a model cannot take, even when subsampled to `most` instances."""
    designs = (cell.records[0].design for cell in comparison.down(column) if cell)
    limit = max((design.get("too_large_for", {}).get(model.name, 0) for design in designs), default=0)
    return bool(limit) and not (isinstance(most, int) and most <= limit)


def _left_out(comparison: Comparison) -> list[str]:
    """A sentence for each set of models that have no result on some datasets because of their large bags."""
    datasets = defaultdict(list)
    for column in comparison.columns:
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
        datasets[listed(sorted(names.values()))].append(column.name)
    return [
        f"Left out of {listed(dict.fromkeys(found), 6)}, for bags larger than they can take: {models}."
        for models, found in datasets.items()
        if models
    ]


def marks(comparison: Comparison) -> str:
    """What the marks on the models' names mean, those names that declare a meaning, and the models left out."""
    models = [row.model for row in comparison.rows]
    return joined(
        when(any(model.graph for model in models), "† Graph method."),
        when(any(model.reduced for model in models), "§ Runs without its parts that need classes."),
        when(any(model.transductive for model in models), "‡ Transductive: it sees the test bags, without labels."),
        *dict.fromkeys(f"{model.display_name}: {model.meaning}." for model in models if model.meaning),
        *_left_out(comparison),
    )


def codes(columns: Iterable[Column]) -> list[str]:
    """For each family of the catalogue, what a bag is and what the sets' names stand for."""
    sentences = []
    for family, found in grouped((column for column in columns if column.listed), lambda column: column.family).items():
        names = list(dict.fromkeys(column.name for column in found))
        full = [f"{n} is {catalogue()[n].stands_for}" for n in names if n in catalogue() and catalogue()[n].stands_for]
        sentences.append(f"{family} ({listed(full or names)}): a bag holds {families()[family].bags}.")
    return sentences
