"""A paragraph for a paper's methods, and the references that it needs."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from mil_bench.catalogue.datasets import seen_by_defaults
from mil_bench.report import captions, cohorts, designs
from mil_bench.report.bibliography import Bibliography, has_clinical_labels
from mil_bench.report.cells import Cell, Column, Comparison
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.exports import epoch_ms
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import count, joined, listed, said, when, with_and
from mil_bench.report.render.escape import latex, markdown
from mil_bench.report.sections.learning import NESTING, size_of
from mil_bench.settings.protocols import PROTOCOLS
from mil_bench.store.record import Record

_FLAGS = {
    "lr": "a learning rate of {}",
    "batch_size": "batches of {} bags",
    "max_instances": "a random subsample of at most {} instances a bag",
    "sample_instances": "{} instances drawn from each bag at each step",
    "patience": "early stopping with a patience of {}",
    "class_weights": "{} class weights",
}
_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW"}
_SCHEDULES = {
    "cosine": "a cosine decay of the rate",
    "steps": "a rate that falls in steps",
    "constant": "a constant rate",
}
_LOSSES = {"cox": "Cox's loss", "hazards": "the likelihood of discrete hazards"}
_OWN_BATCHING = "its own batching"
_MOST_CLASSES = 10  # more are only counted


def _in_words(flags: dict[str, Any]) -> str:
    def words(name: str, value: Any) -> str:
        if name == "epochs":
            return count(value, "epoch")
        return _FLAGS[name].format(value) if name in _FLAGS else f"{name.replace('_', ' ')} set to {value}"

    return with_and(words(name, value) for name, value in flags.items() if name != "train_size")


def _account(rows: dict[str, Any]) -> str:
    """What became of the entries of a table, if any were left out."""
    reasons = [f"{number:,} {reason}" for reason, number in rows["left_out"].items() if number]
    slides = [f"{count(number, 'slide')} {reason}" for reason, number in rows.get("slides_left_out", {}).items()]
    of_rows = when(reasons, f"of {rows['listed']:,} {rows['unit']} listed, we left out {with_and(reasons)}")
    return "; ".join(said(of_rows, when(slides, f"we {when(reasons, 'also ')}left out {with_and(slides)}")))


def _contents(cells: list[Cell]) -> str:
    """As in "875 bags of the classes IDC and ILC (of 937 rows listed, ...)". Empty for a dataset of the catalogue."""
    samples = [cell.records[0] for cell in cells]
    newest = max(samples, key=lambda record: ("rows" in record.design, record.asked, record.finished, record.key))
    if not (rows := newest.design.get("rows")) and newest.dataset.domain != "own":
        return ""
    text = f"{newest.dataset.bags - (rows or {}).get('bags_in_no_fold', 0):,} bags"
    if rows and newest.dataset.bags < (used := rows["listed"] - sum(rows["left_out"].values())):
        text += f", made from {used:,} {rows['unit']},"
    classes = newest.dataset.classes
    text += f" of {len(classes)} classes" if len(classes) > _MOST_CLASSES else ""
    text += when(0 < len(classes) <= _MOST_CLASSES, f" of the classes {with_and(classes)}")
    text += {"survival": " with survival times", "regression": " with numeric targets"}.get(newest.dataset.task, "")
    unknown = newest.design.get("unknown_in_split", 0)
    lacking = when(unknown, f"the split lists {count(unknown, 'more id')}, which we could not use")
    aside = "; ".join(said(_account(rows) if rows else "", lacking))
    return text + when(aside, f" ({aside})")


def _folds(cell: Cell) -> str:
    """The split, with its repeats, and what it does with patients."""
    record, facts = cell.records[0], cell.records[0].design
    repeats = len(cell.alike) if cell.whole else cell.repeats
    if not record.settings.get("own_splits"):
        text = f"by {when(PROTOCOLS[record.protocol].stratified, 'stratified ')}{cell.folds}-fold cross-validation"
    else:
        text = "on a predefined split" + when(cell.folds > 1, f" of {cell.folds} folds")
    text += when(repeats > 1 and (cell.whole or not record.settings.get("own_splits")), f" in {repeats} repeats")
    text += when(facts.get("grouped_by") and not facts.get("shared_groups"), f", grouped by {facts.get('grouped_by')}")
    if cell.whole and (tested := len({bag for fold in cell.records for bag in fold.test})) < record.dataset.bags:
        text += f", which tests {tested:,} {when(len(cell.distinct) > 1, 'distinct ')}bags"
    text += when(facts.get("scores_validation"), ", scoring its validation side as it has no test side")
    if facts.get("shared_groups"):
        text += f"; the split has {captions.on_both_sides(facts)}"
    return text + when(cell.whole and cell.seeds > 1, f"; training was repeated with {cell.seeds} seeds")


def _procedure(samples: Sequence[Record], sizes: Sequence[Record]) -> list[str]:
    """Clauses on how these were trained. `sizes` has a record for each training size."""
    parts = with_and(dict.fromkeys(map(size_of, sorted(sizes, key=lambda record: record.train_size))))
    flags = _in_words(designs.common_flags(samples))
    return said(
        when(flags, f"training used {flags} (a departure from the protocol)"),
        when(
            parts != "100%",
            f"models were trained on {parts.replace(' a class', ' bags a class')} of each training fold",
        ),
        *designs.choices(samples),
    )


def _cohorts(main: Comparison, every_size: Comparison) -> list[str]:
    """For each cohort, what it holds and how it was evaluated. What holds for several is said once."""
    cells = {column: list(filter(None, main.down(column))) for column in main.columns}
    encoders = {column: own[0].records[0].design.get("encoder", "") for column, own in cells.items()}
    procedures = {
        column: _procedure([c.records[0] for c in own], [c.records[0] for c in every_size.down(column) if c])
        for column, own in cells.items()
    }
    common = [clause for clause in procedures[main.columns[0]] if all(clause in own for own in procedures.values())]

    def evaluation(column: Column) -> str:
        folds = dict.fromkeys(map(_folds, [cell for cell in cells[column] if cell.whole] or cells[column]))
        return "; ".join([" or ".join(folds), *(clause for clause in procedures[column] if clause not in common)])

    sentences = []
    for how, alike in grouped(main.columns, evaluation).items():
        held = grouped(alike, lambda c: (c.name.removesuffix(f".{encoders[c]}"), _contents(cells[c])))
        held = {key: columns for key, columns in held.items() if key[1]}
        for (_, contents), columns in held.items():
            used = said(*(encoders[column] for column in columns))
            features = when(used, f", with features from the encoder{when(used[1:], 's')} {with_and(used)}")
            verb = "each hold" if columns[1:] else "holds"
            sentences.append(f"{with_and(column.label for column in columns)} {verb} {contents}{features}.")
        if sum(map(len, held.values())) == len(alike) and len(held) == 1:
            subject = "They" if alike[1:] else "It"
        else:
            subject = "All datasets" if alike[1:] and alike == main.columns else with_and(c.label for c in alike)
        sentences.append(f"{subject} {'were' if alike[1:] else 'was'} evaluated {how}.")
    if text := "; ".join(common):
        sentences.append(f"On every dataset, {text}." if main.columns[1:] else f"{text[0].upper()}{text[1:]}.")
    for column in main.columns:
        for row, flags in designs.unlabelled_flags(main, column).items():
            sentences.append(when(words := _in_words(flags), f"On {column.label}, {row.label} used {words}."))
        findings = [captions.without_examples(text) for name, text in column.accepted if name != "shared-groups"]
        sentences += [f"A caveat on {column.label} is that {text.removesuffix('.')}." for text in findings]
    return sentences


def _recipe(record: Record, stated: Container[str]) -> tuple[str, ...]:
    """A phrase for each setting of a network, but for its rate and those that the paragraph has `stated` already."""
    settings = record.settings
    loss, warmup = _LOSSES.get(settings.get("survival_loss", "")), settings.get("warmup", 0)
    batches = when("batch_size" not in stated, f"batches of {count(settings['batch_size'], 'bag')}")
    phrases = said(
        _OPTIMISERS[settings["optimizer"]] + when(loss, f" on {loss}"),
        when("epochs" not in stated, count(settings["epochs"], "epoch")),
        # A step of a transductive model may hold all bags, whatever the batch size.
        _OWN_BATCHING if record.model.transductive else batches,
        when("weight_decay" not in stated, f"a weight decay of {settings['weight_decay']:g}"),
        _SCHEDULES[settings["schedule"]] + when(warmup, f" with a warm-up over {100 * warmup:g}% of the steps"),
    )
    return tuple(phrases)


def _recipes(task: str, networks: Sequence[tuple[str, Record]], stated: Container[str]) -> list[str]:
    """The commonest recipe of a task, and how the other rows depart from it. A record comes with its row's label."""
    by_recipe = grouped(networks, lambda network: _recipe(network[1], stated))
    # A recipe with its own batching is never the usual one, as the other rows would seem to share that.
    usual, *others = sorted(by_recipe, key=lambda recipe: (_OWN_BATCHING in recipe, -len(by_recipe[recipe]), recipe))
    sentences = [f"For {task}, networks used {with_and(usual)}."]
    cells = Counter(label for label, _ in networks)
    for recipe in others:
        own = Counter(label for label, _ in by_recipe[recipe])
        names = with_and(label + when(own[label] < cells[label], " (on some datasets)") for label in sorted(own))
        sentences.append(f"{names} instead used {with_and(part for part in recipe if part not in usual)}.")
    rates = [record.settings["lr"] for _, record in networks]
    span = f"{min(rates):g}" + when(min(rates) < max(rates), f" to {max(rates):g}")
    rate = when("lr" not in stated, f"The base learning rate was {span}.")
    tuned = when(any(record.tuning for _, record in networks), "These are the settings before tuning.")
    return said(*sentences, rate, tuned)


