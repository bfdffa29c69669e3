"""MATLAB files in the catalogue's layout."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat

from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.options import ReadOptions


def read_matlab(path: Path, options: ReadOptions, *, labelled: bool = True, instance_labels: bool = False) -> Dataset:
    """With `instance_labels`, the dropped last column is kept as the labels of the instances."""
    cells = loadmat(path)["data"]
    return Dataset(
        name=path.stem,
        bags=MemoryBags([bag if options.keep_last_column else bag[:, :-1] for bag in cells[:, 0]]),
        labels=np.array([int(label.item() > 0) for label in cells[:, 1]]),
        classes=("0", "1"),
        ids=tuple(map(str, range(len(cells)))),
        instance_labels=[bag[:, -1] > 0 for bag in cells[:, 0]] if instance_labels else None,
    )
