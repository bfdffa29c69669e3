"""The one trainer. It is never handed a test label: it returns each epoch's predictions, and scoring comes after."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.batch import Bag
from mil_bench.batches.sampling import draw_samples, with_samples
from mil_bench.data.splits import inner_folds
from mil_bench.model import MILModel, Output, TrainingFold
from mil_bench.model.traits import traits_of
from mil_bench.settings.recipe import SCHEDULES, Recipe
from mil_bench.training.devices import synchronize
from mil_bench.training.precision import check_precision, in_precision

FUSED_DEVICES = ("cpu", "cuda", "mps")


def _can_be_fused(weight: Tensor) -> bool:
    """A lazy layer's weight has no shape yet, and will be contiguous."""
    return (is_lazy(weight) or weight.is_contiguous()) and weight.device.type in FUSED_DEVICES


def make_optimizer(model: MILModel, recipe: Recipe) -> torch.optim.Optimizer:
    """Adam or AdamW, by the quick fused kernel where that is right.

    The kernel pairs the elements of a weight and its gradient by their place in memory, and checks neither's layout.
    So a group with a sliced or transposed weight takes the plain kernel.
    """
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    optimizer = kind(model.parameter_groups(), lr=recipe.lr, weight_decay=recipe.weight_decay)
    if not any(group["params"] for group in optimizer.param_groups):
        raise ValueError("the model has no parameter to train")
    for group in optimizer.param_groups:
        group["fused"] = all(map(_can_be_fused, group["params"]))
    return optimizer


class Stepper:
    """Gradient steps of one model on some bags. Calling it trains one more epoch and returns the mean loss."""

    def __init__(self, model: MILModel, train: BagSet, recipe: Recipe, random: np.random.Generator) -> None:
        self.model, self.train, self.recipe, self.random = model, train, recipe, random
        self.epoch, self.stride, model.run_epochs = 0, 1.0, recipe.epochs  # a step's share of the run
        check_precision(recipe.precision, train.device)
        self.optimizer = make_optimizer(model, recipe)
        self._rates = [group["lr"] for group in self.optimizer.param_groups]

    def plan(self) -> list[np.ndarray]:
        order = self.random.permutation(len(self.train)) if self.recipe.shuffle else np.arange(len(self.train))
        return self.model.plan_epoch(self.train, order, self.recipe.batch_size, self.random)

    def step(self, step: np.ndarray, progress: float = 0.0, samples: dict[int, Bag] | None = None) -> Tensor:
        """One update, in which any `samples` stand in for their bags. Nothing in it waits on the device."""
        share = SCHEDULES[self.recipe.schedule](self.epoch, progress)
        if self.recipe.warmup:
            share *= min(1.0, (progress + self.stride) / self.recipe.warmup)
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        loss = self.model.accumulate(with_samples(self.train, samples or {}), step, self.epoch)
        for group in self.optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and not weight.grad.is_contiguous():  # as `torch.autograd.grad` may give it
                    weight.grad = weight.grad.contiguous()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def __call__(self) -> float:
        self.model.train()
        steps = self.plan()
        self.stride = 1 / len(steps) / self.recipe.epochs
        samples = deque(draw_samples(self.train, step, self.recipe.sample_instances, self.random) for step in steps)
        self.train.expect(chain.from_iterable(map(self.train.sources_of, steps, samples)))
        with torch.enable_grad(), in_precision(self.model, self.recipe.precision):
            losses = [
                self.step(step, (self.epoch + number / len(steps)) / self.recipe.epochs, samples.popleft())
                for number, step in enumerate(steps)
            ]
        self.epoch += 1
        loss = float(np.average(torch.stack(losses).tolist(), weights=[step.size for step in steps]))
        if not math.isfinite(loss):
            raise FloatingPointError(f"the training loss was {loss} in epoch {self.epoch}")
        return loss


@contextmanager
def timed(device: torch.device, milliseconds: list[float]) -> Iterator[None]:
    """Append the time that the block takes on the device."""
    synchronize(device)
    began = time.perf_counter()
    yield
    synchronize(device)
    milliseconds.append(1000 * (time.perf_counter() - began))