def _training(main: Comparison) -> list[str]:
    """For each task, how the networks were trained."""
    networks = [(row.label, cell.finished[0]) for (row, _), cell in main.cells.items() if epoch_ms(cell.finished)]
    by_task = grouped(networks, lambda network: network[1].dataset.task)
    stated = designs.common_flags([cell.records[0] for cell in main.cells.values()])
    sentences = [sentence for task in sorted(by_task) for sentence in _recipes(task, by_task[task], stated)]
    if any(cell.records[0].dataset.task == "survival" for cell in main.cells.values()):
        sentences.append("The C-index is Harrell's, computed in each fold.")
    return sentences


def _tcga_sources(columns: Sequence[Column]) -> list[str]:
    """Where the features and labels of the TCGA tasks and of the probes come from."""
    features = "HIPT's features (Chen et al., 2022)"
    tasks = [column for column in columns if column.domain == "tcga"]
    labels = said(
        when(any(map(has_clinical_labels, tasks)), "from TCGA's Clinical Data Resource (Liu et al., 2018)"),
        when(not all(map(has_clinical_labels, tasks)), "for TP53 from HIPT's table"),
    )
    return said(
        when(tasks, f"The TCGA tasks use {features}, with labels {', and '.join(labels)}."),
        when(
            any(column.domain == "probe" for column in columns),
            f"A probe's bags are composed of regions of TCGA slides, as {features}, and no patient gives regions to "
            "two of its bags.",
        ),
    )


