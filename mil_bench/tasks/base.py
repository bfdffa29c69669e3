"""What the harness asks of a task. Neither the trainer nor a model branches on which task it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.settings.recipe import Recipe

if TYPE_CHECKING:  # reading and splitting data needs no torch
    from torch import Tensor

    from mil_bench.batches.objective import Objective


@dataclass(frozen=True)
class Task(ABC):
    """An instance is fitted to one training fold. Its fields are plain values, as a saved model keeps them."""

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ()  # in a table of predictions: the prediction's, then the label's
    width: int  # the number of a model's outputs

    @staticmethod
    def recipe(usual: Recipe, of_model: Mapping[str, Any], of_user: Mapping[str, Any]) -> Recipe:
        """How a model is trained for this task. `usual` already has the settings of the model and of the user."""
        return usual

    @classmethod
    @abstractmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, **settings: Any) -> Self:
        """From the labels of the bags `train` alone. `settings` are those of the recipe, less any at their default."""

    @staticmethod
    @abstractmethod
    def tuning_metrics(**settings: Any) -> list[str]:
        """Tuning maximises their mean."""

    @staticmethod
    @abstractmethod
    def strata(dataset: Dataset) -> np.ndarray:
        """For each bag, a whole number whose shares the folds should keep. It follows from that bag's label alone."""

    @staticmethod
    def refuse_folds(dataset: Dataset, folds: int) -> None:
        """Raise InputError if the bags cannot be cut in so many folds."""
        if (count := dataset.group_numbers.max() + 1) < folds:
            raise InputError(f"{dataset.name} has {count} bags or groups, which is too few for {folds} folds.")

    @staticmethod
    @abstractmethod
    def what_is_missing(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> str | None:
        """What one fold needs in order to be trained and scored, and does not have."""

    @staticmethod
    @abstractmethod
    def constant(dataset: Dataset, train: np.ndarray) -> list[float]:
        """The prediction for any bag of a model that has seen only the labels of `train`."""

    @abstractmethod
    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the objective takes them."""

    @abstractmethod
    def objective(self) -> "Objective":
        """The loss of outputs [B, width]. A method with one logit gives two columns, of which the first is 0."""

    @abstractmethod
    def predict(self, outputs: "Tensor") -> np.ndarray:
        """[B, ...] what is stored and scored."""
