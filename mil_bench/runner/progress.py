"""A bar with the time left on a terminal, plain lines anywhere else, and plain lines in the log file."""

import logging
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mil_bench.runner.job import Job, Outcome
from mil_bench.store.record import Record

log = logging.getLogger(__name__)


def _place(record: Record) -> tuple[str, str, int, int]:
    return record.dataset.name, record.key, record.repeat, record.fold


class RunProgress:
    def __init__(self, jobs: list[Job], log_file: Path, quiet: bool) -> None:
        self.costs = {_place(job.record): job.cost for job in jobs}
        self.total, self.done, self.count = sum(self.costs.values()), 0.0, 0
        self.began, self.log_file, self.warned = time.monotonic(), log_file, set[str]()
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(f"0/{len(jobs)} folds", total=self.total)

    def __enter__(self) -> "RunProgress":
        self.bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def advance(self, outcome: Outcome) -> None:
        record = outcome.record
        self.count, self.done = self.count + 1, self.done + self.costs[_place(record)]
        left = timedelta(seconds=round((time.monotonic() - self.began) * max(self.total / self.done - 1, 0)))
        status = f"{self.count}/{len(self.costs)} folds, about {left} left"
        result = (
            f"FAILED: {record.error}"
            if record.error
            else f"acc {record.scores['acc']:.3f} in {record.seconds['total']:.1f} s"
        )
        line = (
            f"{record.dataset.name} {record.model.spec} repeat {record.repeat} fold {record.fold}: {result} [{status}]"
        )
        self.bar.update(self.task, completed=self.done, description=status)
        if record.error or not self.console.is_terminal:
            self.console.print(line)
        for message in set(outcome.warnings) - self.warned:
            self.warned.add(message)
            log.warning("%s: %s", record.model.spec, message)
        # If the disk is full, storing the next fold will say so.
        with suppress(OSError), self.log_file.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now():%F %T} {line}\n{outcome.traceback}")
