"""One fold as a self-contained piece of work, and how a worker does it."""

import gc
import threading
import traceback
import warnings
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mil_bench import registry
from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split
from mil_bench.layers.batch import NO_CLASSES
from mil_bench.prediction.fitted import keep
from mil_bench.prediction.saving import to_bytes
from mil_bench.registry.entry import Entry
from mil_bench.registry.shipping import Shipment, received
from mil_bench.runner.process import keep_freed_memory, release_memory
from mil_bench.sources import explain
from mil_bench.store.record import Record
from mil_bench.training.devices import environment, find_devices
from mil_bench.training.fold import FoldSettings, record_fields, significant, train_fold

# Random state belongs to the process, so a cluster's worker with several threads still takes one fold at a time.
_ONE_AT_A_TIME = threading.Lock()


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
    cost: float
    keep_model: bool = False

    def completed(self, **fields: Any) -> Record:
        return replace(self.record, finished=now(), **fields)


@dataclass(frozen=True)
class Outcome:
    record: Record
    warnings: tuple[str, ...] = ()
    traceback: str = ""  # for the log only, as it holds paths
    model: tuple[bytes, bytes] | None = None  # the files of a saved model


@cache
def warm_up() -> None:
    """Pay for lazy imports before any clock runs, and keep the garbage collector off what they load."""
    import sklearn.cluster
    import sklearn.ensemble  # noqa: F401

    torch.optim.AdamW([torch.zeros(1, requires_grad=True)], fused=True).step()
    registry.list_models()
    keep_freed_memory()
    gc.freeze()


def _run(job: Job, entry: Entry, device: torch.device) -> tuple[dict[str, Any], tuple[bytes, bytes] | None]:
    """The record's fields, and the saved model if it is wanted. An external cohort is scored as `predict` would."""
    trained = train_fold(partial(entry.create, **job.options), job.dataset, job.split, job.settings, device)
    fields = record_fields(trained, job.dataset, job.split, job.settings.protocol)
    if not job.keep_model and not job.record.external:
        return fields, None
    most = job.record.settings["max_instances"]
    fitted = keep(trained, entry, job.options, job.settings.recipe, job.dataset, job.settings.seed[0], most)
    if job.record.external and job.dataset.external:
        predictions = significant(fitted.predict(job.dataset.external, device)[0])
        fields["external"] = replace(job.record.external, probabilities=predictions.tolist())
    return fields, to_bytes(fitted) if job.keep_model else None


def execute(job: Job, device_name: str, workers: int) -> Outcome:
    """Run a fold on one thread, so that its numbers do not depend on how many workers there are."""
    with _ONE_AT_A_TIME:
        warm_up()
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        try:
            with threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
                device = find_devices(device_name)[0]
                if device.type == "cuda":
                    torch.cuda.set_device(device)
                with received(job.model) as entry:
                    fields, model = _run(job, entry, device)
            record = job.completed(**fields, environment=environment(device, workers))
            # Through its text, so that a model's notes which cannot be stored fail this fold and not the run.
            messages = {str(item.message) for item in caught}
            messages -= {text for text in messages if record.model.reduced and text.startswith(NO_CLASSES)}
            return Outcome(Record.from_text(record.to_text()), tuple(messages), model=model)
        except (Exception, SystemExit) as error:
            return Outcome(job.completed(error=explain(error)), traceback=traceback.format_exc())
        finally:
            gc.collect()
            release_memory()
