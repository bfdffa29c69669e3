"""The time cost of each cell, and the machine it was measured on."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from mil_bench.report.captions import count
from mil_bench.report.cells import Cell, Column, Comparison, Row
from mil_bench.report.collect import collect, grouped
from mil_bench.report.exports import epoch_ms
from mil_bench.store.record import Record

PEAK = "Peak MB is the most memory that a fold added, to the GPU's tensors or else to its worker."
_OF_A_TIMING_RUN = {"epochs", "folds", "seed", "lr", "patience"}  # overrides in which it may differ from the scored run


@dataclass(frozen=True)
class Cost:
    machine: str
    epoch_ms: float | None  # None for a model without epochs
    setup: float  # seconds a fold outside epochs
    fit: float  # seconds to train one fold of the scored run
    parameters: int
    mixed: bool  # some folds ran on another machine, and were not counted
    cut_short: bool  # the timing run's fewer epochs also shortened its work outside epochs


def machine(record: Record) -> str:
    about = record.environment
    device = str(about.get("device", "unknown device")).partition(":")[0]
    return f"{about.get('hardware', 'unknown hardware')} ({device}, {count(about.get('workers', 1), 'worker')})"


def timed_cells(main: Comparison, timings: Sequence[Record]) -> Comparison:
    """The rows and columns of `main`, holding the cells of another run of the same models on the same data."""

    def identity(row: Row, column: Column) -> tuple[str, ...]:
        overrides = sorted(item for item in row.overrides.items() if item[0] not in _OF_A_TIMING_RUN)
        return row.model.spec, str(overrides), column.name, column.fingerprint

    usable = [record for record in timings if record.protocol == main.protocol]
    cells = collect(usable).cells if usable else {}
    by_age = sorted(cells.items(), key=lambda item: (item[1].whole, max(r.finished for r in item[1].records)))
    newest = {identity(*place): cell for place, cell in by_age}
    found = {place: newest[identity(*place)] for place in main.cells if identity(*place) in newest}
    return Comparison(main.protocol, main.rows, main.columns, found)


def cost(timed: Cell, scored: Cell) -> Cost:
    """From a whole cell. Where its folds ran on several machines, the one with the most folds counts."""
    machines = grouped(timed.finished, machine)
    name = max(sorted(machines), key=lambda name: len(machines[name]))
    records = machines[name]
    ms, setup = epoch_ms(records), statistics.median(record.seconds.get("setup", 0.0) for record in records)
    epochs = statistics.mean(len(record.history.get("ms", [])) for record in scored.finished or records)
    parameters = statistics.median_low(record.parameters for record in records)
    fewer_epochs = len(records[0].history.get("ms", [])) < epochs
    cut_short = timed is not scored and fewer_epochs and records[0].model.setup_follows_epochs
    return Cost(name, ms, setup, setup + epochs * (ms or 0) / 1000, parameters, len(machines) > 1, cut_short)