@torch.no_grad()
def evaluate(model: MILModel, bags: BagSet) -> Output:
    output = model.eval().predict(bags)
    if not output.logits.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    return output


def prepare(
    model: MILModel,
    train: BagSet,
    recipe: Recipe,
    random: np.random.Generator,
    groups: np.ndarray | None = None,
    held_out: BagSet | None = None,
    strata: np.ndarray | None = None,
) -> dict[str, Any]:
    """Put the model on the device and run its `fit`. Returns its notes."""
    numbers = np.arange(len(train)) if groups is None else groups
    fold = TrainingFold(
        train,
        held_out if traits_of(model).transductive else None,
        recipe.epochs,
        random,
        lambda parts: inner_folds(train.classes if strata is None else strata, numbers, parts, random),
        lambda other, bags: Stepper(other, bags, replace(recipe, schedule="constant"), random),
    )
    notes = model.to(train.device, train.dtype).fit(fold)
    model.to(train.device, train.dtype)  # fitting may have added layers
    return notes or {}


@dataclass
class Trace:
    """A value an epoch."""

    losses: list[float] = field(default_factory=list)
    train_ms: list[float] = field(default_factory=list)
    evaluate_ms: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    validation_merits: list[float] = field(default_factory=list)  # higher is better
    outputs: list[Tensor] = field(default_factory=list)  # for the test bags
    instance_scores: list[np.ndarray] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The one with the highest validation merit, and of those the lowest validation loss. It counts from 0."""
        merits = self.validation_merits or np.zeros(len(self.validation_losses))
        return int(np.lexsort([np.array(self.validation_losses), np.negative(merits)])[0])


def train_epochs(
    model: MILModel,
    train: BagSet,
    recipe: Recipe,
    random: np.random.Generator,
    *,
    test: BagSet | None = None,
    validation: BagSet | None = None,
    validation_merit: Callable[[Tensor], float] | None = None,
    patience: int | None = None,
    most_epochs: int | None = None,
    curves: bool = True,
    keep_instance_scores: bool = False,
    after_epoch: Callable[[], object] | None = None,
) -> Trace:
    """Train a prepared model, and leave it as it was after the best epoch on the validation bags, or the last.

    The best has the lowest loss, or the highest `validation_merit` of its logits. With `patience`, stop once so many
    epochs were no better. Without `curves`, and with no validation bags to choose another, only the last epoch predicts
    the test bags.
    """
    best = None
    trace, unlabelled = Trace(), validation and replace(validation, labels=None)
    stepper = Stepper(model, train, recipe, random) if traits_of(model).gradient_steps else None
    epochs = range(recipe.epochs if stepper else 1)[:most_epochs]
    for epoch in epochs:
        if stepper:
            with timed(train.device, trace.train_ms):
                trace.losses.append(stepper())
        with timed(train.device, trace.evaluate_ms):
            if test and (curves or validation or epoch == epochs[-1]):
                output = evaluate(model, test)
                trace.outputs.append(output.logits.cpu())
                if keep_instance_scores and output.instance_scores is not None:
                    trace.instance_scores.append(output.instance_scores.cpu().numpy())
            if validation and unlabelled:
                logits = evaluate(model, unlabelled).logits
                trace.validation_losses.append(float(train.objective(logits, train.layout.tensor(validation.targets))))
                if validation_merit:
                    trace.validation_merits.append(validation_merit(logits))
        if validation and stepper and trace.best_epoch == epoch:
            best = copy.deepcopy(model.state_dict())
        if after_epoch:
            after_epoch()
        if patience and epoch - trace.best_epoch >= patience:
            break
    if best:
        model.load_state_dict(best)
    return trace


@contextmanager
def seeded(seed: int, *place: int) -> Iterator[np.random.Generator]:
    """Seed torch, NumPy and `random` for one fold, and put the caller's state back afterwards."""
    import random

    sequence = np.random.SeedSequence([seed, *place])
    number = int(sequence.generate_state(1)[0])
    saved = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        torch.manual_seed(number)
        np.random.seed(number)  # for users' models that draw from the global generators
        random.seed(number)
        try:
            yield np.random.default_rng(sequence)
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