def _seen_by_defaults(columns: Sequence[Column]) -> str:
    names = seen_by_defaults()
    seen = [column.label for column in columns if column.domain != "own" and column.name in names]
    return when(
        seen,
        f"The data used to develop MIL Bench's default settings include {with_and(seen)}, "
        "so those settings may favour some models there.",
    )


def _externals(comparison: Comparison) -> list[str]:
    sentences = []
    for (first, own), record in cohorts.externals(comparison).items():
        assert record.external
        aside = _account(rows) if (rows := record.design.get("external_rows")) else ""
        sentences.append(
            f"The models of each fold of {first} were also tested on an external cohort, {own}, of "
            f"{len(record.external.bags):,} bags{when(aside, f' ({aside})')}, and their scores were averaged."
        )
    return sentences


def paragraph(comparison: Comparison, every_size: Comparison | None = None) -> str:
    """For a report's main comparison, which has only the largest of `every_size`, or for a table across cohorts."""
    main = comparison.only([column for column in comparison.columns if not column.trained_on])
    every_size = every_size or main
    records = [record for cell in main.cells.values() for record in cell.records]
    protocols = [protocol for name, protocol in PROTOCOLS.items() if any(r.protocol == name for r in records)]
    groups = grouped(main.columns, lambda column: column.group)
    families = [when(len(groups) > 1, f"{len(found)} ") + group for group, found in groups.items()]
    extent = f"{count(len({row.model.spec for row in main.rows}), 'model')} on {count(len(main.columns), 'dataset')}"
    extent += when(any(column.listed for column in main.columns), f" ({', '.join(families)})")
    names = " or ".join(protocol.name for protocol in protocols)
    sentences = [f"We compared {extent} with MIL Bench, under its protocol {names}."]
    sentences += _tcga_sources(main.columns)
    sentences += [*_cohorts(main, every_size), *_externals(comparison), *cohorts.overlaps(comparison)]
    sentences += _training(main)
    as_published = any(PROTOCOLS[record.protocol].as_published and record.dataset.classes for record in records)
    sentences.append(when(as_published, captions.AUC_FROM_LABELS))
    sentences.append(when(any("train_size" in row.overrides for row in every_size.rows), NESTING))
    seeded = [record for record in records if not record.settings.get("own_splits")]
    if not all(PROTOCOLS[record.protocol].stratified for record in seeded):
        sentences.append("Under paper, folds are equal slices of one permutation, and features are not scaled.")
    if any(protocol.standardise for protocol in protocols):
        sentences.append("Any scaling of features is fitted on the training fold alone.")
    seeds = sorted({record.settings["seed"] for record in records})
    derived = f"All random choices derive from the base seed{when(seeds[1:], 's')} {with_and(map(str, seeds))}"
    sentences.append(derived + when(seeded, ", and models with the same seed share their folds") + ".")
    whole = [cell for cell in comparison.cells.values() if cell.whole]
    if any(cell.seeds > 1 for cell in whole):
        sentences.append("Seeds on the same folds were averaged within each fold before any test or interval.")
    if any(cell.has_one_test_set for cell in whole):
        sentences.append(captions.BOOTSTRAP)
    if any(cell.has_one_test_set and cell.seeds > 1 for cell in whole):
        sentences.append("There, the interval of a difference is widened by the variance over seeds.")
    if not any(record.test_groups or record.design.get("grouped_by") for record in records):
        known = all(column.domain != "own" for column in main.columns) or all(r.design for r in records)
        if not any(column.domain == "probe" for column in main.columns):
            sentences.append(when(known, "Bags were not grouped."))
        elif others := [column.label for column in main.columns if column.domain != "probe"]:
            sentences.append(when(known, f"The bags of {listed(others)} were not grouped."))
    if not any(protocol.tunes for protocol in protocols):
        sentences.append(
            "The protocol tunes no setting; a method that searches as part of its own fitting did so inside "
            "the training fold."
        )
    if not all(protocol.as_published for protocol in protocols):
        sentences.append(_seen_by_defaults(main.columns))
    versions = grouped(
        sorted({item for record in records for item in record.environment.get("versions", {}).items()}),
        lambda item: item[0].replace("mil_bench", "MIL Bench"),
    )
    if versions:
        named = (f"{name} {' or '.join(version for _, version in found)}" for name, found in versions.items())
        sentences.append(f"Versions: {', '.join(named)}.")
    return joined(*sentences)


def section(context: Context) -> Section:
    text = paragraph(context.main, context.everything)
    files = {"methods.md": f"\ufeff{markdown(text)}\n", "methods.tex": f"{latex(text)}\n"}
    return Section("Methods", [text], files={**files, "references.bib": Bibliography.of(context.main).text})
