"""A paragraph for a paper's methods, and the references that it needs."""

from typing import Any

from mil_bench.report import captions, cohorts
from mil_bench.report.bibliography import Bibliography
from mil_bench.report.cells import Column, Comparison
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import count, joined, listed, when
from mil_bench.report.render.escape import latex, markdown
from mil_bench.settings.protocols import PROTOCOLS


def _account(name: str, rows: dict[str, Any], bags: int) -> str:
    used = rows["listed"] - sum(rows["left_out"].values())
    text = f"{name}: of {rows['listed']:,} {rows['unit']} listed, {used:,} were used"
    unused = rows.get("bags_in_no_fold", 0)
    text += when(used != bags - unused, f", as {bags - unused:,} bags")
    reasons = [f"{number:,} {reason}" for reason, number in rows["left_out"].items() if number]
    text += when(reasons, f"; we left out {listed(reasons)}") + "."
    slides = [f"{count(number, 'slide')} {reason}" for reason, number in rows.get("slides_left_out", {}).items()]
    text += when(slides, f" We also left out {listed(slides)}.")
    return text + when(unused and used != bags - unused, f" No fold has the other {count(unused, 'bag')}.")


def _accounts(main: Comparison, column: Column) -> list[str]:
    """What became of every entry of the dataset's table, and of the names in its split."""
    samples = [cell.records[0] for cell in main.down(column) if cell]
    newest = max(samples, key=lambda record: ("rows" in record.design, record.asked, record.finished, record.key))
    sentences = []
    if rows := newest.design.get("rows"):
        sentences.append(_account(column.label, rows, newest.dataset.bags))
    if (rows := newest.design.get("external_rows")) and newest.external:
        sentences.append(_account(f"Its external cohort {newest.external.name}", rows, len(newest.external.bags)))
    if unknown := newest.design.get("unknown_in_split"):
        sentences.append(f"From the split of {column.label} we left out {count(unknown, 'name')} that its table lacks.")
    return sentences


def paragraph(comparison: Comparison) -> str:
    """For a report's main comparison, or for a table across cohorts."""
    main = comparison.only([column for column in comparison.columns if not column.trained_on])
    records = [record for cell in main.cells.values() for record in cell.records]
    protocols = [protocol for name, protocol in PROTOCOLS.items() if any(r.protocol == name for r in records)]
    families = [f"{len(found)} {group}" for group, found in grouped(main.columns, lambda c: c.group).items()]
    extent = f"{count(len(main.rows), 'model')} on {count(len(main.columns), 'dataset')}"
    extent += when(any(column.listed for column in main.columns), f" ({', '.join(families)})")
    names = " or ".join(protocol.name for protocol in protocols)
    sentences = [f"We compared {extent} with MIL Bench, under its protocol {names}."]
    sentences += [sentence for column in main.columns for sentence in _accounts(main, column)]
    sentences += [*cohorts.designs(comparison), *captions.splits(main), *cohorts.cautions(comparison)]
    sentences += [*captions.validation_scored(main.columns), *captions.doubts(main.columns)]
    seeded = [record for record in records if not record.settings.get("own_splits")]
    for stratified in sorted({PROTOCOLS[record.protocol].stratified for record in seeded}, reverse=True):
        if stratified:
            sentences.append("Seeded folds are stratified.")
        else:
            sentences.append("Under paper, folds are equal slices of one permutation, and features are not scaled.")
    if any(protocol.standardise for protocol in protocols):
        sentences.append("Any scaling of features is fitted on the training fold alone.")
    seeds = ", ".join(map(str, sorted({record.settings["seed"] for record in records})))
    sentences.append(f"Models with the same seed ({seeds}) share their folds." if seeded else f"Seeds: {seeds}.")
    whole = [cell for cell in comparison.cells.values() if cell.whole]
    if any(cell.seeds > 1 for cell in whole):
        sentences.append("Seeds on the same folds were averaged within each fold before any test or interval.")
    if any(cell.has_one_test_set for cell in whole):
        sentences.append(captions.BOOTSTRAP)
    if not any(record.test_groups or record.design.get("grouped_by") for record in records):
        known = all(column.domain != "own" for column in main.columns) or all(r.design for r in records)
        sentences.append(when(known, "Bags were not grouped."))
    if not any(protocol.tunes for protocol in protocols):
        sentences.append(
            "The harness tuned no setting on these datasets; a method that searches as part of its own fitting did so "
            "inside the training fold."
        )
    versions = grouped(
        sorted({item for record in records for item in record.environment.get("versions", {}).items()}),
        lambda item: item[0].replace("mil_bench", "MIL Bench"),
    )
    if versions:
        named = (f"{name} {' or '.join(version for _, version in found)}" for name, found in versions.items())
        sentences.append(f"Versions: {', '.join(named)}.")
    return joined(*sentences)


def section(context: Context) -> Section:
    text = paragraph(context.main)
    files = {"methods.md": f"\ufeff{markdown(text)}\n", "methods.tex": f"{latex(text)}\n"}
    return Section("Methods", [text], files={**files, "references.bib": Bibliography.of(context.main).text})
