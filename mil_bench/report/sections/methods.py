"""A paragraph for a paper's methods, and the references that it needs."""

from mil_bench.report import captions
from mil_bench.report.bibliography import Bibliography
from mil_bench.report.cells import Comparison
from mil_bench.report.collect import grouped
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.prose import count, joined, when
from mil_bench.report.render.escape import latex, markdown


def paragraph(main: Comparison) -> str:
    records = [record for cell in main.cells.values() for record in cell.records]
    families = [f"{len(found)} {group}" for group, found in grouped(main.columns, lambda c: c.group).items()]
    extent = f"{count(len(main.rows), 'model')} on {count(len(main.columns), 'dataset')}"
    extent += when(any(column.listed for column in main.columns), f" ({', '.join(families)})")
    sentences = [f"We compared {extent} with MIL Bench.", captions.setting(main), *captions.doubts(main.columns)]
    if seeds := sorted({record.settings["seed"] for record in records if not record.settings.get("own_splits")}):
        if main.protocol.stratified:
            sentences.append("Folds are stratified. Any scaling of features is fitted on the training fold alone.")
        else:
            sentences.append("Folds are equal slices of one permutation of the bags, and features are not scaled.")
        sentences.append(f"Models with the same seed ({', '.join(map(str, seeds))}) share their folds.")
    if not any(record.test_groups or record.design.get("grouped_by") for record in records):
        known = all(column.domain != "own" for column in main.columns) or all(r.design for r in records)
        sentences.append(when(known, "Bags were not grouped."))
    if not main.protocol.tunes:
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
