"""Adam and AdamW by torch's fused kernel, without `torch.optim.Optimizer`.

That class imports torch's compiler, which takes a second in each worker, and adds a tenth to a small model's step.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, groups: Iterable[Any], lr: float, weight_decay: float, decoupled: bool) -> None:
        usual = {"lr": lr, "weight_decay": weight_decay, "betas": (0.9, 0.999), "eps": 1e-8}
        usual |= {"amsgrad": False, "maximize": False, "decoupled_weight_decay": decoupled}
        given = list(groups)
        groups = given if all(isinstance(group, dict) for group in given) else [{"params": given}]
        self.param_groups: list[dict[str, Any]] = [
            {**usual, **group, "params": _listed(group["params"])} for group in groups
        ]
        if not any(group["params"] for group in self.param_groups):
            raise ValueError("the model has no parameter to train")
        self.state: dict[Tensor, list[Tensor]] = {}  # the two moments, the highest second one, and the steps taken

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
                continue
            for weight in (weight for weight in weights if weight not in self.state):
                moments = [torch.zeros_like(weight) for _ in range(2 + group["amsgrad"])]
                self.state[weight] = [*moments[:2], moments[-1], torch.zeros((), device=weight.device)]
            first, second, highest, steps = map(list, zip(*(self.state[weight] for weight in weights), strict=True))
            settings = {name: group[name] for name in _PASSED}
            settings["beta1"], settings["beta2"] = group["betas"]
            gradients, highest = [weight.grad for weight in weights], highest if group["amsgrad"] else []
            adam(weights, gradients, first, second, highest, steps, fused=True, **settings)

    def zero_grad(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None


_PASSED = ("lr", "weight_decay", "eps", "amsgrad", "maximize", "decoupled_weight_decay")


def _listed(parameters: Any) -> list[Tensor]:
    """A group may give one tensor, several, or pairs of a name and a tensor."""
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [each[1] if isinstance(each, tuple) else each for each in given]
