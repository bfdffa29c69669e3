"""The time, memory and FLOPs of one training step on a generated bag."""

import math
import statistics
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from mil_bench.batches.bagset import BATCH_INSTANCES, BagSet
from mil_bench.batches.batch import Bag, CacheBudget
from mil_bench.data.dataset import Bags, Dataset
from mil_bench.model import MILModel
from mil_bench.model.traits import Traits, traits_of
from mil_bench.store.record import NO_STEPS, StepCost
from mil_bench.training.flops import count_flops
from mil_bench.training.fold import FoldSettings
from mil_bench.training.memory import available_bytes, free_bytes, peak_mb, reset_peak
from mil_bench.training.precision import in_precision
from mil_bench.training.trainer import Stepper, prepare, seeded, timed

WIDTH, PATCH_PIXELS = 1024, 256
ENOUGH_MS, ENOUGH_REPEATS = 500, 15  # timed work is repeated until it reaches either


class GeneratedBags(Bags):
    """Two bags of standard normal features, which are drawn only when they are asked for."""

    def __init__(self, instances: int) -> None:
        self.sizes, self.width = np.array([instances, instances]), WIDTH
        self.fingerprint = f"normal {instances}x{WIDTH}"

    def __getitem__(self, index: int) -> np.ndarray:
        return np.random.default_rng(index).standard_normal((self.sizes[index], self.width), dtype=np.float32)


def generated_dataset(instances: int) -> Dataset:
    """A bag of each of two classes, which is the least that every model can be fitted on."""
    return Dataset("generated", GeneratedBags(instances), np.arange(2), ("0", "1"), ("0", "1"), domain="generated")


def _square_grid(instances: int) -> np.ndarray:
    return PATCH_PIXELS * np.column_stack(np.divmod(np.arange(instances), math.ceil(math.sqrt(instances))))


def declined(traits: Traits, instances: int) -> str:
    """Why a model's own declarations rule out a step on such a bag, or nothing if they allow it."""
    if not traits.gradient_steps:
        return NO_STEPS
    if traits.max_instances and instances > traits.max_instances:
        return f"takes at most {traits.max_instances:,} instances"
    return ""


def available_mb(device: torch.device) -> float:
    return float(free_bytes(device) if device.type == "cuda" else available_bytes()) / 1e6


def _placed(dataset: Dataset, device: torch.device, largest_bag: int | None) -> BagSet:
    instances = int(dataset.bags.sizes[0])
    grid = cache(partial(_square_grid, instances))
    bags = [Bag(instances, torch.from_numpy(features).to(device), coordinates=grid) for features in dataset.bags]
    limit = min(BATCH_INSTANCES, largest_bag or BATCH_INSTANCES)
    return BagSet(bags, dataset.bags.width, device, torch.float32, dataset.labels, limit)


def _forget(bag: Bag) -> None:
    bag.memo.clear()
    bag.cache_budget = CacheBudget()


def _time_and_memory(work: Callable[[], object], device: torch.device) -> tuple[float, float | None]:
    """The median milliseconds of the work, and the most megabytes that it added, where that can be known."""
    times: list[float] = []
    idle = reset_peak(device)
    while sum(times) < ENOUGH_MS and len(times) < ENOUGH_REPEATS:
        with timed(device, times):
            work()
    added = peak_mb(device) - idle
    return statistics.median(times), None if math.isnan(added) else round(added, 1)


def _measure(stepper: Stepper) -> StepCost:
    train, step = stepper.train, stepper.plan()[0]
    first = int(step.flat[0])
    take_step = partial(stepper.step, step)
    for bag in train.bags:
        _forget(bag)
    first_flops = count_flops(take_step)  # this also warms the model up, and has it remember what it will
    builders: list[Any] = list(train.bags[first].memo)
    flops = count_flops(take_step) if builders else first_flops

    def remember_anew() -> None:
        _forget(train.bags[first])
        for build in builders:
            train.batch([first]).remember(build)

    with in_precision(stepper.model, stepper.recipe.precision):
        ms, peak = _time_and_memory(take_step, train.device)
        cost = StepCost(int(train.sizes[first]), "", step.size, round(ms / step.size, 3), peak, flops // step.size)
        if not builders:
            return cost
        once_ms, once_peak = _time_and_memory(remember_anew, train.device)
    once_flops = max(first_flops - flops, 0) // len(np.unique(step))
    return replace(cost, once_ms=round(once_ms, 3), once_peak_mb=once_peak, once_flops=once_flops)


def measure_step(
    build: Callable[[int, int], MILModel], dataset: Dataset, settings: FoldSettings, device: torch.device
) -> StepCost:
    """Fit a model on the generated bags, and measure its first step of an epoch, with the bags on the device."""
    instances, available = int(dataset.bags.sizes[0]), available_mb(device)
    with seeded(*settings.seed) as random:
        model = build(dataset.bags.width, len(dataset.classes))
        if reason := declined(traits_of(model), instances):  # its constructor may have changed its traits
            return StepCost(instances, reason)
        train = _placed(dataset, device, traits_of(model).max_instances)
        with warnings.catch_warnings(action="ignore"):  # that two bags are too few to learn from
            prepare(model, train, settings.recipe, random)
        with torch.enable_grad():
            cost = _measure(Stepper(model.train(), train, settings.recipe, random))
    return replace(cost, available_mb=round(available))
