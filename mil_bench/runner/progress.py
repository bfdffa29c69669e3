"""A bar with the time left on a terminal, plain lines anywhere else, and plain lines in the log file."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from types import TracebackType

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mil_bench.common.text import spec_text
from mil_bench.metrics import usual_metrics
from mil_bench.runner.costs import is_known
from mil_bench.runner.job import Job, Outcome, Running
from mil_bench.store.record import TIMING, TRIAL, Record

LONG_SECONDS = 60
OVERDUE_SECONDS, OVERDUE_FACTOR = 60, 10  # a fold is overdue beyond both: this long, and this many times its forecast

log = logging.getLogger(__name__)


def roughly(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


class Forecast:
    """The time left. Expected costs are scaled by the pace of this run: of all folds, then by model, setting and cell.

    Each pace leans on the one before until it has some seconds of its own behind it, as a first fold loads libraries.
    """

    def __init__(self, jobs: list[Job]) -> None:
        self.waiting = {job.record.place: job for job in jobs}  # in the order in which they start
        self.to_do: dict[tuple[str, ...], float] = defaultdict(float)
        self.done: dict[tuple[str, ...], np.ndarray] = defaultdict(lambda: np.zeros(2))  # seconds spent, expected
        for job in jobs:
            self.to_do[_cell(job.record)] += job.cost

    def finish(self, outcome: Outcome) -> None:
        cost, cell = self.waiting.pop(outcome.record.place).cost, _cell(outcome.record)
        self.to_do[cell] -= cost
        for depth in range(0 if is_known(cell[0]) and not outcome.record.error else 1, len(cell) + 1):
            self.done[cell[:depth]] += (outcome.seconds, cost)

    def _pace(self, cell: tuple[str, ...]) -> float:
        pace = 1.0
        for depth, leaning in enumerate((5.0, 10.0 * is_known(cell[0]), 3.0, 3.0)):  # in expected seconds
            spent, expected = self.done.get(cell[:depth], (0.0, 0.0))
            if expected:
                pace = (spent + pace * leaning) / (expected + leaning)
        return pace

    def seconds_for(self, job: Job) -> float:
        return job.cost * self._pace(_cell(job.record))

    def seconds_left(self, workers: int) -> float:
        """Folds that other workers have begun count half."""
        total = sum(cost * self._pace(cell) for cell, cost in self.to_do.items() if cost > 1e-6)
        first = [self.seconds_for(job) for job in islice(self.waiting.values(), workers)]
        begun = sum(first[: workers - 1]) / 2 if self.done else 0
        return max((total - begun) / max(len(first), 1), max(first, default=0) / 2)


def _cell(record: Record) -> tuple[str, ...]:
    return record.model.name, record.model.spec, record.dataset.name


def _fold_name(record: Record) -> str:
    model = record.model.spec
    if record.protocol == TRIAL:
        model += f" ({spec_text(TRIAL, record.overrides)})"
    return f"{record.dataset.name} {model} repeat {record.repeat} fold {record.fold}"


class RunProgress:
    def __init__(self, jobs: list[Job], workers: Callable[[], int], log_file: Path, quiet: bool) -> None:
        self.workers = workers
        self.forecast, self.total, self.count = Forecast(jobs), len(jobs), 0
        self.began, self.log_file, self.warned = time.monotonic(), log_file, set[str]()
        self.overdue: set[tuple[object, ...]] = set()
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(f"0/{len(jobs)} folds", total=1)

    def __enter__(self) -> "RunProgress":
        workers = min(self.workers(), self.total)
        if (seconds := self.forecast.seconds_left(workers)) > LONG_SECONDS:
            self.console.print(
                f"Expect about {roughly(seconds)} on {workers} worker{'s' * (workers > 1)}, if each is as fast as "
                "a core of a recent server. The first folds will correct that."
            )
        self.bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def advance(self, outcome: Outcome) -> None:
        record = outcome.record
        self.forecast.finish(outcome)
        self.count, left = self.count + 1, self.forecast.seconds_left(self.workers())
        done = 1 - left / (left + time.monotonic() - self.began)
        status = f"{self.count}/{self.total} folds" + f", about {roughly(left)} left" * (self.count < self.total)
        metric = usual_metrics(record.dataset.task)[0]
        result = f"FAILED: {record.error}"
        if record.protocol == TIMING and not record.error:
            result = "timed"
        elif not record.error:
            result = f"{metric.name} {metric.text(record.scores[metric.name] or 0)} in {record.seconds['total']:.1f} s"
        line = f"{_fold_name(record)}: {result} [{status}]"
        self.bar.update(self.task, completed=done, description=status)
        if record.error or not self.console.is_terminal:
            self.console.print(line)
        for message in set(outcome.warnings) - self.warned:
            self.warned.add(message)
            log.warning("%s: %s", record.model.spec, message)
        self._log(f"{line}\n{outcome.traceback}")

    def name_if_overdue(self, running: Running) -> None:
        record, expected = running.job.record, self.forecast.seconds_for(running.job)
        if record.place in self.overdue or running.seconds < max(OVERDUE_SECONDS, OVERDUE_FACTOR * expected):
            return
        self.overdue.add(record.place)
        line = (
            f"{_fold_name(record)} is still running after {roughly(running.seconds)}, where about "
            f"{roughly(max(expected, 1))} was expected. If it hangs, --timeout SECONDS ends such a fold."
        )
        log.warning("%s", line)
        self._log(f"{line}\n")

    def _log(self, text: str) -> None:
        # If the disk is full, storing the next fold will say so.
        with suppress(OSError), self.log_file.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now():%F %T} {text}")
