"""Accuracy, macro F1 and AUC for all epochs at once. They equal scikit-learn's, whose calls cost more than an epoch."""

from collections.abc import Sequence

import numpy as np


def binary_auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with ties as halves. NaN without both kinds."""
    if positive.all() or not positive.any():
        return np.nan
    negatives = np.sort(scores[~positive])
    below, not_above = (np.searchsorted(negatives, scores[positive], side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(negatives)))


def score_epochs(probabilities: np.ndarray, labels: np.ndarray, *, auc_from_labels: bool) -> dict[str, np.ndarray]:
    """From [epochs, bags, classes] to a value an epoch. Means over classes leave out those that do not occur."""
    classes = np.arange(probabilities.shape[2])
    predicted, true = probabilities.argmax(2)[:, :, None] == classes, labels[:, None] == classes
    hits, mentions = (predicted & true).sum(1), predicted.sum(1) + true.sum(0)
    scores = predicted.astype(float) if auc_from_labels else probabilities
    ranked = [1] if len(classes) == 2 else np.unique(labels)
    return {
        "acc": hits.sum(1) / len(labels),
        "f1": (2 * hits / mentions.clip(1)).sum(1) / (mentions > 0).sum(1),
        "auc": np.array([np.mean([binary_auc(epoch[:, c], true[:, c]) for c in ranked]) for epoch in scores]),
    }


def instance_auc(scores: np.ndarray, instance_labels: Sequence[np.ndarray]) -> float:
    """The mean AUC inside the bags that hold both kinds. Attention is relative to its bag, so bags are not pooled."""
    parts = np.split(scores, np.cumsum([len(bag) for bag in instance_labels])[:-1])
    values = np.array([binary_auc(part, bag > 0) for part, bag in zip(parts, instance_labels, strict=True)])
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))
