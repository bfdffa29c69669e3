"""Any registered model as a scikit-learn classifier over lists of arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from mil_bench.apply.fitted import fit_model
from mil_bench.apply.saving import from_bytes, to_bytes
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.errors import InputError
from mil_bench.training.devices import find_devices
from mil_bench.training.protocols import FAIR
from mil_bench.training.specs import parse_spec


def _bags(X: Sequence[Any]) -> MemoryBags:
    arrays = []
    for index, bag in enumerate(X):
        try:
            arrays.append(check_array(bag, dtype=np.float32))
        except ValueError as error:
            raise InputError(f"Bag {index} must be a finite n×d array: {str(error).splitlines()[0]}") from None
        if arrays[-1].shape[1] != arrays[0].shape[1]:
            raise InputError(f"Bag {index} has {arrays[-1].shape[1]} features, and bag 0 has {arrays[0].shape[1]}.")
    if not arrays:
        raise InputError("There are no bags.")
    return MemoryBags(arrays)


class MILClassifier(ClassifierMixin, BaseEstimator):
    """X is a list of n×d arrays, one a bag. Scaling and training follow the `fair` protocol.

    `model` is a name, with options after a colon if you like; `options` gives them as a dict. `epochs`, `batch_size`
    and `lr` default to the model's own.
    """

    def __init__(
        self,
        model: str = "gdfmil",
        *,
        options: dict[str, Any] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        max_instances: int | None = None,
        device: str = "auto",
        random_state: int | None = 3407,
    ) -> None:
        self.model = model
        self.options = options
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.max_instances = max_instances
        self.device = device
        self.random_state = random_state

    def fit(self, X: Sequence[Any], y: Any, groups: Sequence[Any] | None = None) -> "MILClassifier":
        """`groups`, such as patients, are kept together in any split that the model makes for itself."""
        bags, y = _bags(X), column_or_1d(y)
        check_consistent_length(bags.sizes, y, groups)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"Every bag has the class {classes[0]}, and training needs at least two.")
        names = None if groups is None else tuple(map(str, groups))
        dataset = Dataset("X", bags, labels, tuple(map(str, classes)), tuple(map(str, range(len(bags)))), names)
        given = {"epochs": self.epochs, "batch_size": self.batch_size, "lr": self.lr}
        spec = parse_spec(self.model, FAIR, {k: v for k, v in given.items() if v is not None}, self.options)
        seed = int(np.random.randint(2**31)) if self.random_state is None else int(self.random_state)
        self.fitted_ = fit_model(spec, dataset, find_devices(self.device)[0], seed, self.max_instances)
        self.classes_, self.n_features_in_ = classes, bags.width
        return self

    def _apply(self, X: Sequence[Any], instance_scores: bool = False) -> tuple[np.ndarray, Any]:
        check_is_fitted(self)
        bags = _bags(X)
        dataset = Dataset("X", bags, np.full(len(bags), -1), (), tuple(map(str, range(len(bags)))))
        return self.fitted_.predict(dataset, find_devices(self.device)[0], instance_scores=instance_scores)

    def predict_proba(self, X: Sequence[Any]) -> np.ndarray:
        return self._apply(X)[0]

    def predict(self, X: Sequence[Any]) -> np.ndarray:
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]

    def instance_scores(self, X: Sequence[Any]) -> list[np.ndarray]:
        """For each bag, one score an instance, in input order."""
        return self._apply(X, instance_scores=True)[1]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return {**state, "fitted_": to_bytes(self.fitted_)} if "fitted_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "fitted_" in state:
            text, weights = state["fitted_"]
            state = {**state, "fitted_": from_bytes(text, weights, "this MILClassifier")}
        super().__setstate__(state)
