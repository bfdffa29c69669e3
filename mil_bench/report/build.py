"""A report from records."""

from collections.abc import Sequence
from pathlib import Path

from mil_bench.report.cells import check_metrics
from mil_bench.report.collect import by_protocol, collect
from mil_bench.report.document import Section
from mil_bench.report.exports import exports
from mil_bench.report.output import publish
from mil_bench.report.render.page import render
from mil_bench.report.scores import score_table
from mil_bench.report.studies import divide
from mil_bench.store.record import Record
from mil_bench.text import slug


def write_report(
    records: Sequence[Record],
    folder: Path,
    *,
    metrics: Sequence[str] = ("acc", "f1", "auc"),
    versus: str | None = None,
    timings: Sequence[Record] | None = None,
) -> list[Path]:
    check_metrics(metrics)
    pages = []
    for protocol, found in by_protocol(records).items():
        everything = collect(found)
        sections = [Section("Comparison", tables=[score_table(divide(everything).main, m) for m in metrics])]
        publish(Path(folder) / slug(protocol), {**exports(everything), **render(protocol, sections)})
        pages.append(Path(folder) / slug(protocol) / "index.html")
    return pages
