"""Finding features whose values suggest that they are labels or row numbers."""

from collections.abc import Sequence

import numpy as np


def gives_label_away(column: Sequence[np.ndarray], labels: np.ndarray) -> bool:
    """Whether a feature, given bag by bag, has a value for each class and its largest in a bag tells the class."""
    classes = len(np.unique(labels))
    if classes < 2 or len(np.unique(np.concatenate(column))) > classes:
        return False
    largest = [float(values.max()) for values in column]
    return len(set(largest)) == classes == len(set(zip(largest, labels.tolist(), strict=True)))


def counts_rows(values: np.ndarray) -> bool:
    """Whether a feature is a run of whole numbers, each once. In a file sorted by class that tells the class."""
    return (
        len(values) > 2 and float(values[0]).is_integer() and bool((np.diff(np.sort(values.astype(float))) == 1).all())
    )
