"""One fold as a self-contained piece of work, and how a worker does it."""

import gc
import math
import re
import time
import traceback
import warnings
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mil_bench import registry
from mil_bench.common.sources import explain
from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split
from mil_bench.prediction.fitted import keep
from mil_bench.prediction.saving import to_bytes
from mil_bench.registry.entry import Entry
from mil_bench.runner.process import stay_despite_growth
from mil_bench.runner.shipping import Shipment, received
from mil_bench.store.record import Record
from mil_bench.training.devices import environment, fault_of, train_repeatably
from mil_bench.training.fold import FoldSettings, as_stored, record_fields, train_fold
from mil_bench.training.memory import keep_freed_memory, peak_mb, release_memory, reset_peak
from mil_bench.training.shared_copy import SharedCopy
from mil_bench.training.step_cost import GeneratedBags, measure_step
from mil_bench.training.supply import Residence

TIMED_OUT = "it was stopped by --timeout"
_NO_DEVICE_MEMORY = re.compile(r"(CUDA|MPS).*out of memory|_ALLOC_FAILED")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Job:
    record: Record  # all that is known before training
    model: Shipment
    options: dict[str, Any]
    dataset: Dataset
    split: Split
    settings: FoldSettings
    cost: float  # the seconds that it is expected to take; see forecast.py
    keep_model: bool = False
    room: int | None = None  # the bytes of features that its worker may keep on its device; None leaves that to it
    shared: SharedCopy | None = None
    workers_on_machine: int = 1  # of a cluster

    def completed(self, **fields: Any) -> Record:
        return replace(self.record, finished=now(), **fields)


@dataclass(frozen=True)
class Outcome:
    record: Record
    warnings: tuple[str, ...] = ()
    traceback: str = ""  # for the log only, as it holds paths
    model: tuple[bytes, bytes] | None = None  # the files of a saved model
    seconds: float = 0.0  # that its worker spent
    out_of_memory: bool = False  # on a GPU, where the fold might fit alone
    broke_device: bool = False  # nothing more can run on it in this worker's process


@dataclass(frozen=True)
class Running:
    """Word of a fold that a worker has begun and not yet finished."""

    job: Job
    seconds: float  # so far


def timed_out(job: Job, timeout: float) -> Outcome:
    return Outcome(job.completed(error=f"{TIMED_OUT} after {timeout:g} s"), seconds=timeout)


@cache
def warm_up() -> None:
    """Pay for lazy imports before any clock runs, and keep the garbage collector off what they load."""
    registry.list_models()
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)])  # the first optimiser imports torch's compiler
    keep_freed_memory()
    gc.freeze()


@cache
def _kept_on(device: torch.device) -> dict[str, torch.Tensor]:
    """The features that this worker keeps from one fold to the next."""
    return {}


def _run(job: Job, entry: Entry, device: torch.device) -> tuple[dict[str, Any], tuple[bytes, bytes] | None]:
    """The record's fields, and the saved model if it is wanted. An external cohort is scored as `predict` would."""
    build = partial(entry.create, **job.options)
    if isinstance(job.dataset.bags, GeneratedBags):
        measure = partial(measure_step, build, job.dataset, job.settings, device)
        return {"step": train_repeatably(device, measure)}, None
    is_at_hand = device.type == "cpu" and not job.dataset.bags.in_files
    residence = Residence(job.room, job.shared, {} if is_at_hand else _kept_on(device))
    if job.settings.timed_epochs:  # first a short fold, which loads libraries and compiles kernels
        short = replace(job.settings, recipe=replace(job.settings.recipe, epochs=1))
        train_fold(build, job.dataset, job.split, short, device, residence=residence)
        if job.shared:
            job.shared.map_all()
        idle = reset_peak(device)
    trained = train_fold(build, job.dataset, job.split, job.settings, device, residence=residence)
    fields = record_fields(trained, job.dataset, job.split, job.settings.protocol)
    if job.settings.timed_epochs and not math.isnan(growth := peak_mb(device) - idle):
        fields["environment"] = {"peak_mb": round(growth, 1)}
    if not job.keep_model and not job.record.external:
        return fields, None
    most = job.record.settings["max_instances"]
    fitted = keep(trained, entry, job.options, job.settings.recipe, job.dataset, job.settings.seed[0], most)
    if job.record.external and job.dataset.external:
        predictions = as_stored(fitted.predict(job.dataset.external, device)[0])
        fields["external"] = replace(job.record.external, probabilities=predictions.tolist())
    return fields, to_bytes(fitted) if job.keep_model else None


def _attempt(job: Job, device: torch.device, workers: int) -> Outcome:
    try:
        if device.type == "cuda":  # for good, or freeing its cache would open the first GPU too
            torch.cuda.set_device(device)
        with threadpool_limits(1), warnings.catch_warnings(record=True) as caught, received(job.model) as entry:
            fields, model = _run(job, entry, device)
        fields["environment"] = environment(device, workers) | fields.get("environment", {})
        record = job.completed(**fields)
        messages = {str(item.message) for item in caught}
        # Through its text, so that a model's notes which cannot be stored fail this fold and not the run.
        return Outcome(Record.from_text(record.to_text()), tuple(messages), model=model)
    except (Exception, SystemExit) as error:
        full = isinstance(error, torch.OutOfMemoryError) or bool(_NO_DEVICE_MEMORY.search(str(error)))
        return Outcome(job.completed(error=explain(error)), traceback=traceback.format_exc(), out_of_memory=full)


def execute(job: Job, device: torch.device | str, workers: int) -> Outcome:
    """Run a fold on one thread, so that its numbers do not depend on how many workers there are."""
    warm_up()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    began, device = time.perf_counter(), torch.device(device)
    if device.type != "cpu":
        stay_despite_growth()
    outcome = _attempt(job, device, workers)
    if outcome.out_of_memory:
        _kept_on(device).clear()
    release_memory()
    # After an illegal access or a failed assertion in a kernel, CUDA refuses all further work of the process.
    broken = bool(outcome.record.error and fault_of(device))
    return replace(outcome, seconds=time.perf_counter() - began, broke_device=broken)
