"""Clean times: the start of each model's first fold, with one worker alone on the device and warmed up."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.runner.job import Job
from mil_bench.runner.local import run_locally
from mil_bench.runner.plan import plan
from mil_bench.runner.pool import Pool
from mil_bench.runner.stored import Stored
from mil_bench.runner.work import Work
from mil_bench.settings.run import RunSettings
from mil_bench.store.record import TIMING, Record
from mil_bench.training.devices import CPU, hardware
from mil_bench.training.specs import Spec


def _timed(job: Job, device: torch.device, epochs: int) -> Job:
    """Its key has the machine, so a GPU's times stand beside the CPU's."""
    settings = {**job.record.settings, "protocol": TIMING, "timed": job.record.protocol, "folds": 1}
    key = digest([job.record.key, device.type, hardware(CPU)], 12)
    record = replace(job.record, key=key, settings=settings, repeats=1, external=None)
    cost = job.cost * min(1, (epochs + 1) / job.settings.recipe.epochs)
    return replace(job, record=record, settings=replace(job.settings, timed_epochs=epochs), cost=cost)


def time_models(
    datasets: list[Dataset],
    specs: list[Spec],
    settings: RunSettings,
    device: torch.device,
    epochs: int,
    results: Path,
    say: Callable[[str], None],
) -> list[Record]:
    """Always measures anew. The recipe keeps its length, so work outside epochs is that of a whole fold."""
    firsts = (job for job in plan(datasets, specs, settings) if job.record.fold == job.record.repeat == 0)
    pool = Pool(lambda jobs: run_locally(jobs, [device], 1), lambda: 1)
    work = Work(Stored(results, [], {spec.info.spec for spec in specs}), pool, say, quiet=False)
    return work.do((_timed(job, device, epochs) for job in firsts), "timings")
