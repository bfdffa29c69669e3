"""The time cost of each cell, and the machine it was measured on."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from mil_bench.report.cells import Cell, Column, Comparison, Row
from mil_bench.report.collect import collect
from mil_bench.report.exports import epoch_ms
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import count, when
from mil_bench.settings.run import SETTINGS
from mil_bench.store.record import Purpose, Record

PEAK = "Peak MB is the most memory that a fold added, to the GPU's tensors or else to its worker."


@dataclass(frozen=True)
class Cost:
    machine: str
    epoch_ms: float | None  # None for a model without epochs
    setup: float  # seconds a fold outside epochs
    fit: float  # seconds to train one fold of the scored run
    parameters: int
    peak_mb: float | None
    mixed: bool  # some folds ran on another machine, and were not counted
    cut_short: bool  # the timing run's fewer epochs also shortened its work outside epochs


def machine(record: Record) -> str:
    about = record.environment
    device = str(about.get("device", "unknown device")).partition(":")[0]
    workers = count(about.get("workers", 1), "worker") + when(record.purpose is Purpose.TIMING, ", warmed up")
    return f"{about.get('hardware', 'unknown hardware')} ({device}, {workers})"


def timed_cells(main: Comparison, timings: Sequence[Record]) -> dict[tuple[Row, Column], Cell]:
    """For the places of `main`, the latest whole cells of other runs of the same models on the same data."""

    free = {name for name, setting in SETTINGS.items() if not setting.changes_cost}

    def identity(record: Record) -> tuple[str, ...]:
        overrides = sorted(item for item in record.overrides.items() if item[0] not in free)
        return record.model.spec, record.model.revision, str(overrides), record.dataset.name, record.dataset.fingerprint

    protocols = {main.protocol.name, main.protocol.of_one_fit.name}
    runs = grouped((r for r in timings if r.protocol in protocols), lambda r: (r.section, r.dataset.task))
    cells = [cell for found in runs.values() for cell in collect(found).cells.values() if cell.whole]
    newest = {identity(c.records[0]): c for c in sorted(cells, key=lambda c: max(r.finished for r in c.records))}
    return {place: newest[key] for place, cell in main.cells.items() if (key := identity(cell.records[0])) in newest}


def cost(timed: Cell, scored: Cell) -> Cost:
    """The cost of a whole cell. Where its folds ran on several machines, the one with the most folds counts."""
    machines = grouped(timed.finished, machine)
    name = max(sorted(machines), key=lambda name: len(machines[name]))
    records = machines[name]
    ms, setup = epoch_ms(records), statistics.median(record.seconds.get("setup", 0.0) for record in records)
    epochs = statistics.mean(len(record.history.get("ms", [])) for record in scored.finished or records)
    parameters = statistics.median_low(record.parameters for record in records)
    fewer_epochs = records[0].settings["epochs"] < epochs
    cut_short = timed is not scored and fewer_epochs and records[0].model.setup_follows_epochs
    fit, peak = setup + epochs * (ms or 0) / 1000, records[0].environment.get("peak_mb")
    return Cost(name, ms, setup, fit, parameters, peak, len(machines) > 1, cut_short)
