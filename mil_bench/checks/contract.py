"""The checks that every model should pass, on generated bags, with each failure told in plain words."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mil_bench import registry
from mil_bench.batches.bagset import BagSet
from mil_bench.batches.objective import CROSS_ENTROPY
from mil_bench.common.sources import explain
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.splits import stratified_folds
from mil_bench.metrics import METRICS
from mil_bench.model import MILModel, Output
from mil_bench.settings.protocols import FAIR
from mil_bench.tasks import TASKS
from mil_bench.training.fold import FoldSettings, objective_for, run_fold
from mil_bench.training.specs import Spec, for_task, parse_spec
from mil_bench.training.trainer import Stepper, evaluate, prepare, seeded, train_epochs

WIDTH = 20
TOLERANCE = 1e-3
PASS_MARKS = {"auc": 0.9, "cindex": 0.75, "spearman": 0.6}  # for two tied targets, Spearman's cannot pass 0.87


class Fault(Exception):
    """What a check found."""


@dataclass(frozen=True)
class CheckResult:
    """True when every check passed."""

    model: str
    checks: dict[str, str | None]  # each check that applies, with its fault or None

    @property
    def failures(self) -> dict[str, str]:
        return {name: fault for name, fault in self.checks.items() if fault}

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"  FAILED  {name}: {fault}" if fault else f"  ok      {name}" for name, fault in self.checks.items()]
        return "\n".join([f"{self.model}: {len(lines) - len(self.failures)} of {len(lines)} checks passed", *lines])


def _random_bags(sizes: list[int]) -> list[Tensor]:
    """Instances come in close pairs, so that a graph built from distances has edges."""
    centres = [torch.randn(size, WIDTH).repeat_interleave(2, 0)[:size] for size in sizes]
    return [bag + 0.05 * torch.randn_like(bag) for bag in centres]


def _labelled(bags: list[Any], task: str, classes: int = 2) -> Dataset:
    """The bags take the classes in turn. Otherwise, the odd ones have the larger target or the earlier event."""
    turns = np.arange(len(bags)) % classes
    ids = tuple(map(str, range(len(bags))))
    labels = {"regression": 1.0 * turns, "survival": np.column_stack([2.0 - turns, np.arange(len(bags)) % 5 < 4])}
    names = () if task in labels else tuple(map(str, range(classes)))
    return Dataset("planted", MemoryBags(map(np.asarray, bags)), labels.get(task, turns), names, ids, task=task)


def _differ(first: Tensor, second: Tensor) -> bool:
    return not torch.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE / 10)


class Checker:
    def __init__(self, spec: Spec, task: str = "classification") -> None:
        self.spec = spec
        self.task = TASKS[task]
        self.build: Callable[[int, int], MILModel] = partial(spec.entry.create, **spec.options)
        self.recipe = replace(spec.recipe, epochs=1)
        self.task_settings = spec.under(task).recipe.stored()  # for the loss that a run has
        self.objective = CROSS_ENTROPY  # that of the model last trained

    def train(self, bags: list[Tensor], classes: int = 2) -> tuple[MILModel, BagSet]:
        """A model after one epoch, so that layers which start at zero hide nothing."""
        random = np.random.default_rng(0)
        dataset = _labelled(bags, self.task.name, classes)
        task = self.task.fit(dataset, np.arange(len(bags)), **self.task_settings)
        model = self.build(WIDTH, task.width)
        self.objective = objective_for(model, task)
        train = replace(self.placed(bags), labels=task.encode(dataset.labels))
        prepare(model, train, self.recipe, random, strata=task.strata(dataset))
        train_epochs(model, train, self.recipe, random)
        with torch.no_grad():
            model.eval().finish(train)
        return model, train

    def placed(self, bags: list[Tensor], sparse: bool = False) -> BagSet:
        return replace(BagSet.of(bags, sparse=sparse), objective=self.objective)

    @cached_property
    def model(self) -> MILModel:
        return self.train(_random_bags([6, 9, 17, 12] * 5))[0]

    def output(self, bags: list[Tensor], sparse: bool = False) -> Output:
        with seeded(0):  # a model that is random at evaluation is told so once, by its own check
            return evaluate(self.model, self.placed(bags, sparse))

    def gradients(self, bags: list[Tensor]) -> dict[str, Tensor | None]:
        """Of one step on all these bags, in a late epoch, when any warm-up is over."""
        model, train = self.train(bags)
        stepper = Stepper(model.train(), train, replace(self.recipe, batch_size=len(bags)), np.random.default_rng(0))
        model.accumulate(train, stepper.plan()[0], epoch=20)
        return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}

    def shapes(self, classes: int) -> None:
        model = self.model if classes == 2 else self.train(_random_bags([6, 9, 17] * 7), classes)[0]
        bags = self.placed(_random_bags([7, 11, 8, 6]))
        with torch.no_grad():
            output = model.eval()(bags.batch(range(4)))
        if not isinstance(output, Output):
            raise Fault(f"forward returned a {type(output).__name__}. Return mil_bench.Output(logits).")
        dataset = _labelled(_random_bags([1] * 6), self.task.name, classes)
        width = self.task.fit(dataset, np.arange(6), **self.task_settings).width
        if output.logits.shape not in ((4, width), (4, max(width, 2))):
            raise Fault(f"4 bags and {width} classes or outputs gave logits of shape {tuple(output.logits.shape)}.")
        if width > 1 and (output.logits >= 0).all() and torch.allclose(output.logits.sum(1), torch.ones(4)):
            raise Fault("forward returned probabilities. Leave out the last softmax, as the loss applies its own.")
        if output.instance_scores is not None and output.instance_scores.shape != (32,):
            raise Fault(f"32 instances gave instance scores of shape {tuple(output.instance_scores.shape)}.")

    def repeats(self) -> None:
        bags = _random_bags([7, 11, 8])
        if not torch.equal(*(evaluate(self.model, self.placed(bags)).logits for _ in range(2))):
            raise Fault("The same bags gave other logits the second time. Is dropout or noise on in evaluation mode?")

    def independent(self) -> None:
        bag, same_size, longer = _random_bags([7, 7, 30])
        alone = self.output([bag]).logits[0]
        if _differ(alone, self.output([bag, 3 * same_size + 1]).logits[0]):
            raise Fault("Other bags leak in: a bag's logits change with its batch. Pool and normalise within each bag.")
        if _differ(alone, self.output([bag, longer]).logits[0]):
            raise Fault(
                "Padding leaks in: a bag's logits change beside a longer bag. Mask it, and divide by the true size."
            )

    def sparse(self) -> None:
        bags = [bag * (torch.rand_like(bag) < 0.5) for bag in _random_bags([7, 11, 8])]
        if _differ(self.output(bags).logits, self.output(bags, sparse=True).logits):
            raise Fault("The same bags gave other logits when stored sparsely.")

    def order(self) -> None:
        (bag,) = _random_bags([13])
        shuffle = torch.randperm(13)
        before, after = self.output([bag]), self.output([bag[shuffle]])
        if _differ(before.logits, after.logits):
            raise Fault(
                "Order matters: shuffling a bag changed its logits. If that is meant, set order_dependent=True."
            )
        scores, shuffled = before.instance_scores, after.instance_scores
        if scores is not None and shuffled is not None and _differ(scores[shuffle], shuffled):
            raise Fault("The instance scores are not in input order.")

    def survives(self, bags: list[Tensor]) -> None:
        for bag in bags:
            self.output([bag])
        self.output(bags)
        mixed = bags * 4 + _random_bags([6] * 4)
        if not self.spec.entry.traits.gradient_steps:
            evaluate(self.train(mixed)[0], self.placed(bags))
        elif bad := [name for name, g in self.gradients(mixed).items() if g is not None and not g.isfinite().all()]:
            raise Fault(f"The gradient of {', '.join(bad[:5])} is not finite.")

    def all_weights_learn(self) -> None:
        # A bias just before a softmax rightly gets zeros, so only a matrix of zeros counts.
        gradients = self.gradients(_random_bags([6, 9, 17, 12] * 3 + [70, 90]))
        if idle := [name for name, g in gradients.items() if g is None or (g.ndim > 1 and not g.any())]:
            raise Fault(
                f"No gradient reaches {', '.join(idle[:8])}. Use them, remove them, or set requires_grad=False."
            )

    def learns(self) -> None:
        random = np.random.default_rng(0)
        labels = np.arange(90) % 2
        bags = [random.normal(size=(random.integers(4, 8), WIDTH)) for _ in labels]
        for bag in bags[1::2]:
            bag[random.permutation(len(bag))[:2], : WIDTH // 2] += 4
        dataset = _labelled(bags, self.task.name)
        metric = next(METRICS[name] for name in PASS_MARKS if METRICS[name].task == dataset.task)
        for epochs in sorted({max(1, self.spec.recipe.epochs // 5), self.spec.recipe.epochs}):  # most need few
            settings = FoldSettings(FAIR, replace(self.spec.recipe, epochs=epochs), (0, 0, 0))
            result = run_fold(self.build, dataset, stratified_folds(dataset, 3, 0)[0], settings, torch.device("cpu"))
            if (score := result["scores"][metric.name]) >= PASS_MARKS[metric.name]:
                return
        raise Fault(
            f"An obvious planted signal was not learned: the {metric.heading} is {score:.2f} after {epochs} epochs."
        )

    def checks(self) -> dict[str, Callable[[], None]]:
        traits = self.spec.entry.traits
        listed: list[tuple[str, bool, Callable[[], None]]] = [
            ("trains and returns logits", True, lambda: self.shapes(2)),
            ("three classes", self.task.name == "classification", lambda: self.shapes(3)),
            ("evaluation repeats", True, self.repeats),
            ("no leak from padding or other bags", not traits.transductive, self.independent),
            ("sparse input equals dense", True, self.sparse),
            ("order does not matter", not traits.order_dependent, self.order),
            ("a bag of one instance", True, lambda: self.survives(_random_bags([1]))),
            ("bags of two and three", True, lambda: self.survives(_random_bags([2, 3]))),
            ("identical instances", True, lambda: self.survives([torch.randn(WIDTH).repeat(5, 1)])),
            ("all-zero instances", True, lambda: self.survives([torch.zeros(5, WIDTH)])),
            ("every parameter gets a gradient", traits.gradient_steps, self.all_weights_learn),
            ("learns a planted signal", True, self.learns),
        ]
        return {name: check for name, applies, check in listed if applies}


def check_spec(spec: Spec, task: str = "classification") -> CheckResult:
    results: dict[str, str | None] = {}
    if (usable := for_task(spec, _labelled(_random_bags([1]), task))) is None:
        return CheckResult(spec.info.spec, {f"declares that it is left out of {task}": None})
    for name, check in Checker(usable, task).checks().items():
        try:
            with seeded(0), spec.entry.active(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                check()
            results[name] = None
        except Fault as fault:
            results[name] = str(fault)
        except Exception as error:
            results[name] = f"It crashed. {explain(error)}"
        if len(results) == 1 and results[name]:
            break  # the other checks would only repeat it
    return CheckResult(spec.info.spec, results)


def check_model(model: str | type[torch.nn.Module], **options: Any) -> CheckResult:
    """Check a model, given by name or as a class, registered or not. Use it as `assert check_model(...)`."""
    return check_spec(parse_spec(model if isinstance(model, str) else registry.entry_of(model), FAIR, {}, options))
