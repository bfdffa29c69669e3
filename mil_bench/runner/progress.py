"""A bar with the time left on a terminal, plain lines anywhere else, and plain lines in the log file."""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mil_bench.metrics import usual_metrics
from mil_bench.runner.job import Job, Outcome
from mil_bench.store.record import TRIAL, Record
from mil_bench.text import spec_text

log = logging.getLogger(__name__)


def _place(record: Record) -> tuple[str, str, int, int]:
    return record.dataset.name, record.key, record.repeat, record.fold


class Forecast:
    """The share of the work that is done. A model's guessed cost is corrected by how long its folds have taken."""

    def __init__(self, jobs: list[Job]) -> None:
        self.costs = {_place(job.record): job.cost for job in jobs}
        self.waiting: dict[str, float] = defaultdict(float)
        self.finished: dict[str, float] = defaultdict(float)
        self.seconds: dict[str, float] = defaultdict(float)
        for job in jobs:
            self.waiting[job.record.model.spec] += job.cost

    def share_after(self, record: Record) -> float:
        model, cost = record.model.spec, self.costs[_place(record)]
        self.waiting[model] -= cost
        self.finished[model] += cost
        self.seconds[model] += record.seconds.get("total", 0) + 0.01
        spent = sum(self.seconds.values())
        usual = spent / sum(self.finished.values())
        rates = {model: self.seconds[model] / cost for model, cost in self.finished.items()}
        return spent / (spent + sum(max(cost, 0) * rates.get(model, usual) for model, cost in self.waiting.items()))


class RunProgress:
    def __init__(self, jobs: list[Job], log_file: Path, quiet: bool) -> None:
        self.forecast, self.total, self.count = Forecast(jobs), len(jobs), 0
        self.began, self.log_file, self.warned = time.monotonic(), log_file, set[str]()
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(f"0/{len(jobs)} folds", total=1)

    def __enter__(self) -> "RunProgress":
        self.bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def advance(self, outcome: Outcome) -> None:
        record = outcome.record
        self.count, done = self.count + 1, self.forecast.share_after(record)
        left = timedelta(seconds=round((time.monotonic() - self.began) * (1 / done - 1)))
        status = f"{self.count}/{self.total} folds, about {left} left"
        metric = usual_metrics(record.dataset.task)[0].name
        result = f"FAILED: {record.error}"
        if not record.error:
            result = f"{metric} {record.scores[metric] or 0:.3f} in {record.seconds['total']:.1f} s"
        model = record.model.spec + f" ({spec_text(TRIAL, record.overrides)})" * (record.protocol == TRIAL)
        line = f"{record.dataset.name} {model} repeat {record.repeat} fold {record.fold}: {result} [{status}]"
        self.bar.update(self.task, completed=done, description=status)
        if record.error or not self.console.is_terminal:
            self.console.print(line)
        for message in set(outcome.warnings) - self.warned:
            self.warned.add(message)
            log.warning("%s: %s", record.model.spec, message)
        # If the disk is full, storing the next fold will say so.
        with suppress(OSError), self.log_file.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now():%F %T} {line}\n{outcome.traceback}")
