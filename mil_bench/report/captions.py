"""The sentences that tell a reader how the figures in a table came about."""

from collections import defaultdict
from collections.abc import Iterable

from mil_bench.catalogue.datasets import catalogue, families
from mil_bench.metrics import METRICS, withheld, withheld_note
from mil_bench.report.bootstrap import RESAMPLES
from mil_bench.report.cells import Column, Comparison
from mil_bench.report.collect import assignments, grouped
from mil_bench.report.prose import count, joined, listed, said, when

SPREAD = "Mean ± sample standard deviation over folds."
BOOTSTRAP = (
    f"On one test set, brackets give the 95% percentile interval from {RESAMPLES:,} bootstrap draws of its "
    "patients, or of its bags if they have none."
)
_EPOCH = {
    "last": "the last epoch is reported",
    "val": "the epoch was chosen on a validation split",
    "test": "the epoch was chosen on the test fold, so scores are optimistic",
}


def setting(comparison: Comparison, metric: str | None = None) -> str:
    """The protocol, the folds, the choice of epoch and every departure from the defaults."""
    cells = comparison.cells.values()
    designs = sorted({(int(cell.records[0].settings["folds"]), cell.repeats) for cell in cells})
    folds = " or ".join(count(folds, "fold") + when(repeats > 1, f" × {repeats} repeats") for folds, repeats in designs)
    settings = [cell.records[0].settings for cell in cells]
    epoch = " or, as labelled, ".join(_EPOCH[select] for select in sorted({each["select"] for each in settings}))
    budgets = sorted({each["trials"] for each in settings if "trials" in each})
    trials = " or ".join(count(budget, "trial") for budget in budgets)
    source = "predicted labels, so it equals balanced accuracy" if comparison.protocol.as_published else "probabilities"
    return joined(
        f"Protocol {comparison.protocol.name}, {folds}; {epoch}.",
        when(trials, f"Each model's setting was chosen inside each training fold, from {trials}."),
        *_design(comparison),
        *_departures(comparison),
        when(metric and METRICS[metric].lower_is_better, "Lower is better."),
        when(metric == "auc", f"AUC is computed from {source}."),
        withheld_scores(comparison, metric) if metric else "",
    )


def withheld_scores(comparison: Comparison, metric: str) -> str:
    """A sentence on the datasets that lack this metric because their positive class is unknown, if there are any."""
    labels = [column.label for column in comparison.columns if withheld(metric, column.positive_unknown)]
    return when(labels, withheld_note(METRICS[metric].heading, listed(labels, 6)))


def doubts(columns: Iterable[Column]) -> list[str]:
    """A sentence for each doubt about these datasets that a run went on despite."""
    return [
        f"{column.label} was run despite the doubt {name}: {finding.removesuffix('.')}."
        for column in dict.fromkeys(columns)
        for name, finding in column.accepted
    ]


def spread(comparison: Comparison, over_folds: str = SPREAD) -> str:
    """What follows a score: a spread over folds, a bootstrap interval, or each in some cells."""
    bootstrapped = [cell.has_one_test_set for cell in comparison.cells.values() if cell.whole] or [False]
    return joined(when(not all(bootstrapped), over_folds), when(any(bootstrapped), BOOTSTRAP))


def _design(comparison: Comparison) -> list[str]:
    """The source of the splits, the grouping, and any patient on both sides, for the datasets whose records say."""
    datasets = defaultdict(list)
    for (_, column), cell in comparison.cells.items():
        facts = cell.records[0].design
        parts = [f"folds as given in '{facts['splits']}'"] if "splits" in facts else []
        if "grouped_by" in facts and "shared_groups" not in facts:
            parts = parts or ["seeded folds"]
            parts.append(f"grouped by {facts['grouped_by']}" if facts["grouped_by"] else "bags not grouped")
        if shared := facts.get("shared_groups"):
            groups = f"{count(shared, 'group')} ({facts.get('grouped_by')})"
            parts.append(f"with {groups} on both sides, which inflates scores")
        datasets[", ".join(parts)].append(column.name)
    return [f"{listed(dict.fromkeys(names), 6)}: {text}." for text, names in datasets.items() if text]


def _departures(comparison: Comparison) -> list[str]:
    changes = dict.fromkeys(assignments(row.overrides) for row in comparison.rows)
    changed = {name for row in comparison.rows for name in row.overrides}
    who = "All runs" if len(changes) == 1 else "Labelled rows"
    shortened = "Runs with epochs set are shortened or lengthened, and do not stand for the full protocol."
    return said(
        when(changed, f"{who} override the protocol's defaults: {'; '.join(said(*changes))}."),
        when("epochs" in changed, shortened),
        when("max_instances" in changed, "Where max_instances is set, bags were subsampled to that many instances."),
    )


def caveats(comparison: Comparison) -> list[str]:
    """The caveats that the models declare, each sentence once."""
    pairs = [(text, row.model.display_name) for row in comparison.rows for text in row.model.caveats]
    by_text = grouped(dict.fromkeys(pairs), lambda pair: pair[0])
    return [f"{listed((name for _, name in found), 3)}: {text}" for text, found in by_text.items()]


def marks(comparison: Comparison) -> str:
    """What the marks on the models' names mean, and those names that declare a meaning."""
    models = [row.model for row in comparison.rows]
    return joined(
        when(any(model.graph for model in models), "† Graph method."),
        when(any(model.reduced for model in models), "§ Runs without its parts that need classes."),
        when(any(model.transductive for model in models), "‡ Transductive: it sees the test bags, without labels."),
        *dict.fromkeys(f"{model.display_name}: {model.meaning}." for model in models if model.meaning),
    )


def codes(columns: Iterable[Column]) -> list[str]:
    """For each family of the catalogue, what a bag is and what the sets' names stand for."""
    sentences = []
    for family, found in grouped((column for column in columns if column.listed), lambda column: column.family).items():
        names = list(dict.fromkeys(column.name for column in found))
        full = [f"{n} is {catalogue()[n].stands_for}" for n in names if n in catalogue() and catalogue()[n].stands_for]
        sentences.append(f"{family} ({listed(full or names)}): a bag holds {families()[family].bags}.")
    return sentences
