"""What the classical baselines share: distances to stored instances, an inner search, and a linear rule in tensors."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mil_bench.batches.batch import Batch
from mil_bench.layers.basic import as_logits
from mil_bench.layers.neighbors import CHUNK_PAIRS, precise
from mil_bench.model import TrainingFold

Setting = TypeVar("Setting")
INNER_FOLDS = 5
GAMMAS = (1.0, 0.25, 4.0, 0.0625)  # of a Gaussian kernel, over the instances' total variance; ties go to the first
UNCALIBRATED = ("The probabilities come from an SVM's decision values, and are not calibrated.",)


def squared_distances(bags: Batch, columns: Tensor) -> Tensor:
    """From the instances to the points that are the columns of [d, m]: [T, m]."""
    own = torch.linalg.vector_norm(bags.dense, dim=1, keepdim=True).square()
    return bags.project(columns).mul_(-2).add_(own).add_(columns.square().sum(0)).clamp_min_(0)


def column_chunks(bags: Batch, count: int) -> list[slice]:
    size = max(1, CHUNK_PAIRS // bags.total)
    return [slice(start, start + size) for start in range(0, count, size)]


def choose(
    fold: TrainingFold,
    settings: Sequence[Setting],
    predict: Callable[[Setting, np.ndarray, np.ndarray], np.ndarray],
    parts: int = INNER_FOLDS,
) -> Setting:
    """The setting with the best accuracy in a cross-validation inside the training fold, the first on ties.

    `predict(setting, fitted, held)` trains on the bags `fitted` and returns the classes of the bags `held`.
    """
    labels, correct = fold.train.classes, np.zeros(len(settings))
    weights = bag_weights(fold)
    for held in fold.inner_folds(parts):
        fitted = np.setdiff1d(np.arange(len(labels)), held)
        if len(np.unique(labels[fitted])) > 1:
            correct += [weights[held] @ (predict(setting, fitted, held) == labels[held]) for setting in settings]
    return settings[int(correct.argmax())]


def fit_quietly(estimator: Any, features: np.ndarray, labels: np.ndarray | None, **keywords: Any) -> Any:
    """At the ends of a grid liblinear may hit its iteration limit. The search judges that fit like any other."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(features, labels, **keywords)


def total_variance(instances: Tensor) -> float:
    """Of [n, d]. For standardised features it is d."""
    return float(precise(instances).var(0, correction=0).sum()) or 1.0


def one_against_rest(labels: np.ndarray) -> list[np.ndarray]:
    """Which bags are positive in each binary problem: one for two classes, and otherwise one for each."""
    classes = np.unique(labels)
    return [labels == each for each in classes[len(classes) == 2 :]]


def decide(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The classes for the scores [bags, problems] of `one_against_rest(labels)`."""
    return np.unique(labels)[(scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(1)]


def bag_weights(fold: TrainingFold) -> np.ndarray:
    return np.array([(fold.class_weights or {}).get(label, 1.0) for label in fold.train.classes])


def kernel_svm(kernel: np.ndarray, positive: np.ndarray, cost: float, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """A coefficient for each example, and the intercept."""
    from sklearn.svm import SVC

    svm = fit_quietly(SVC(C=cost, kernel="precomputed", max_iter=100_000), kernel, positive, sample_weight=weights)
    coefficients = np.zeros(len(positive))
    coefficients[svm.support_] = svm.dual_coef_[0]
    return coefficients, float(svm.intercept_[0])


class LinearRule(nn.Module):
    """A fitted linear SVM. Its decision values serve as logits, so its probabilities are not calibrated."""

    weight: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.empty(0))
        self.register_buffer("bias", torch.empty(0))

    def take(self, weight: np.ndarray, bias: np.ndarray, fold: TrainingFold, num_classes: int) -> None:
        if num_classes > 2:  # a class that the fold lacks is never predicted
            present = np.unique(fold.train.classes)
            if len(present) == 2:
                weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
            full_weight, full_bias = np.zeros((num_classes, weight.shape[1])), np.full(num_classes, -1e4)
            full_weight[present], full_bias[present] = weight, bias
            weight, bias = full_weight, full_bias
        self.weight, self.bias = map(fold.train.layout.tensor, (np.ascontiguousarray(weight), bias))

    def forward(self, features: Tensor) -> Tensor:
        return as_logits(features @ self.weight.T + self.bias)


def require_fitted(state: Tensor) -> None:
    if not state.numel():
        raise RuntimeError("This model learns in `fit`, so it must be fitted before it is called.")
