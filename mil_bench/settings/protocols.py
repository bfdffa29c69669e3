"""The evaluation protocols. docs/protocols.md gives the reasons."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Any

from mil_bench.common.errors import InputError, unknown
from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split, permuted_folds, stratified_folds
from mil_bench.model.traits import Traits

# The share of the base rate, from the epoch (counted from 0) and the share of all steps that are done.
SCHEDULES: dict[str, Callable[[int, float], float]] = {
    "cosine": lambda epoch, progress: (1 + math.cos(math.pi * progress)) / 2,
    "steps": lambda epoch, progress: 0.9 ** (max(epoch - 2, 0) // 3),
    "constant": lambda epoch, progress: 1.0,
}


@dataclass(frozen=True)
class Recipe:
    """A new field needs a default that trains as before. At that default it is not stored, so no key changes."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    optimizer: str  # adamw, or adam with coupled decay
    schedule: str
    shuffle: bool
    warmup: float = 0.0  # the share of the run over which the rate rises from 0
    rescale: bool = False  # divide sparse features by the root-mean-square norm of the training instances
    class_weights: str = ""  # or balanced
    survival_loss: str = "hazards"  # or cox
    precision: str = "float32"  # or bf16; see precision.py

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.batch_size < 1:
            raise InputError("The epochs and the batch size must be at least 1.")
        if not (0 < self.lr < math.inf and 0 <= self.weight_decay < math.inf):
            raise InputError("The learning rate must be above 0, and the weight decay at least 0.")
        if not 0 <= self.warmup <= 1:
            raise InputError("warmup is a share of the run, from 0 to 1.")
        if self.class_weights not in ("", "balanced"):
            raise unknown("--class-weights", str(self.class_weights), ["balanced"], "It takes balanced.")
        if self.survival_loss not in ("hazards", "cox"):
            raise unknown("--survival-loss", str(self.survival_loss), ["hazards", "cox"], "It takes hazards or cox.")
        if self.survival_loss == "cox" and self.batch_size < 2:
            raise InputError("Cox's loss compares the bags of a step, so it needs a batch size of 2 or more.")
        if self.precision not in ("float32", "bf16"):
            raise unknown("--precision", str(self.precision), ["float32", "bf16"], "It takes float32 or bf16.")
        if self.optimizer not in ("adamw", "adam"):
            raise unknown("optimizer", self.optimizer, ["adamw", "adam"])
        if self.schedule not in SCHEDULES:
            raise unknown("schedule", self.schedule, SCHEDULES)

    def stored(self) -> dict[str, Any]:
        usual = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in asdict(self).items() if usual[name] is MISSING or value != usual[name]}


@dataclass(frozen=True)
class Protocol:
    name: str
    folds: Callable[[Dataset, int, int], list[Split]]
    standardise: bool
    recipe: Recipe
    select: str  # the epoch reported: the last, or the first with the best test accuracy

    def recipe_for(self, traits: Traits, overrides: Mapping[str, Any]) -> Recipe:
        own = traits.paper_recipe if self.name == "paper" else traits.recipe
        return replace(self.recipe, **{**own, **overrides})

    def options_for(self, traits: Traits) -> Mapping[str, Any]:
        return traits.paper_options if self.name == "paper" else {}


FAIR = Protocol("fair", stratified_folds, True, Recipe(30, 8, 1e-3, 1e-5, "adamw", "cosine", True), "last")
PAPER = Protocol("paper", permuted_folds, False, Recipe(100, 1, 1e-4, 1e-5, "adam", "steps", False), "test")
TUNED = replace(FAIR, name="tuned")  # runner/tuning.py makes each of its folds from several of fair's
PROTOCOLS = {protocol.name: protocol for protocol in (FAIR, PAPER, TUNED)}
