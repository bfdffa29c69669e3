"""Folds on a Dask cluster. Data and plug-ins travel with the jobs, and only this process writes results."""

import itertools
import logging
import os
import tempfile
import time
import uuid
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from mil_bench.data.dataset import Dataset
from mil_bench.errors import InputError
from mil_bench.runner.job import Job, Outcome, execute
from mil_bench.training.devices import find_devices

CONNECT_SECONDS, POLL_SECONDS, PATIENCE_SECONDS = 5, 1, 600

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


@cache
def worker_device(name: str) -> torch.device:
    """The workers of one machine take its GPUs in turn. Only a worker's own is tried, so it holds no other."""
    if name in ("auto", "cuda") and (count := torch.cuda.device_count()) > 1:
        with suppress(InputError):
            return find_devices(f"cuda:{_own_slot()[0] % count}")[0]
    return find_devices(name, most=1)[0]


def _execute(job: _Sealed, dataset: Dataset, device: str) -> tuple[Outcome, str]:
    import sklearn.cluster  # noqa: F401  # so that `execute` finds its threads, and limits them
    from distributed import get_worker

    if _broken:
        time.sleep(3 * POLL_SECONDS)  # for the run to fetch the failure, which would else be met again elsewhere
        os._exit(1)  # its nanny starts a new worker, and the scheduler hands this fold on
    try:
        outcome = execute(replace(job.value, dataset=dataset), worker_device(device), 1)
    except InputError as error:
        outcome = Outcome(job.value.completed(error=str(error)))
    if outcome.broke_device:
        _broken.append(worker_device(device))
    return outcome, get_worker().address


def _as_completed(client: Any, futures: list[Any]) -> Iterator[Any]:
    """Says when there is no worker. It waits for the first for ever, as a batch system's queue can be long."""
    from distributed import as_completed

    finished, last_seen, next_poll, said = as_completed(futures, loop=client.loop), None, 0.0, False
    while not finished.is_empty():
        if finished.has_ready():
            yield next(finished)
            continue
        time.sleep(0.02)
        if (now := time.monotonic()) < next_poll or client.status != "running":
            continue
        next_poll = now + POLL_SECONDS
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


def run_on_cluster(client: Any, jobs: list[Job], device: str) -> Generator[Outcome, None, None]:
    """Outcomes as they finish. The scheduler hands a dead worker's folds to the others."""
    from distributed import KilledWorker

    run_id, futures = uuid.uuid4().hex, {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # As tasks rather than scattered data, so that the scheduler can restore what a dead worker held.
        datasets = {
            dataset: client.submit(_open, _Sealed(dataset), key=f"dataset-{run_id}-{number}")
            for number, dataset in enumerate(dict.fromkeys(job.dataset for job in jobs))
        }
        for number, job in enumerate(jobs):
            bare = _Sealed(replace(job, dataset=None))  # type: ignore[arg-type]
            key = f"fold-{run_id}-{number}"
            futures[client.submit(_execute, bare, datasets[job.dataset], device, key=key, priority=-number)] = job
    for future in _as_completed(client, list(futures)):
        job = futures.pop(future)
        if future.status == "cancelled" or client.status != "running":
            raise ConnectionError("The connection to the Dask scheduler was lost")
        try:
            outcome, address = future.result()
        except KilledWorker:
            yield Outcome(job.completed(error="it killed every worker that tried it, perhaps by running out of memory"))
        except Exception as error:
            yield Outcome(job.completed(error=f"a worker could not take it ({type(error).__name__})"), (), repr(error))
        else:
            sharing = max(1, sum(_host(other) == _host(address) for other in client.nthreads()))
            if outcome.record.environment:
                outcome.record.environment["workers"] = sharing
            yield outcome
