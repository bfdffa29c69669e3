"""The sentences that tell a reader how the figures in a table came about."""

from collections.abc import Iterable

from mil_bench.catalogue.datasets import catalogue, families
from mil_bench.metrics import METRICS, withheld, withheld_note
from mil_bench.report.bootstrap import RESAMPLES
from mil_bench.report.cells import Column, Comparison
from mil_bench.report.collect import assignments, grouped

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


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str], most: int = 30) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def setting(comparison: Comparison, metric: str | None = None) -> str:
    """The protocol, the folds, the choice of epoch and every departure from the defaults."""
    cells = comparison.cells.values()
    designs = sorted({(int(cell.records[0].settings["folds"]), cell.repeats) for cell in cells})
    folds = " or ".join(count(folds, "fold") + f" × {repeats} repeats" * (repeats > 1) for folds, repeats in designs)
    selects = sorted({str(record.settings["select"]) for cell in cells for record in cell.records[:1]})
    epoch = " or, as labelled, ".join(_EPOCH[select] for select in selects)
    sentences = [f"Protocol {comparison.protocol}, {folds}; {epoch}.", *design(comparison), *departures(comparison)]
    if budgets := sorted({r.settings["trials"] for cell in cells for r in cell.records[:1] if "trials" in r.settings}):
        trials = " or ".join(count(budget, "trial") for budget in budgets)
        sentences.insert(1, f"Each model's setting was chosen inside each training fold, from {trials}.")
    if metric in METRICS and METRICS[metric].lower_is_better:
        sentences.append("Lower is better.")
    if metric == "auc":
        source = (
            "predicted labels, so it equals balanced accuracy" if comparison.protocol == "paper" else "probabilities"
        )
        sentences.append(f"AUC is computed from {source}.")
    if metric in METRICS:
        sentences += withheld_scores(comparison, metric)
    return " ".join(sentences)


def withheld_scores(comparison: Comparison, metric: str) -> list[str]:
    """A sentence on the datasets that lack this metric because their positive class is unknown, if there are any."""
    if labels := [column.label for column in comparison.columns if withheld(metric, column.positive_unknown)]:
        return [withheld_note(METRICS[metric].heading, listed(labels, 6))]
    return []


def doubts(columns: Iterable[Column]) -> list[str]:
    """A sentence for each doubt about these datasets that a run went on despite."""
    return [
        f"{column.label} was run despite the doubt {name}: {finding.removesuffix('.')}."
        for column in dict.fromkeys(columns)
        for name, finding in column.accepted
    ]


def spread(comparison: Comparison) -> str:
    kinds = {cell.has_one_test_set for cell in comparison.cells.values() if cell.whole}
    return " ".join(text for kind, text in ((False, SPREAD), (True, BOOTSTRAP)) if kind in (kinds or {False}))


def design(comparison: Comparison) -> list[str]:
    """The source of the splits, the grouping, and any patient on both sides, for the datasets whose records say."""
    said = []
    for (_, column), cell in comparison.cells.items():
        facts = cell.records[0].design
        parts = [f"folds as given in '{facts['splits']}'"] if "splits" in facts else []
        if "grouped_by" in facts and "shared_groups" not in facts:
            parts += ["seeded folds"] * (not parts)
            parts.append(f"grouped by {facts['grouped_by']}" if facts["grouped_by"] else "bags not grouped")
        if shared := facts.get("shared_groups"):
            parts.append(
                f"with {count(shared, 'group')} ({facts.get('grouped_by')}) on both sides, which inflates scores"
            )
        said += [(", ".join(parts), column.name)] * bool(parts)
    by_text = grouped(dict.fromkeys(said), lambda pair: pair[0])
    return [f"{listed((label for _, label in found), 6)}: {text}." for text, found in by_text.items()]


def departures(comparison: Comparison) -> list[str]:
    groups = grouped(comparison.rows, lambda row: assignments(row.overrides))
    sentences = []
    if changed := [text for text in groups if text]:
        who = "All runs" if len(groups) == 1 else "Labelled rows"
        sentences.append(f"{who} override the protocol's defaults: {'; '.join(changed)}.")
    if any("epochs" in row.overrides for row in comparison.rows):
        sentences.append("Runs with epochs set are shortened or lengthened, and do not stand for the full protocol.")
    if any("max_instances" in row.overrides for row in comparison.rows):
        sentences.append("Where max_instances is set, bags were subsampled to that many instances.")
    return sentences


def caveats(comparison: Comparison) -> list[str]:
    """What the models declare, each sentence once."""
    pairs = [(text, row.model.display_name) for row in comparison.rows for text in row.model.caveats]
    return [
        f"{listed(dict.fromkeys(name for _, name in found), 3)}: {text}"
        for text, found in grouped(pairs, lambda pair: pair[0]).items()
    ]


def marks(comparison: Comparison) -> str:
    """What the marks on the models' names mean, and those names that declare a meaning."""
    models = [row.model for row in comparison.rows]
    said = " † Graph method." * any(model.graph for model in models)
    said += " § Runs without its parts that need classes." * any(model.reduced for model in models)
    said += " ‡ Transductive: it sees the test bags, without labels." * any(m.transductive for m in models)
    return said + "".join(dict.fromkeys(f" {m.display_name}: {m.meaning}." for m in models if m.meaning))


def codes(columns: Iterable[Column]) -> list[str]:
    """For each family of the catalogue, what a bag is and what the sets' names stand for."""
    sentences = []
    for family, found in grouped((column for column in columns if column.listed), lambda column: column.family).items():
        names = list(dict.fromkeys(column.name for column in found))
        full = [f"{n} is {catalogue()[n].stands_for}" for n in names if n in catalogue() and catalogue()[n].stands_for]
        sentences.append(f"{family} ({listed(full or names)}): a bag holds {families()[family].bags}.")
    return sentences
