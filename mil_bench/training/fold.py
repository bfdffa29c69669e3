"""One fold from start to end: scale, fit, train, and only then look at the test labels."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import torch

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.objective import Objective
from mil_bench.data.dataset import Dataset
from mil_bench.data.scaling import Scaling, fit_scaling
from mil_bench.data.splits import Split
from mil_bench.metrics import instance_auc, merit, usual_metrics
from mil_bench.model import MILModel
from mil_bench.model.plain import PlainModel
from mil_bench.model.traits import traits_of
from mil_bench.plugins.isolation import imports_of
from mil_bench.settings.protocols import Protocol
from mil_bench.settings.recipe import Recipe
from mil_bench.tasks import TASKS, Task
from mil_bench.training.devices import synchronize, train_repeatably
from mil_bench.training.placement import place_dataset
from mil_bench.training.supply import Residence
from mil_bench.training.trainer import Trace, prepare, seeded, train_epochs


@dataclass(frozen=True)
class FoldSettings:
    protocol: Protocol
    recipe: Recipe
    seed: tuple[int, ...]  # the run's seed, the repeat and the fold
    patience: int | None = None
    watch_validation: bool = True  # if not, a split's validation bags stay unused
    select_metric: str | None = None  # by which they choose the epoch, in place of the loss
    timed_epochs: int | None = None  # a timing stops after these
    curves: bool = True  # whether the test bags are scored after every epoch


def _rounded(values: Any, digits: int) -> list[float | None]:
    return [None if np.isnan(value) else round(float(value), digits) for value in values]


def as_stored(predictions: np.ndarray) -> np.ndarray:
    """Seven digits, which is float32's. Scores are computed from these, so they follow from what is stored.

    The digits of a probability near 1 are those of its gap to 1, so that confident predictions still rank. A larger
    number keeps twelve, as a target may have an offset.
    """

    def shorten(p: float) -> float:
        return float(1 - Decimal(f"{1 - p:.7g}")) if 0.5 <= p <= 1 else float(f"{p:.{12 if abs(p) > 1 else 7}g}")

    return np.vectorize(shorten)(predictions)


@dataclass(frozen=True)
class Trained:
    model: MILModel
    scaling: Scaling
    task: Task
    train: BagSet
    trace: Trace
    notes: dict[str, Any]
    began: float
    setup_seconds: float


def objective_for(model: MILModel, task: Task) -> Objective:
    """Only a model whose results are marked as reduced may ask for classes that the task lacks, and go on without."""
    marked = traits_of(model).without_classes is not None or isinstance(model, PlainModel)
    return replace(task.objective(), may_skip_classes=marked)


def train_fold(
    build: Callable[[int, int], MILModel],
    dataset: Dataset,
    split: Split,
    settings: FoldSettings,
    device: torch.device,
    after_epoch: Callable[[], object] | None = None,
    residence: Residence | None = None,
) -> Trained:
    """Reads no label of a test bag."""
    residence = residence or Residence()
    return train_repeatably(device, lambda: _train(build, dataset, split, settings, device, after_epoch, residence))


def _train(
    build: Callable[[int, int], MILModel],
    dataset: Dataset,
    split: Split,
    settings: FoldSettings,
    device: torch.device,
    after_epoch: Callable[[], object] | None,
    residence: Residence,
) -> Trained:
    began = time.perf_counter()
    scaling = fit_scaling(
        dataset.bags, split.train, standardise=settings.protocol.standardise, rescale=settings.recipe.rescale
    )
    task = TASKS[dataset.task].fit(dataset, split.train, **settings.recipe.stored())
    watched = split.validation if settings.watch_validation else split.validation[:0]

    def validation_merit(logits: torch.Tensor) -> float:
        return merit([str(settings.select_metric)], dataset.labels[watched], as_stored(task.predict(logits)))

    with seeded(*settings.seed) as random, ExitStack() as stack:
        model = build(dataset.bags.width, task.width)
        stack.enter_context(imports_of(model))
        bags = replace(
            place_dataset(dataset, scaling, device, traits_of(model).max_instances, residence),
            objective=objective_for(model, task),
        )
        train, validation = (
            replace(bags.subset(part), labels=task.encode(dataset.labels[part])) for part in (split.train, watched)
        )
        held_out = bags.subset(np.concatenate([split.test, watched[~np.isin(watched, split.test)]]))
        groups, strata = dataset.group_numbers[split.train], task.strata(dataset)[split.train]
        notes = prepare(model, train, settings.recipe, random, groups, held_out or None, strata)
        synchronize(device)
        setup = time.perf_counter() - began
        trace = train_epochs(
            model,
            train,
            settings.recipe,
            random,
            test=bags.subset(split.test),
            validation=validation,
            validation_merit=validation_merit if settings.select_metric else None,
            patience=settings.patience,
            most_epochs=settings.timed_epochs,
            # Scoring whole test bags after every epoch would cost more than training on samples does.
            curves=settings.curves and (settings.protocol.picks_on_test or not settings.recipe.sample_instances),
            keep_instance_scores=dataset.instance_labels is not None,
            after_epoch=after_epoch,
        )
    return Trained(model, scaling, task, train, trace, notes, began, setup)


def run_fold(
    build: Callable[[int, int], MILModel], dataset: Dataset, split: Split, settings: FoldSettings, device: torch.device
) -> dict[str, Any]:
    """The fields of a finished `Record`."""
    return record_fields(train_fold(build, dataset, split, settings, device), dataset, split, settings.protocol)


def record_fields(trained: Trained, dataset: Dataset, split: Split, protocol: Protocol) -> dict[str, Any]:
    scored, trace = _score(trained, dataset, split, protocol), trained.trace
    seconds = {
        "setup": trained.setup_seconds,
        "train": sum(trace.train_ms) / 1000,
        "evaluate": sum(trace.evaluate_ms) / 1000,
        "total": time.perf_counter() - trained.began,
    }
    return {
        **scored,
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
        "parameters": sum(parameter.numel() for parameter in trained.model.parameters() if parameter.requires_grad),
        "notes": trained.notes,
    }


def _score(trained: Trained, dataset: Dataset, split: Split, protocol: Protocol) -> dict[str, Any]:
    labels, trace = dataset.labels[split.test], trained.trace
    predictions = as_stored(np.stack([trained.task.predict(outputs) for outputs in trace.outputs]))
    metrics = {
        metric.name: [metric(labels, each, protocol.name) for each in predictions]
        for metric in usual_metrics(dataset.task)
    }
    if protocol.picks_on_test:
        epoch = int(np.argmax(metrics["acc"]))
    else:
        epoch = trace.best_epoch if trace.validation_losses else len(predictions) - 1
    scores = {name: values[epoch] for name, values in metrics.items()}
    if trace.instance_scores and dataset.instance_labels is not None:
        truth = [dataset.instance_labels[bag] for bag in split.test]
        scores["instance_auc"] = instance_auc(trace.instance_scores[epoch], truth)
    history = {
        "loss": _rounded(trace.losses, 5) or [None],
        "ms": _rounded(trace.train_ms, 1) or [None],
        **{name: _rounded(values, 4) for name, values in metrics.items()},
    }
    if trace.validation_losses:
        history["validation_loss"] = _rounded(trace.validation_losses, 5)
    if trace.validation_merits:
        history["validation_merit"] = _rounded(trace.validation_merits, 5)
    return {
        "labels": labels.tolist(),
        "probabilities": predictions[epoch].tolist(),
        "epoch": epoch + 1 + len(trace.evaluate_ms) - len(predictions),  # with the epochs that were not scored
        "scores": dict(zip(scores, _rounded(scores.values(), 12), strict=True)),
        "history": history,
    }
