"""One fold from start to end: scale, fit, train, and only then look at the test labels."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import torch

from mil_bench.data.dataset import Dataset
from mil_bench.data.scaling import fit_scaling
from mil_bench.data.splits import Split, group_numbers
from mil_bench.model import MILModel
from mil_bench.training.metrics import instance_auc, score_epochs
from mil_bench.training.placement import place
from mil_bench.training.protocols import Protocol, Recipe
from mil_bench.training.trainer import Trace, prepare, seeded, train_epochs


@dataclass(frozen=True)
class FoldSettings:
    protocol: Protocol
    recipe: Recipe
    seed: tuple[int, int, int]  # the run's seed, the repeat and the fold
    patience: int | None = None


def _rounded(values: Any, digits: int) -> list[float | None]:
    return [None if np.isnan(value) else round(float(value), digits) for value in values]


def _significant(probabilities: np.ndarray) -> np.ndarray:
    """Seven digits, which is float32's. Scores are computed from these, so they follow from what is stored.

    The digits of a probability near 1 are those of its gap to 1, so that confident predictions still rank.
    """
    shorten = np.vectorize(lambda p: float(f"{p:.7g}") if p < 0.5 else float(1 - Decimal(f"{1 - p:.7g}")))
    return shorten(probabilities)


def run_fold(
    build: Callable[[int, int], MILModel], dataset: Dataset, split: Split, settings: FoldSettings, device: torch.device
) -> dict[str, Any]:
    """The fields of a finished `Record`."""
    began = time.perf_counter()
    scaling = fit_scaling(dataset.bags, split.train, standardise=settings.protocol.standardise)
    with seeded(*settings.seed) as random:
        model = build(dataset.bags.width, len(dataset.classes))
        bags = place(dataset.bags, scaling, device, model.max_instances)
        train, validation = (
            replace(bags.subset(part), labels=dataset.labels[part].astype(np.int64))
            for part in (split.train, split.validation)
        )
        held_out = bags.subset(np.concatenate([split.test, split.validation]))
        notes = prepare(model, train, settings.recipe, random, group_numbers(dataset)[split.train], held_out)
        setup = time.perf_counter() - began
        trace = train_epochs(
            model,
            train,
            settings.recipe,
            random,
            test=bags.subset(split.test),
            validation=validation,
            patience=settings.patience,
            keep_instance_scores=dataset.instance_labels is not None,
        )
    scored = _score(trace, dataset, split, settings.protocol)
    seconds = {"setup": setup, "train": sum(trace.train_ms) / 1000, "evaluate": sum(trace.evaluate_ms) / 1000}
    return {
        **scored,
        "seconds": {name: round(value, 3) for name, value in {**seconds, "total": time.perf_counter() - began}.items()},
        "parameters": sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad),
        "notes": notes,
    }


def _score(trace: Trace, dataset: Dataset, split: Split, protocol: Protocol) -> dict[str, Any]:
    labels, probabilities = dataset.labels[split.test], _significant(np.stack(trace.probabilities))
    metrics = score_epochs(probabilities, labels, auc_from_labels=protocol.auc_from_labels)
    if protocol.select == "test":
        epoch = int(metrics["acc"].argmax())
    else:
        epoch = int(np.argmin(trace.validation_losses)) if trace.validation_losses else len(probabilities) - 1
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
    return {
        "labels": labels.tolist(),
        "probabilities": probabilities[epoch].tolist(),
        "epoch": epoch + 1,
        "scores": dict(zip(scores, _rounded(scores.values(), 12), strict=True)),
        "history": history,
    }
