"""A time for each bag, which may be censored. The prediction is a risk: the higher, the earlier the event.

Discrete hazards follow Zadeh and Schmid (IEEE TPAMI 2021) as Patch-GCN uses them, with no extra weight on events.
Departure: the bins come from the training fold, where Patch-GCN takes the whole cohort.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.metrics import concordance
from mil_bench.settings.recipe import Recipe
from mil_bench.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor

    from mil_bench.batches.objective import Objective

BINS = 4
# The task's recipe. A cohort has few events, which the recipe for classes learns by heart; see docs/tasks.md.
STEPS: dict[str, Any] = {"epochs": 10, "batch_size": 32}
HIGHEST_RATE = 1e-3
DECAY_A_STEP = 0.03  # the rate times AdamW's decay: the share of each weight that a step removes, at the full rate


def hazard_losses(logits: "Tensor", targets: "Tensor") -> "Tensor":
    """−ln of the chance to outlive each bin before one's own, and then to meet the event in it or to outlive it too.

    `targets` [B, 3] holds the bin, the event flag and the time.
    """
    import torch
    from torch.nn.functional import logsigmoid

    bins, own, event = torch.arange(logits.shape[1], device=logits.device), targets[:, :1], targets[:, 1:2] > 0
    return -(logsigmoid(torch.where((bins == own) & event, logits, -logits)) * (bins <= own)).sum(1)


def cox_losses(outputs: "Tensor", targets: "Tensor") -> "Tensor":
    """The terms of Cox's partial likelihood within the batch, with Breslow's ties. A censored bag's is 0."""
    risks, events, times = outputs[:, -1], targets[:, 1], targets[:, 2]
    at_risk = risks.expand(len(risks), -1).masked_fill(times < times[:, None], -np.inf)  # [B, B]
    return events * (at_risk.logsumexp(1) - risks)


@dataclass(frozen=True)
class Survival(Task):
    name = "survival"
    columns = ("risk", "time", "event")
    edges: list[float]  # between the bins; Cox's loss has none

    @staticmethod
    def recipe(usual: Recipe, of_model: Mapping[str, Any], of_user: Mapping[str, Any]) -> Recipe:
        """Whatever the user set stands, and so does all that the model set but a high rate."""
        chosen = {*of_model, *of_user}
        recipe = replace(usual, **{name: value for name, value in STEPS.items() if name not in chosen})
        if not recipe.survival_loss:  # Cox's loss compares the bags of a step
            recipe = replace(recipe, survival_loss="cox" if recipe.batch_size > 1 else "hazards")
        if "lr" not in of_user:
            recipe = replace(recipe, lr=min(recipe.lr, HIGHEST_RATE))
        # Hazards scored worse with this decay, and Adam's coupled decay has another scale.
        if "weight_decay" not in chosen and recipe.survival_loss == "cox" and recipe.optimizer == "adamw":
            # Smaller batches take more steps, so each decays less, and an epoch as much.
            decay = DECAY_A_STEP * min(recipe.batch_size / STEPS["batch_size"], 1) / recipe.lr
            recipe = replace(recipe, weight_decay=float(f"{decay:.3g}"))
        return recipe

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, survival_loss: str = "hazards", **_: Any) -> Self:
        if survival_loss == "cox":
            return cls(1, [])
        times, events = dataset.labels[train].T
        return cls(BINS, np.quantile(times[events > 0], np.arange(1, BINS) / BINS).tolist())

    @staticmethod
    def tuning_metrics(**_: Any) -> list[str]:
        return ["cindex"]

    @staticmethod
    def strata(dataset: Dataset) -> np.ndarray:
        return dataset.labels[:, 1].astype(np.int64)

    @staticmethod
    def refuse_folds(dataset: Dataset, folds: int) -> None:
        if not (events := int(dataset.labels[:, 1].sum())):
            raise InputError(f"{dataset.name} has no events. Are --event-column and --censored-column mixed up?")
        if events < folds:
            advice = f" Use --folds {events}." if events > 1 else ""
            raise InputError(
                f"{dataset.name} has {events} events, so one of {folds} folds would have no comparable pair.{advice}"
            )

    @staticmethod
    def what_is_missing(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> str | None:
        if not dataset.labels[train, 1].any():
            return "events among its training bags"
        if np.isnan(concordance(dataset.labels[test], np.zeros((len(test), 1)))):
            return "comparable pair: an event, and a bag that was followed for longer"
        return None

    @staticmethod
    def constant(dataset: Dataset, train: np.ndarray) -> list[float]:
        return [0.0]

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Only the order of the times matters, and their ranks keep it in float32."""
        times, events = labels.T
        return np.column_stack(
            [np.searchsorted(self.edges, times, "right"), events, np.unique(times, return_inverse=True)[1]]
        )

    def objective(self) -> "Objective":
        from mil_bench.batches.objective import Objective

        return Objective(hazard_losses if self.edges else cox_losses, has_classes=False, couples_bags=not self.edges)

    def predict(self, outputs: "Tensor") -> np.ndarray:
        """From hazards, minus the sum over the bins of the chance to outlive each."""
        values = outputs.cpu().double()
        return (-(-values).sigmoid().cumprod(1).sum(1, keepdim=True) if self.edges else values[:, -1:]).numpy()
