"""Cost against bag size: timings of a training step on ever larger generated bags, as far as each model can go."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split
from mil_bench.runner.cell import Cell, Cohort, Fold
from mil_bench.runner.job import TIMED_OUT, now
from mil_bench.runner.local import DIED_TWICE, LocalWorkers, in_a_worker
from mil_bench.runner.progress import roughly
from mil_bench.runner.results import Results
from mil_bench.runner.runner import Runner
from mil_bench.runner.shipping import ship
from mil_bench.settings.run import RunSettings
from mil_bench.store import folder as store
from mil_bench.store.record import DatasetInfo, Purpose, Record, StepCost
from mil_bench.training.devices import CPU, environment, hardware
from mil_bench.training.fold import FoldSettings
from mil_bench.training.specs import Spec
from mil_bench.training.step_cost import available_mb, declined, generated_dataset

MEMORY_SHARE = 0.8  # of what is available, a size may be expected to take this much
# A size is stopped after this many times the limit of a step, which is room for the fit and the repeats, and a minute.
STEPS_TO_TIMEOUT, SPARE_SECONDS = 10, 60


def _cell(spec: Spec, dataset: Dataset, settings: RunSettings, device: torch.device) -> Cell:
    protocol = settings.rules.of_one_fit
    recipe = replace(spec.recipe, epochs=1, batch_size=1, sample_instances=None)
    stored = {"protocol": protocol.name, "seed": settings.seed, "folds": 1, "own_splits": False, **recipe.stored()}
    fold = Fold(0, 0, Split(np.arange(len(dataset)), np.arange(0)), (settings.seed, 0, 0))
    info = DatasetInfo(dataset.name, dataset.fingerprint, dataset.domain, list(dataset.classes), len(dataset))
    model = [spec.info.spec, spec.info.revision, protocol.name, recipe.precision]
    return Cell(
        key=digest([info.fingerprint, *model, device.type, hardware(CPU)], 12),
        cohort=Cohort(dataset, dataset, info, (fold,), 1, {}, {}, None),
        folds=(fold,),
        model=spec.info,
        code=ship(spec.entry),
        options=spec.options,
        training=FoldSettings(protocol, recipe, ()),
        settings=stored,
        overrides={},
        asked=now(),
        purpose=Purpose.TIMING,
    )


def _extrapolated(points: list[tuple[int, float | None]], instances: int) -> float:
    """By the power law through the last two sizes, and at least in proportion, as fixed costs hide the growth."""
    known = [(size, value) for size, value in points if value and value > 0]
    if not known:
        return 0.0
    size, value = known[-1]
    power = 1.0
    if len(known) > 1:
        smaller, less = known[-2]
        # No model is more than cubic. Between two sizes that are close, noise could look like any power.
        power = min(max(math.log(value / less) / math.log(size / smaller), 1.0), 3.0)
    return float(value * (instances / size) ** power)


def out_of_reach(smaller: Sequence[StepCost], dataset: Dataset, step_limit: float) -> str:
    """Why a model should not try these bags, by what the smaller ones cost it, or nothing if it should."""
    instances, bags_mb = int(dataset.bags.sizes[0]), dataset.bags.stored_bytes.sum() / 1e6
    if bags_mb > MEMORY_SHARE * available_mb(CPU):
        return f"would need about {bags_mb / 1000:,.1f} GB"
    if not smaller:
        return ""
    if failed := [cost for cost in smaller if cost.unmeasured.startswith("failed")]:
        return f"not tried, as {failed[0].instances:,} failed"

    def expected(name: str) -> float:
        return _extrapolated([(cost.instances, getattr(cost, name)) for cost in smaller], instances)

    measured = [cost for cost in smaller if not cost.unmeasured]
    if not measured:
        return smaller[-1].unmeasured
    megabytes = bags_mb + max(expected("peak_mb"), expected("once_peak_mb"))
    if megabytes > MEMORY_SHARE * (measured[-1].available_mb or math.inf):
        return f"would need about {megabytes / 1000:,.1f} GB"
    if (seconds := (expected("ms") + expected("once_ms")) / 1000) > step_limit:
        return f"would take about {roughly(seconds)}"
    return ""


def _failure(error: str) -> str:
    """Without the advice of a run's messages, whose flags do not apply here."""
    if error == DIED_TWICE:
        return "failed: its worker died, perhaps for lack of memory"
    return "failed: " + error.replace(TIMED_OUT, "it was stopped")


def _store_reason(index: store.FolderIndex, planned: Record, cost: StepCost, machine: dict[str, Any]) -> Record:
    """Keep why a size has no measurement on this machine, unless an earlier call made one."""
    record = replace(planned, error=None, step=cost, environment=machine, finished=now())
    earlier = index.find(record)
    if earlier and earlier.step and not earlier.step.unmeasured:
        store.forget_failure(index.folder, record)
    else:
        store.save(index.folder, record)
    return record


def time_bag_sizes(
    specs: list[Spec], sizes: Sequence[int], settings: RunSettings, device: torch.device, step_limit: float
) -> list[Record]:
    """A record for each model at each size, with its cost or the reason why it has none. Always measures anew."""
    folder = store.folder_to_write(settings.results)
    results = Results(folder, rerun={spec.info.spec for spec in specs})
    runner = Runner(results, LocalWorkers([device], 1, STEPS_TO_TIMEOUT * step_limit + SPARE_SECONDS))
    describe = partial(environment, workers=1)
    machine = describe(device) if device.type == "cpu" else in_a_worker(describe, device)
    records: list[Record] = []
    for size in sorted(set(sizes)):
        dataset, index = generated_dataset(size), store.FolderIndex(folder)
        cells = []
        for spec in specs:
            cell = _cell(spec, dataset, settings, device)
            smaller = [record.step for record in records if record.step and record.model.spec == spec.info.spec]
            if reason := declined(spec.entry.traits, size) or out_of_reach(smaller, dataset, step_limit):
                records.append(_store_reason(index, cell.record(cell.folds[0]), StepCost(size, reason), machine))
            else:
                cells.append(cell)
        for record in runner.train(cells, f"timings on bags of {size:,}") if cells else []:
            if record.error:
                record = _store_reason(index, record, StepCost(size, _failure(record.error)), machine)
            records.append(record)
    return records
