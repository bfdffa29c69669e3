"""What the benchmarks share: one thread, a prepared model, and clocks. Memory figures need Linux."""

from collections.abc import Callable
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from mil_bench import BagSet, Dataset, MILModel
from mil_bench.data.scaling import fit_scaling
from mil_bench.data.splits import stratified_folds
from mil_bench.runner.job import warm_up
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.recipe import Recipe
from mil_bench.training.devices import CPU
from mil_bench.training.placement import place_dataset
from mil_bench.training.specs import parse_spec
from mil_bench.training.trainer import Stepper, prepare, timed


def become_worker() -> None:
    """Set this process up as the runner sets up each of its workers."""
    warm_up()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    threadpool_limits(1)


def training_bags(dataset: Dataset, device: torch.device = CPU, *, dense: bool = False, whole: bool = False) -> BagSet:
    """The first `fair` fold's training bags, or with `whole` all the bags."""
    train = np.arange(len(dataset)) if whole else stratified_folds(dataset, 5, 3407)[0].train
    scaling = fit_scaling(dataset.bags, train, standardise=True)
    bags = place_dataset(dataset, replace(scaling, sparse=False) if dense else scaling, device)
    return replace(bags.subset(train), labels=dataset.labels[train])


def prepared(name: str, train: BagSet) -> tuple[MILModel, Recipe]:
    """A model after a short `fit`. RGMIL gets a middling depth in place of its search."""
    spec = parse_spec("rgmil:search=false,depth=4" if name == "rgmil" else name, FAIR, {})
    torch.manual_seed(0)
    model = spec.entry.create(train.width, 2, **spec.options)
    prepare(model, train, replace(spec.recipe, epochs=1), np.random.default_rng(0))
    return model, spec.recipe


def stepper_for(name: str, train: BagSet) -> Stepper:
    model, recipe = prepared(name, train)
    return Stepper(model, train, recipe, np.random.default_rng(0))


def milliseconds(work: Callable[[], object], device: torch.device = CPU, budget_ms: float = 1000) -> float:
    """The median of as many calls as fit the budget, and at least one. Warm up first."""
    times: list[float] = []
    while sum(times) < budget_ms:
        with timed(device, times):
            work()
    return median(times)


def show(title: str, headers: list[str], rows: list[list[object]]) -> None:
    print(f"\n{title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)
