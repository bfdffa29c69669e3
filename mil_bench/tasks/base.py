"""What the harness asks of a task. Neither the trainer nor a model branches on which task it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mil_bench.data.dataset import Dataset

if TYPE_CHECKING:  # reading and splitting data needs no torch
    from torch import Tensor


@dataclass(frozen=True)
class Task(ABC):
    """An instance is fitted to one training fold. Its fields are plain values, as a saved model keeps them."""

    name: ClassVar[str]
    tuning_metrics: ClassVar[tuple[str, ...]]
    width: int  # the number of a model's outputs

    @classmethod
    @abstractmethod
    def fit(cls, dataset: Dataset, train: np.ndarray) -> Self:
        """From the labels of the bags `train` alone."""

    @staticmethod
    @abstractmethod
    def strata(dataset: Dataset) -> np.ndarray:
        """For each bag, a whole number whose shares the folds should keep."""

    @staticmethod
    @abstractmethod
    def refuse_folds(dataset: Dataset, folds: int) -> None:
        """Raise InputError if the bags cannot be cut in so many folds."""

    @staticmethod
    @abstractmethod
    def lack(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> str | None:
        """What one fold needs in order to be trained and scored, and does not have."""

    @staticmethod
    @abstractmethod
    def constant(dataset: Dataset, train: np.ndarray) -> list[float]:
        """The prediction for any bag of a model that has seen only the labels of `train`."""

    @abstractmethod
    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Labels as `loss` takes them."""

    @abstractmethod
    def loss(self, outputs: "Tensor", encoded: "Tensor") -> "Tensor":
        """The mean over the bags, for outputs [B, width]."""

    @abstractmethod
    def predict(self, outputs: "Tensor") -> np.ndarray:
        """[B, ...] what is stored and scored."""
