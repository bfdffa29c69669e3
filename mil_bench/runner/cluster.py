"""Folds on a Dask cluster. Data and plug-ins travel with the jobs, and only this process writes results."""

import itertools
import logging
import math
import multiprocessing
import os
import tempfile
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from joblib.externals.loky import BrokenProcessPool

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.runner.job import Job, Outcome, Running, execute, timed_out, warm_up
from mil_bench.runner.local import DIED_TWICE, TRIES
from mil_bench.runner.process import Worker
from mil_bench.runner.workers import Outcomes, Workers
from mil_bench.training.devices import find_devices
from mil_bench.training.memory import room_for_features

CONNECT_SECONDS, POLL_SECONDS, PATIENCE_SECONDS = 5, 1, 600
DEATHS = 3  # of workers while they trained it, before a fold is blamed. A batch system ends workers too.

log = logging.getLogger(__name__)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install the extra with: pip install '.[cluster]'") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({type(error).__name__}). "
            "Start one with `dask scheduler`, and give its address, such as tcp://HOST:8786."
        ) from None
    with client:
        yield client


@dataclass(frozen=True)
class ClusterWorkers(Workers):
    client: Any
    device: str
    timeout: float | None = None

    def count(self) -> int:
        return len(self.client.nthreads()) or 1

    def attempt(self, jobs: list[Job]) -> Outcomes:
        machines = Counter(address.rpartition(":")[0] for address in self.client.nthreads())
        jobs = [replace(job, workers_on_machine=max(machines.values(), default=1)) for job in jobs]
        return run_on_cluster(self.client, jobs, self.device, self.timeout)


class _Sealed:
    """Keeps Dask from walking through a value, and rebuilding it, in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _open(sealed: _Sealed) -> Any:
    return sealed.value


def claim_slot() -> tuple[int, FileLock]:
    """The lowest number that no living worker on this machine holds, and the lock that holds it."""
    for slot in itertools.count():
        with suppress(Timeout, PermissionError):  # the second for a lock of another user's
            lock = FileLock(Path(tempfile.gettempdir(), f"mil-bench-worker-{slot}.lock"), thread_local=False)
            lock.acquire(blocking=False)
            break
    return slot, lock


_own_slot = cache(claim_slot)
_broken: list[torch.device] = []
_child = cache(Worker)
# Random state belongs to the process, so a worker with several threads still takes one fold at a time.
_ONE_AT_A_TIME = threading.Lock()


@cache
def worker_device(name: str) -> torch.device:
    """The workers of one machine take its GPUs in turn. Only a worker's own is tried, so it holds no other."""
    if name in ("auto", "cuda") and (count := torch.cuda.device_count()) > 1:
        with suppress(InputError):
            return find_devices(f"cuda:{_own_slot()[0] % count}")[0]
    return find_devices(name, most=1)[0]


def _prepare(device: str) -> None:
    """What a process does once, before any fold's clock runs."""
    import sklearn.cluster  # noqa: F401  # so that `execute` finds its threads, and limits them

    warm_up()
    with suppress(InputError):  # the fold will fail with it
        worker_device(device)


@cache
def _room(device: str, workers_on_machine: int) -> int:
    """For features. It is settled once, as what is free later lacks what the workers have kept."""
    gpus = 1 if ":" in device else max(torch.cuda.device_count(), 1)
    return room_for_features(worker_device(device), math.ceil(workers_on_machine / gpus))


def _train(job: Job, device: str) -> Outcome:
    _prepare(device)
    try:
        room = _room(device, job.workers_on_machine) if job.room is None else job.room
        return execute(replace(job, room=room), worker_device(device), 1)
    except InputError as error:
        return Outcome(job.completed(error=str(error)))


def _end_child() -> None:
    _child().end()
    _child.cache_clear()


def _train_in_child(job: Job, device: str, timeout: float) -> Outcome:
    """Only a process can be stopped whatever it is doing, and a Dask worker without a nanny would not come back."""
    multiprocessing.current_process().daemon = False  # a nanny's worker is a daemon, which may start no process
    for _ in range(TRIES):
        try:
            _child().submit(_prepare, device).result()
            outcome: Outcome = _child().submit(_train, job, device).result(min(timeout, threading.TIMEOUT_MAX))
        except BrokenProcessPool:
            _end_child()
            continue
        except TimeoutError:
            _end_child()
            return timed_out(job, timeout)
        if outcome.broke_device:
            _end_child()
        return outcome
    return Outcome(job.completed(error=DIED_TWICE))


