"""A bar with the time left on a terminal, plain lines anywhere else, and plain lines in the log file."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mil_bench.common.text import spec_text
from mil_bench.metrics import usual_metrics
from mil_bench.runner.forecast import Forecast
from mil_bench.runner.job import Job, Outcome, Running
from mil_bench.store.record import Place, Purpose, Record

LONG_SECONDS, VERY_LONG_SECONDS = 60, 900
USUAL_SAMPLE = 512
SLOW_DISK = 50e6  # bytes a second
OVERDUE_SECONDS, OVERDUE_FACTOR = 60, 10  # a fold is overdue beyond both: this long, and this many times its forecast

log = logging.getLogger(__name__)


def roughly(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


def say(text: str, quiet: bool) -> None:
    if not quiet:
        print(text, file=sys.stderr, flush=True)


def _fold_name(record: Record) -> str:
    model = record.model.spec
    if record.purpose is Purpose.TIMING:
        return f"{record.dataset.name} {model}"
    if record.purpose is Purpose.TRIAL:
        model += f" ({spec_text(record.purpose, record.overrides)})"
    return f"{record.dataset.name} {model} repeat {record.repeat} fold {record.fold}"


def _could_sample(job: Job) -> bool:
    is_training = job.record.purpose is not Purpose.TIMING and "sample_instances" not in job.record.settings
    return is_training and bool(job.dataset.bags.sizes.mean() > 4 * USUAL_SAMPLE)


class RunProgress:
    def __init__(self, jobs: list[Job], workers: Callable[[], int], log_file: Path, quiet: bool) -> None:
        self.workers = workers
        self.forecast = Forecast(jobs)
        self.total = len(jobs)
        self.count = 0
        self.began = time.monotonic()
        self.log_file = log_file
        self.warned: set[str] = set()
        self.overdue: set[Place] = set()
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(f"0/{len(jobs)} folds", total=1)

    def __enter__(self) -> "RunProgress":
        workers = min(self.workers(), self.total)
        if (seconds := self.forecast.seconds_left(workers)) > LONG_SECONDS:
            self.console.print(
                f"Expect about {roughly(seconds)} on {workers} {'worker' if workers == 1 else 'workers'}, if each is "
                "as fast as a core of a recent server. The first folds will correct that."
            )
        if seconds > VERY_LONG_SECONDS and any(map(_could_sample, self.forecast.waiting.values())):
            self.console.print(
                f"These bags are large. --sample-instances {USUAL_SAMPLE} trains on a fresh sample at every step, "
                "which is many times quicker. Scores still come from whole bags, but a small lesion may be missed."
            )
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def advance(self, outcome: Outcome) -> None:
        record = outcome.record
        self.forecast.finish(outcome)
        self.count += 1
        left = self.forecast.seconds_left(self.workers())
        done = 1 - left / (left + time.monotonic() - self.began)
        status = f"{self.count}/{self.total} folds"
        if self.count < self.total:
            status += f", about {roughly(left)} left"
        metric = usual_metrics(record.dataset.task)[0]
        result = f"FAILED: {record.error}"
        if record.purpose is Purpose.TIMING and not record.error:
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
        bags = running.job.dataset.bags
        reading = int(bags.stored_bytes.sum()) / SLOW_DISK if bags.in_files else 0  # which no forecast includes
        if record.place in self.overdue or running.seconds < reading + max(OVERDUE_SECONDS, OVERDUE_FACTOR * expected):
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
