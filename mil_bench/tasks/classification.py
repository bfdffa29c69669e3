"""One of two or more classes a bag: a logit for each class, and cross-entropy."""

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
class Classification(Task):
    name = "classification"
    weights: list[float] | None = None

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, class_weights: str = "", **_: Any) -> Self:
        """Balanced weights give each class the same total, and the training bags a mean weight of 1."""
        counts = np.bincount(dataset.labels[train], minlength=len(dataset.classes)).clip(1)
        return cls(len(counts), (len(train) / (len(counts) * counts)).tolist() if class_weights else None)

    @staticmethod
    def tuning_metrics(class_weights: str = "", **_: Any) -> list[str]:
        return ["balanced_acc" if class_weights else "acc", "auc"]

    @staticmethod
    def strata(dataset: Dataset) -> np.ndarray:
        return dataset.labels

    @staticmethod
    def refuse_folds(dataset: Dataset, folds: int) -> None:
        for label, name in enumerate(dataset.classes):
            members = np.flatnonzero(dataset.labels == label)
            count = len(np.unique(dataset.group_numbers[members]))
            if count < folds:
                unit = "groups" if dataset.groups else "bags"
                example = f" (bag {dataset.ids[members[0]]!r} is one)" if count else ""
                fix = f"Use --folds {count}, or merge" if count > 1 else "Merge"
                raise InputError(
                    f"{dataset.name}: class {name!r} is too rare for {folds} folds. The number of {unit} that have it "
                    f"is {count}{example}. {fix} or remove the class."
                )

    @staticmethod
    def what_is_missing(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> str | None:
        missing = np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[train])
        return f"training bag of class {dataset.classes[missing[0]]!r}" if len(missing) else None

    @staticmethod
    def constant(dataset: Dataset, train: np.ndarray) -> list[float]:
        return np.eye(len(dataset.classes))[np.bincount(dataset.labels[train]).argmax()].tolist()

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.int64)

    def objective(self) -> "Objective":
        from mil_bench.batches.objective import CROSS_ENTROPY, Objective

        def weighted(outputs: "Tensor", labels: "Tensor") -> "Tensor":
            return CROSS_ENTROPY.each(outputs, labels) * outputs.new_tensor(self.weights)[labels]

        return Objective(weighted, class_weights=tuple(self.weights)) if self.weights else CROSS_ENTROPY

    def predict(self, outputs: "Tensor") -> np.ndarray:
        return outputs.cpu().double().softmax(1).numpy()
