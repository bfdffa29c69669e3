"""How a model is trained. The defaults are the `fair` protocol's, which a task, a model and the user may change."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.settings.declaring import Settings, setting
from mil_bench.settings.kinds import SWITCH, amount, one_of, whole

# The share of the base rate, from the epoch (counted from 0) and the share of all steps that are done.
SCHEDULES: dict[str, Callable[[int, float], float]] = {
    "cosine": lambda epoch, progress: (1 + math.cos(math.pi * progress)) / 2,
    "steps": lambda epoch, progress: 0.9 ** (max(epoch - 2, 0) // 3),
    "constant": lambda epoch, progress: 1.0,
}


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """How models are trained. A new flag needs only its field here, with a default that trains as before."""

    epochs: int = setting(30, whole(1), "passes over the bags", key="always", per_model=True, changes_cost=False)
    batch_size: int = setting(8, whole(1), "bags a step", key="always", per_model=True)
    lr: float = setting(
        1e-3,
        amount(lambda rate: rate > 0, "above 0"),
        "the learning rate",
        key="always",
        per_model=True,
        changes_cost=False,
    )
    class_weights: str = setting(
        "", one_of(["balanced"]), "weight each class's loss by its rarity", task="classification", changes_cost=False
    )
    survival_loss: str = setting(
        "",  # the task fills it in
        one_of(["cox", "hazards"]),
        "Cox's loss, or discrete hazards (default: cox, and hazards for one bag a step)",
        task="survival",
        changes_cost=False,
    )
    sample_instances: int | None = setting(
        None,
        whole(1),
        "train on a fresh sample of each larger bag at every step; evaluation sees whole bags",
        needs_gradient_steps=True,
    )
    precision: str = setting(
        "float32",
        one_of(["float32", "tf32", "bf16"]),
        "the number format of large products in training",
        needs_gradient_steps=True,
    )


@dataclass(frozen=True, kw_only=True)
class Recipe(Training):
    weight_decay: float = setting(1e-5, amount(lambda decay: decay >= 0, "from 0 up"), key="always", per_model=True)
    optimizer: str = setting("adamw", one_of(["adamw", "adam"]), key="always")  # adam couples its decay
    schedule: str = setting("cosine", one_of(SCHEDULES), key="always")
    shuffle: bool = setting(True, SWITCH, key="always")
    # The share of the run over which the rate rises from 0.
    warmup: float = setting(0.0, amount(lambda share: 0 <= share <= 1, "from 0 to 1"), per_model=True)
    # Divide sparse features by the root-mean-square norm of the training instances.
    rescale: bool = setting(False, SWITCH, per_model=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.survival_loss == "cox" and self.batch_size < 2:
            raise InputError("Cox's loss compares the bags of a step, so it needs a batch size of 2 or more.")

    def stored(self) -> dict[str, Any]:
        return self.in_key(type(self))
