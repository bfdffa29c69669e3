"""A number for each bag: one output, and the squared error of the target as standardised on the training fold."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor

    from mil_bench.batches.objective import Objective


@dataclass(frozen=True)
class Regression(Task):
    name = "regression"
    columns = ("prediction", "label")
    mean: float
    deviation: float

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, **_: Any) -> Self:
        return cls(1, float(dataset.labels[train].mean()), float(dataset.labels[train].std()) or 1.0)

    @staticmethod
    def tuning_metrics(**_: Any) -> list[str]:
        return ["rmse"]

    @staticmethod
    def strata(dataset: Dataset) -> np.ndarray:
        return np.zeros(len(dataset), dtype=np.int64)

    @staticmethod
    def refuse_folds(dataset: Dataset, folds: int) -> None:
        if np.ptp(dataset.labels) == 0:
            raise InputError(
                f"{dataset.name} has a constant target, {dataset.labels[0]:g}, so there is nothing to learn."
            )
        Task.refuse_folds(dataset, folds)

    @staticmethod
    def what_is_missing(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> str | None:
        return None if len(set(dataset.labels[train])) > 1 else "spread in its training bags: their target is constant"

    @staticmethod
    def constant(dataset: Dataset, train: np.ndarray) -> list[float]:
        return [float(dataset.labels[train].mean())]

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.mean) / self.deviation

    def objective(self) -> "Objective":
        from mil_bench.batches.objective import Objective

        return Objective(lambda outputs, targets: (outputs[:, -1] - targets).square(), has_classes=False)

    def predict(self, outputs: "Tensor") -> np.ndarray:
        return outputs[:, -1:].cpu().double().numpy() * self.deviation + self.mean
