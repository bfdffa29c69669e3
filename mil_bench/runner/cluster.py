"""Folds on a Dask cluster. Data and plug-ins travel with the jobs, and only this process writes results."""

import logging
import uuid
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mil_bench.data.dataset import Dataset
from mil_bench.errors import InputError
from mil_bench.runner.job import Job, Outcome, execute

CONNECT_SECONDS = 5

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


def _execute(job: _Sealed, dataset: Dataset, device: str) -> tuple[Outcome, str]:
    from distributed import get_worker

    return execute(replace(job.value, dataset=dataset), device, 1), get_worker().address


def _host(address: str) -> str:
    return address.rpartition(":")[0]


def run_on_cluster(client: Any, jobs: list[Job], device: str) -> Generator[Outcome, None, None]:
    """Outcomes as they finish. The scheduler hands a dead worker's folds to the others."""
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        log.warning("The scheduler has no workers yet. Waiting for them.")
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
    for future in as_completed(futures, loop=client.loop):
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
