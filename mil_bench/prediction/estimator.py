"""Any registered model as a scikit-learn classifier or regressor over lists of arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.doubts import check_names, settle
from mil_bench.data.offsets import Features, Ranges, as_field, centred, choose_offsets
from mil_bench.prediction.fitted import fit_model
from mil_bench.prediction.saving import from_bytes, to_bytes
from mil_bench.report.published import PROPOSED
from mil_bench.settings.kinds import listed
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import DEFAULT_SEED, RunSettings
from mil_bench.training.devices import find_device
from mil_bench.training.specs import parse_spec


def _unlabelled(X: Sequence[Any], like: Features | None = None) -> Dataset:
    """The bags as a dataset. DataFrames name its features, and are all put in the first one's order."""
    arrays, names = [], None
    for index, bag in enumerate(X):
        columns = tuple(map(str, bag.columns)) if hasattr(bag, "columns") else None
        names = names or columns
        try:
            check_array(bag, dtype=np.float32)
            arrays.append(check_array(bag, dtype=[np.float64, np.float32]))
        except (ValueError, TypeError) as error:
            raise InputError(f"Bag {index} must be a finite n×d array: {str(error).splitlines()[0]}") from None
        if names and columns and columns != names:
            if sorted(columns) != sorted(set(names)):
                odd = ", ".join(sorted(set(columns) ^ set(names))[:5]) or "a name is used twice"
                raise InputError(f"Bag {index} has other columns than the bags before it: {odd}.")
            arrays[-1] = arrays[-1][:, [columns.index(name) for name in names]]
        if arrays[-1].shape[1] != arrays[0].shape[1]:
            raise InputError(f"Bag {index} has {arrays[-1].shape[1]} features, and bag 0 has {arrays[0].shape[1]}.")
    if not arrays:
        raise InputError("There are no bags.")
    offsets = choose_offsets(Ranges.joined(map(Ranges.of, arrays)), names, like)
    bags, ids = MemoryBags(centred(bag, offsets) for bag in arrays), tuple(map(str, range(len(arrays))))
    return Dataset("X", bags, np.full(len(bags), -1), (), ids, feature_names=names, offsets=as_field(offsets))


@dataclass(eq=False, repr=False)
class _MILEstimator(BaseEstimator):
    """X is a list of n×d arrays or DataFrames, one a bag. Scaling and training follow the `fair` protocol.

    `model` is a name, with options after a colon if you like; `options` gives them as a dict, and `set_params` takes
    each as `options__name`. `epochs`, `batch_size` and `lr` default to the model's own. `accept` names doubts
    despite which to predict, such as `changed-code`.
    """

    model: str = PROPOSED
    _: KW_ONLY
    options: dict[str, Any] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    max_instances: int | None = None
    device: str = "auto"
    random_state: int | np.random.RandomState | None = DEFAULT_SEED
    accept: str | Sequence[str] = ()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = {f"options__{name}": value for name, value in (self.options or {}).items() if deep}
        return {**super().get_params(deep), **nested}

    def set_params(self, **params: Any) -> Self:
        nested = {
            name.removeprefix("options__"): params.pop(name) for name in list(params) if name.startswith("options__")
        }
        super().set_params(**params)
        if nested:
            self.options = {**(self.options or {}), **nested}
        return self

    def _fit(
        self, X: Sequence[Any], labels: np.ndarray, groups: Sequence[Any] | None, classes: Sequence[Any], task: str
    ) -> Self:
        dataset = _unlabelled(X)
        check_consistent_length(dataset.ids, labels, groups)
        names = None if groups is None else tuple(map(str, groups))
        dataset = replace(dataset, labels=labels, classes=tuple(map(str, classes)), groups=names, task=task)
        seed: Any = np.random.randint(2**31) if self.random_state is None else self.random_state
        given = RunSettings.of(
            seed=seed, epochs=self.epochs, batch_size=self.batch_size, lr=self.lr, max_instances=self.max_instances
        )
        if not isinstance(self.options or {}, Mapping):
            raise InputError(f"options takes a dict, not {self.options!r}.")
        spec = parse_spec(self.model, FAIR, given.given_of(Training), self.options)
        self.fitted_ = fit_model(spec, dataset, find_device(self.device), given.seed, given.max_instances)
        self.n_features_in_ = dataset.bags.width
        self.__dict__.pop("feature_names_in_", None)
        if dataset.feature_names:
            self.feature_names_in_ = np.array(dataset.feature_names, dtype=object)
        return self

    def _apply(self, X: Sequence[Any], instance_scores: bool = False) -> tuple[np.ndarray, Any]:
        check_is_fitted(self)
        dataset = _unlabelled(X, self.fitted_.description.features)
        accepted = listed(self.accept)
        check_names(accepted)
        settle([dataset], self.fitted_.doubts(dataset), accepted)
        return self.fitted_.predict(dataset, find_device(self.device), instance_scores=instance_scores)

    def instance_scores(self, X: Sequence[Any]) -> list[np.ndarray]:
        """For each bag, one score an instance, in input order."""
        return self._apply(X, instance_scores=True)[1]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return {**state, "fitted_": to_bytes(self.fitted_)} if "fitted_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "fitted_" in state:
            text, weights = state["fitted_"]
            state = {**state, "fitted_": from_bytes(text, weights, f"this {type(self).__name__}")}
        super().__setstate__(state)


class MILClassifier(ClassifierMixin, _MILEstimator):
    __doc__ = _MILEstimator.__doc__

    def fit(self, X: Sequence[Any], y: Any, groups: Sequence[Any] | None = None) -> Self:
        """`groups`, such as patients, are kept together in any split that the model makes for itself."""
        check_classification_targets(y := column_or_1d(y))
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise InputError(f"Every bag has the class {classes[0]}, and training needs at least two.")
        self._fit(X, labels, groups, list(classes), "classification")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Sequence[Any]) -> np.ndarray:
        return self._apply(X)[0]

    def predict(self, X: Sequence[Any]) -> np.ndarray:
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]


class MILRegressor(RegressorMixin, _MILEstimator):
    __doc__ = _MILEstimator.__doc__

    def fit(self, X: Sequence[Any], y: Any, groups: Sequence[Any] | None = None) -> Self:
        return self._fit(X, column_or_1d(check_array(y, ensure_2d=False, dtype=float)), groups, (), "regression")

    def predict(self, X: Sequence[Any]) -> np.ndarray:
        return self._apply(X)[0][:, 0]
