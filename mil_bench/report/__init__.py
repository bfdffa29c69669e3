"""Tables, statistics, figures and a page, from stored records alone.

records → collect (rows, columns, cells) → sections (plain tables and pictures) → render (files) → output
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mil_bench.report.terminal import terminal_table
from mil_bench.store.record import Record

__all__ = ["terminal_table", "write_report"]


def write_report(
    records: Sequence[Record],
    folder: Path,
    *,
    metrics: str | Sequence[str] | None = None,
    versus: str | None = None,
    timings: Sequence[Record] | None = None,
    config: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write `folder/<protocol>/` for each protocol in the records, and return the paths of the pages.

    Figures and findings use the first of `metrics`. Tests compare with `versus`: by default a model that declares
    `focus`, or else the best-ranked one.
    `timings` take the place of the records in the section on time cost, and nowhere else. `config` has the
    arguments of the run that made the records.
    """
    from mil_bench.report.build import build  # loads matplotlib and scipy

    return build(records, Path(folder), metrics, versus, timings, config)
