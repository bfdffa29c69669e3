"""Folds on this machine's cores or GPUs."""

import logging
import math
import time
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import joblib
import torch
from joblib.externals.loky import BrokenProcessPool

from mil_bench.runner.job import Job, Outcome, Running, execute, timed_out
from mil_bench.runner.process import load, new_worker
from mil_bench.runner.workers import Outcomes, Workers
from mil_bench.training.devices import fault_of
from mil_bench.training.memory import WORKING_BYTES, free_bytes, room_in
from mil_bench.training.placement import SCALED_ONCE_BYTES
from mil_bench.training.shared_copy import shared_copy

WORKERS_PER_GPU, TRIES = 4, 2
POLL_SECONDS = 0.25
DIED_TWICE = "its worker died twice. If memory ran out, try fewer --jobs or --max-instances"
Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


def workers_for_gpu(free: int, cohort: int) -> int:
    """As many as can each keep the cohort there. A far larger one is streamed, which more workers do faster."""
    possible = range(WORKERS_PER_GPU, 0, -1)
    if cohort > 2 * free:
        return next((count for count in possible if free / count >= WORKING_BYTES), 1)
    return next((count for count in possible if room_in(free / count) >= cohort), 1)


@dataclass
class LocalWorkers(Workers):
    devices: list[torch.device]
    wanted: int | None = None  # by default one a core, or up to four a GPU
    timeout: float | None = None
    per_gpu: int = WORKERS_PER_GPU

    def count(self) -> int:
        cores = joblib.cpu_count(only_physical_cores=True)
        usual = cores if self.devices[0].type == "cpu" else min(cores, self.per_gpu * len(self.devices))
        return int(self.wanted or usual)

    def _divide_gpus(self, cohort: int, jobs: int) -> int:
        """Choose the number of workers for a cohort of so many bytes, and return the room that each has for it."""
        self.per_gpu = WORKERS_PER_GPU
        if cohort <= SCALED_ONCE_BYTES:  # not worth starting a process to ask
            return SCALED_ONCE_BYTES
        try:
            free = min(in_a_worker(free_bytes, device) for device in self.devices)
        except RuntimeError:  # it is full or broken, which the folds will report
            free = 0
        self.per_gpu = workers_for_gpu(free, cohort)
        return room_in(free / math.ceil(min(self.count(), jobs) / len(self.devices)))

    def attempt(self, jobs: list[Job]) -> Outcomes:
        cohorts = list({job.dataset.bags.fingerprint: job.dataset.bags for job in jobs}.values())
        largest = max(int(bags.stored_bytes.sum()) for bags in cohorts)
        room = jobs[0].room  # which is set for a fold's second try, alone
        if room is None and self.devices[0].type == "cuda":
            room = self._divide_gpus(largest, len(jobs))
        streamed = [bags for bags in cohorts if bags.in_files and bags.stored_bytes.sum() > (room or 0)]
        with shared_copy(streamed) as shared:
            if shared and self.devices[0].type == "cpu":
                room = 0
            jobs = [replace(job, room=room, shared=shared) for job in jobs]
            yield from run_locally(jobs, self.devices, self.count(), self.timeout)


def in_a_worker(question: Callable[[torch.device], Answer], device: torch.device) -> Answer:
    """So that this process holds none of the GPU's memory, nor the only context that it may allow."""
    worker = new_worker()
    try:
        return cast(Answer, worker.submit(question, device).result())
    finally:
        worker.end()


def fault_in_a_worker(device: torch.device) -> str:
    try:
        return in_a_worker(fault_of, device)
    except BrokenProcessPool:
        return "it killed the process that tried it"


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

    def renew(slot: int) -> None:
        pool[slot].end()
        pool[slot] = new_worker()

    def submit(slot: int, *call: Any) -> Future[Any]:
        try:
            return pool[slot].submit(*call)
        except BrokenProcessPool:
            renew(slot)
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
                    renew(slot)
                if outcome:
                    yield outcome
                prepare(slot)
            for future, (slot, job, _, began) in list(running.items()):
                if future.done():
                    continue
                seconds = time.monotonic() - began
                if timeout and seconds > timeout:
                    del running[future]
                    renew(slot)
                    yield timed_out(job, timeout)
                    prepare(slot)
                else:
                    yield Running(job, seconds)
    finally:
        for worker in pool:
            worker.end()