def _execute(
    sealed: _Sealed, dataset: Dataset, number: int, device: str, timeout: float | None, run_id: str
) -> tuple[Outcome, str]:
    """On a worker. It tells the run when it begins and ends the fold, which the scheduler does not know."""
    from distributed import Queue, get_client, get_worker

    job, address = replace(sealed.value, dataset=dataset), get_worker().address
    with _ONE_AT_A_TIME:
        if _broken:
            time.sleep(3 * POLL_SECONDS)  # for the run to fetch the failure, which would else be met again elsewhere
            os._exit(1)  # its nanny starts a new worker, and the scheduler hands this fold on
        news = Queue(run_id, get_client())
        news.put((number, address, True))
        try:
            outcome = _train_in_child(job, device, timeout) if timeout else _train(job, device)
        finally:
            news.put((number, address, False))
            news.close()
        if outcome.broke_device and not timeout:
            _broken.append(worker_device(device))
    return outcome, address


class _Attempts:
    """What the workers have told the run. Folds go by their numbers."""

    def __init__(self, news: Any) -> None:
        self.news = news
        self.begun = 0
        self.unfinished = Counter[int]()  # attempts that were begun and not ended
        self.current: dict[str, tuple[int, float]] = {}  # by worker: its fold, and when the run heard of it

    def update(self) -> None:
        for number, address, begins in self.news.get(batch=True):
            if begins:
                self.begun += 1
                self.unfinished[number] += 1
                self.current[address] = number, time.monotonic()
            else:
                self.unfinished[number] -= 1
                self.current.pop(address, None)


def _as_completed(client: Any, finished: Any) -> Iterator[Any]:
    """The futures as they finish, and None at each poll.

    Says when there is no worker. It waits for the first for ever, as a batch system's queue can be long.
    """
    last_seen, next_poll, said = None, 0.0, False
    while not finished.is_empty():
        if finished.has_ready():
            yield next(finished)
        else:
            time.sleep(0.02)
        if (now := time.monotonic()) < next_poll or client.status != "running":
            continue
        next_poll = now + POLL_SECONDS
        yield None
        if client.nthreads():
            last_seen, said = now, False
        elif last_seen is not None and now - last_seen > PATIENCE_SECONDS:
            raise ConnectionError(f"The Dask scheduler has had no worker for {PATIENCE_SECONDS // 60} minutes")
        elif not said:
            said = True
            gone = f"has lost its last worker. Waiting up to {PATIENCE_SECONDS // 60} minutes for another"
            log.warning("The scheduler %s.", "has no workers yet. Waiting for them" if last_seen is None else gone)


def _host(address: str) -> str:
    return address.rpartition(":")[0]


def run_on_cluster(client: Any, jobs: list[Job], device: str, timeout: float | None = None) -> Outcomes:
    """Outcomes as they finish. The scheduler hands a dead worker's folds to the others.

    It counts that death against every fold that was queued there, and gives up on them after a few. Those that were
    only waiting are then submitted again.
    """
    from distributed import KilledWorker, Queue, as_completed

    run_id = uuid.uuid4().hex
    attempts = _Attempts(Queue(run_id, client))
    finished = as_completed(loop=client.loop)
    datasets: dict[Dataset, Any] = {}
    futures: dict[Any, tuple[int, int]] = {}  # the fold's number, and how many attempts were begun before it was sent

    def submit(number: int) -> None:
        job = jobs[number]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if job.dataset not in datasets:
                # As a task rather than scattered data, so that the scheduler can restore what a dead worker held.
                datasets[job.dataset] = client.submit(_open, _Sealed(job.dataset), key=f"dataset-{uuid.uuid4().hex}")
            bare = _Sealed(replace(job, dataset=None))  # type: ignore[arg-type]
            arguments = (bare, datasets[job.dataset], number, device, timeout, run_id)
            future = client.submit(_execute, *arguments, key=f"fold-{uuid.uuid4().hex}", priority=-number)
        futures[future] = number, attempts.begun
        finished.add(future)

    for number in range(len(jobs)):
        submit(number)
    for future in _as_completed(client, finished):
        if future is None:
            attempts.update()
            for address in attempts.current.keys() & client.nthreads().keys():
                number, began = attempts.current[address]
                yield Running(jobs[number], time.monotonic() - began)
            continue
        number, begun_before = futures.pop(future)
        job = jobs[number]
        if future.status == "cancelled" or client.status != "running":
            raise ConnectionError("The connection to the Dask scheduler was lost")
        try:
            outcome, address = future.result()
        except KilledWorker as error:
            attempts.update()
            if attempts.unfinished[number] >= DEATHS:
                reason = "it killed every worker that tried it, perhaps by running out of memory"
                yield Outcome(job.completed(error=reason))
            elif attempts.begun == begun_before:
                yield Outcome(job.completed(error="the workers kept dying before any of them could begin a fold"))
            else:
                if error.task == datasets[job.dataset].key:
                    del datasets[job.dataset]
                submit(number)
        except Exception as error:
            yield Outcome(job.completed(error=f"a worker could not take it ({type(error).__name__})"), (), repr(error))
        else:
            sharing = max(1, sum(_host(other) == _host(address) for other in client.nthreads()))
            if outcome.record.environment:
                outcome.record.environment["workers"] = sharing
            yield outcome
    attempts.news.close()
