"""Folds on this machine's cores or GPUs.

Each worker is a joblib (loky) executor of its own. In a shared pool one death fails every fold in flight, and hides
which of them caused it.
"""

import logging
import os
import warnings
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait

import joblib
import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from mil_bench.runner.job import Job, Outcome, execute
from mil_bench.runner.process import follow_parent

WORKERS_PER_GPU, TRIES = 4, 2
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}

log = logging.getLogger(__name__)


def default_workers(devices: list[torch.device]) -> int:
    cores = joblib.cpu_count(only_physical_cores=True)
    return cores if devices[0].type == "cpu" else min(cores, WORKERS_PER_GPU * len(devices))


def _start_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, initializer=follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD)


def run_locally(jobs: list[Job], devices: list[torch.device], workers: int) -> Generator[Outcome, None, None]:
    """Outcomes as they finish. A fold whose worker dies gets one more try. Closing this ends the workers."""
    # Between folds, loky replaces a worker that has grown by 300 MB. That loses nothing, and compiled kernels do it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    waiting = deque((job, 1) for job in jobs)
    executors = [_start_worker() for _ in range(min(workers, len(jobs)))]
    places = [str(devices[slot % len(devices)]) for slot in range(len(executors))]
    running: dict[Future[Outcome], tuple[int, Job, int]] = {}

    def feed(slot: int) -> None:
        if waiting:
            job, attempt = waiting.popleft()
            arguments = (execute, job, places[slot], places.count(places[slot]))
            try:
                future = executors[slot].submit(*arguments)
            except BrokenProcessPool:
                executors[slot] = _start_worker()
                future = executors[slot].submit(*arguments)
            running[future] = (slot, job, attempt)

    try:
        for slot in range(len(executors)):
            feed(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job, attempt = running.pop(future)
                error = future.exception()
                if error is None:
                    yield future.result()
                elif not isinstance(error, BrokenProcessPool):
                    yield Outcome(job.completed(error=f"it could not be sent to a worker: {error}"))
                elif attempt < TRIES:
                    log.warning("A worker died in %s on %s. Trying again.", job.record.model.spec, job.dataset.name)
                    waiting.appendleft((job, attempt + 1))
                else:
                    reason = "its worker died twice. If memory ran out, try fewer --jobs or --max-instances"
                    yield Outcome(job.completed(error=reason), traceback=str(error))
                feed(slot)
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)
