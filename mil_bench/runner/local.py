"""Folds on this machine's cores or GPUs."""

import logging
import time
import warnings
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

import joblib
import torch
from joblib.externals.loky import BrokenProcessPool

from mil_bench.runner.job import Job, Outcome, Running, execute, timed_out
from mil_bench.runner.process import load, new_worker
from mil_bench.runner.workers import Outcomes, Workers
from mil_bench.training.devices import fault_of

WORKERS_PER_GPU, TRIES = 4, 2
POLL_SECONDS = 0.25
DIED_TWICE = "its worker died twice. If memory ran out, try fewer --jobs or --max-instances"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalWorkers(Workers):
    devices: list[torch.device]
    wanted: int | None = None  # by default one a core, or four a GPU
    timeout: float | None = None

    def count(self) -> int:
        cores = joblib.cpu_count(only_physical_cores=True)
        usual = cores if self.devices[0].type == "cpu" else min(cores, WORKERS_PER_GPU * len(self.devices))
        return int(self.wanted or usual)

    def attempt(self, jobs: list[Job]) -> Outcomes:
        return run_locally(jobs, self.devices, self.count(), self.timeout)


def fault_in_a_worker(device: torch.device) -> str:
    """`fault_of`, so that this process holds none of the GPU's memory, nor the only context that it may allow."""
    worker = new_worker()
    try:
        return str(worker.submit(fault_of, device).result())
    except BrokenProcessPool:
        return "it killed the process that tried it"
    finally:
        worker.end()


def run_locally(jobs: list[Job], devices: list[torch.device], workers: int, timeout: float | None = None) -> Outcomes:
    """Outcomes as they finish. A fold whose worker dies gets one more try. Closing this ends the workers.

    A fold that takes over `timeout` seconds fails, and its worker is replaced.
    """
    # Between folds, loky replaces a worker that has grown by 300 MB. That loses nothing, and compiled kernels do it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    waiting = deque((job, 1) for job in jobs)
    pool = [new_worker() for _ in range(min(workers, len(jobs)))]
    places = [devices[slot % len(devices)] for slot in range(len(pool))]
    # A worker gets a fold when it is ready. So a short run does not wait for a late one, nor does a fold's clock run.
    starting: dict[Future[Any], int] = {worker.ready: slot for slot, worker in enumerate(pool)}
    running: dict[Future[Any], tuple[int, Job, int, float]] = {}  # slot, job, attempt, and when it began

    def replace(slot: int) -> None:
        pool[slot].end()
        pool[slot] = new_worker()

    def submit(slot: int, *call: Any) -> Future[Any]:
        try:
            return pool[slot].submit(*call)
        except BrokenProcessPool:
            replace(slot)
            return pool[slot].submit(*call)

    def prepare(slot: int) -> None:
        if waiting:
            starting[submit(slot, load)] = slot

    def feed(slot: int) -> None:
        if waiting:
            job, attempt = waiting.popleft()
            future = submit(slot, execute, job, places[slot], places.count(places[slot]))
            running[future] = (slot, job, attempt, time.monotonic())

    try:
        while waiting or running:
            for future in wait([*starting, *running], POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                if future in starting:
                    feed(starting.pop(future))
                    continue
                slot, job, attempt, _ = running.pop(future)
                error, outcome = future.exception(), None
                if error is None:
                    outcome = future.result()
                elif not isinstance(error, BrokenProcessPool):
                    outcome = Outcome(job.completed(error=f"it could not be sent to a worker: {error}"))
                elif attempt < TRIES:
                    log.warning("A worker died in %s on %s. Trying again.", job.record.model.spec, job.dataset.name)
                    waiting.appendleft((job, attempt + 1))
                else:
                    outcome = Outcome(job.completed(error=DIED_TWICE), traceback=str(error))
                if outcome and outcome.broke_device:
                    replace(slot)
                if outcome:
                    yield outcome
                prepare(slot)
            for future, (slot, job, _, began) in list(running.items()):
                if future.done():
                    continue
                seconds = time.monotonic() - began
                if timeout and seconds > timeout:
                    del running[future]
                    replace(slot)
                    yield timed_out(job, timeout)
                    prepare(slot)
                else:
                    yield Running(job, seconds)
    finally:
        for worker in pool:
            worker.end()
