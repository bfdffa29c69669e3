"""What a run is asked to do, apart from its models and datasets."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError, unknown
from mil_bench.common.values import number, whole_number
from mil_bench.settings.protocols import PROTOCOLS

FOLDS, SEED, TRIALS = 5, 3407, 4
_MOST_REPEATS = _MOST_TRIALS = 1000


@dataclass(frozen=True)
class RunSettings:
    protocol: str = "fair"
    folds: int | None = None
    repeats: int | None = None
    seed: int = SEED
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    select: str | None = None
    patience: int | None = None
    max_instances: int | None = None
    splits: str | PathLike[str] | None = None
    trials: int | None = None
    class_weights: str | None = None
    survival_loss: str | None = None
    allow_shared_groups: bool = False
    keep_models: bool = False
    precision: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.seed, np.random.RandomState | np.random.Generator):
            object.__setattr__(self, "seed", int(self.seed.random() * 2**31))
        for name in ("folds", "repeats", "seed", "epochs", "batch_size", "patience", "max_instances", "trials", "lr"):
            if (value := getattr(self, name)) is not None or name == "seed":
                object.__setattr__(self, name, (number if name == "lr" else whole_number)(name, value))
        if not isinstance(self.protocol, str) or self.protocol not in PROTOCOLS:
            raise unknown("protocol", str(self.protocol), PROTOCOLS)
        for name, least in {"folds": 2, "repeats": 1, "seed": 0, "patience": 1, "max_instances": 1}.items():
            value = getattr(self, name)
            if value is not None and value < least:
                raise InputError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")
        if self.seed >= 2**32 - _MOST_REPEATS or (self.repeats or 1) > _MOST_REPEATS:
            raise InputError(f"--seed must be below {2**32 - _MOST_REPEATS}, and --repeats at most {_MOST_REPEATS}.")
        if self.select not in (None, "last", "val"):
            raise unknown("--select rule", str(self.select), ["last", "val"])
        if self.select and self.protocol == "paper":
            raise InputError("The paper protocol always picks the best test epoch, so it takes no --select.")
        if self.trials is not None and (self.protocol != "tuned" or not 1 <= self.trials <= _MOST_TRIALS):
            raise InputError(f"--trials needs --protocol tuned, and a number from 1 to {_MOST_TRIALS}.")
        if self.select == "val" and self.protocol == "tuned":
            raise InputError("The tuned protocol compares settings at their last epoch, so it takes no --select val.")
        if self.keep_models and self.protocol == "paper":
            raise InputError("The paper protocol picks epochs on the test fold, so it takes no --keep-models.")
        if self.patience and self.select != "val":
            raise InputError("--patience watches the validation loss, so it needs --select val.")
        if self.splits and (self.folds or self.repeats):
            raise InputError("The --splits file sets the folds and the repeats. Leave out --folds and --repeats.")

    @property
    def recipe_overrides(self) -> dict[str, Any]:
        given: dict[str, Any] = {"epochs": self.epochs, "batch_size": self.batch_size, "lr": self.lr}
        given |= {"class_weights": self.class_weights, "survival_loss": self.survival_loss, "precision": self.precision}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def other_overrides(self) -> dict[str, Any]:
        """The other settings that differ from their defaults, which label a row in a report."""
        defaults = {"folds": FOLDS, "seed": SEED, "select": "last", "patience": None, "max_instances": None}
        return {
            name: getattr(self, name) for name, usual in defaults.items() if getattr(self, name) not in (None, usual)
        }
