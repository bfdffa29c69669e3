"""One of two or more classes a bag: a logit for each class, and cross-entropy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.errors import InputError
from mil_bench.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    tuning_metrics = ("acc", "auc")

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray) -> Self:
        return cls(len(dataset.classes))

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
    def lack(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> str | None:
        missing = np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[train])
        return f"training bag of class {dataset.classes[missing[0]]!r}" if len(missing) else None

    @staticmethod
    def constant(dataset: Dataset, train: np.ndarray) -> list[float]:
        return np.eye(len(dataset.classes))[np.bincount(dataset.labels[train]).argmax()].tolist()

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.int64)

    def loss(self, outputs: "Tensor", encoded: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, encoded)

    def predict(self, outputs: "Tensor") -> np.ndarray:
        return outputs.cpu().double().softmax(1).numpy()
