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
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.splits import stratified_folds
from mil_bench.layers.bagset import BagSet
from mil_bench.model import MILModel, Output
from mil_bench.registry.plain import PlainModel
from mil_bench.sources import explain
from mil_bench.training.fold import FoldSettings, run_fold
from mil_bench.training.protocols import FAIR
from mil_bench.training.specs import Spec, parse_spec
from mil_bench.training.trainer import Stepper, evaluate, prepare, seeded, train_epochs

WIDTH, TOLERANCE, LEAST_AUC = 20, 1e-3, 0.9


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


def _differ(first: Tensor, second: Tensor) -> bool:
    return not torch.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE / 10)


class Checker:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.build: Callable[[int, int], MILModel] = partial(spec.entry.create, **spec.options)
        self.recipe = replace(spec.recipe, epochs=1)

    def train(self, bags: list[Tensor], classes: int = 2) -> tuple[MILModel, BagSet]:
        """A model after one epoch, so that layers which start at zero hide nothing."""
        random = np.random.default_rng(0)
        model = self.build(WIDTH, classes)
        train = BagSet.of(bags, [index % classes for index in range(len(bags))])
        prepare(model, train, self.recipe, random)
        train_epochs(model, train, self.recipe, random)
        with torch.no_grad():
            model.eval().finish(train)
        return model, train

    @cached_property
    def model(self) -> MILModel:
        return self.train(_random_bags([6, 9, 17, 12] * 5))[0]

    def output(self, bags: list[Tensor], sparse: bool = False) -> Output:
        with seeded(0):  # a model that is random at evaluation is told so once, by its own check
            return evaluate(self.model, BagSet.of(bags, sparse=sparse))

    def gradients(self, bags: list[Tensor]) -> dict[str, Tensor | None]:
        """Of one step on all these bags, in a late epoch, when any warm-up is over."""
        model, train = self.train(bags)
        stepper = Stepper(model.train(), train, replace(self.recipe, batch_size=len(bags)), np.random.default_rng(0))
        model.accumulate(train, stepper.plan()[0], epoch=20)
        return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}

    def shapes(self, classes: int) -> None:
        model = self.model if classes == 2 else self.train(_random_bags([6, 9, 17] * 7), classes)[0]
        bags = BagSet.of(_random_bags([7, 11, 8, 6]))
        with torch.no_grad():
            output = model.eval()(bags.batch(range(4)))
        if not isinstance(output, Output):
            raise Fault(f"forward returned a {type(output).__name__}. Return mil_bench.Output(logits).")
        if output.logits.shape != (4, classes):
            raise Fault(f"4 bags and {classes} classes gave logits of shape {tuple(output.logits.shape)}.")
        if output.instance_scores is not None and output.instance_scores.shape != (32,):
            raise Fault(f"32 instances gave instance scores of shape {tuple(output.instance_scores.shape)}.")

    def repeats(self) -> None:
        bags = _random_bags([7, 11, 8])
        if not torch.equal(*(evaluate(self.model, BagSet.of(bags)).logits for _ in range(2))):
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
        (bag,), shuffle = _random_bags([13]), torch.randperm(13)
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
        if not self.spec.entry.model_class.gradient_steps:
            evaluate(self.train(mixed)[0], BagSet.of(bags))
        elif bad := [name for name, g in self.gradients(mixed).items() if g is not None and not g.isfinite().all()]:
            raise Fault(f"The gradient of {', '.join(bad[:5])} is not finite.")

    def all_weights_learn(self) -> None:
        # A bias just before a softmax rightly gets zeros, so only a matrix of zeros counts.
        gradients = self.gradients(_random_bags([6, 9, 17, 12] * 3))
        if idle := [name for name, g in gradients.items() if g is None or (g.ndim > 1 and not g.any())]:
            raise Fault(
                f"No gradient reaches {', '.join(idle[:8])}. Use them, remove them, or set requires_grad=False."
            )

    def all_results_used(self) -> None:
        if isinstance(self.model, PlainModel) and self.model.unused:
            raise Fault(" ".join(sorted(self.model.unused)))

    def learns(self) -> None:
        random, labels = np.random.default_rng(0), np.arange(90) % 2
        bags = [random.normal(size=(random.integers(4, 8), WIDTH)) for _ in labels]
        for bag in bags[1::2]:
            bag[random.permutation(len(bag))[:2], : WIDTH // 2] += 4
        dataset = Dataset("planted", MemoryBags(bags), labels, ("0", "1"), tuple(map(str, range(len(bags)))))
        for epochs in sorted({max(1, self.spec.recipe.epochs // 5), self.spec.recipe.epochs}):  # most need few
            settings = FoldSettings(FAIR, replace(self.spec.recipe, epochs=epochs), (0, 0, 0))
            result = run_fold(self.build, dataset, stratified_folds(dataset, 3, 0)[0], settings, torch.device("cpu"))
            if (auc := result["scores"]["auc"]) >= LEAST_AUC:
                return
        raise Fault(f"An obvious planted signal was not learned: the AUC is {auc:.2f} after {epochs} epochs.")

    def checks(self) -> dict[str, Callable[[], None]]:
        traits = self.spec.entry.model_class
        listed: list[tuple[str, bool, Callable[[], None]]] = [
            ("trains and returns logits", True, lambda: self.shapes(2)),
            ("three classes", True, lambda: self.shapes(3)),
            ("evaluation repeats", True, self.repeats),
            ("no leak from padding or other bags", not traits.transductive, self.independent),
            ("sparse input equals dense", True, self.sparse),
            ("order does not matter", not traits.order_dependent, self.order),
            ("a bag of one instance", True, lambda: self.survives(_random_bags([1]))),
            ("bags of two and three", True, lambda: self.survives(_random_bags([2, 3]))),
            ("identical instances", True, lambda: self.survives([torch.randn(WIDTH).repeat(5, 1)])),
            ("all-zero instances", True, lambda: self.survives([torch.zeros(5, WIDTH)])),
            ("every parameter gets a gradient", traits.gradient_steps, self.all_weights_learn),
            ("all that it returns is used", issubclass(traits, PlainModel), self.all_results_used),
            ("learns a planted signal", True, self.learns),
        ]
        return {name: check for name, applies, check in listed if applies}


def check_spec(spec: Spec) -> CheckResult:
    results: dict[str, str | None] = {}
    for name, check in Checker(spec).checks().items():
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
