"""How long a fold will take on one core, by the stored timings. `benchmarks/fit_costs.py` writes costs.json."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from mil_bench.data.dataset import Dataset

TABLE = Path(__file__).with_name("costs.json")
FOLD_SECONDS = 0.05  # of any fold, whatever it does


def amounts(dataset: Dataset, train: np.ndarray, batch_size: int) -> np.ndarray:
    """What a model's time grows with: steps, steps by features, instances, their dense values, and pairs in a bag."""
    sizes, width = dataset.bags.sizes[train].astype(float), dataset.bags.width
    steps, dense = len(train) / batch_size, width * (not dataset.sparse)
    return np.array([steps, steps * width, sizes.sum(), sizes.sum() * dense, np.square(sizes.clip(0, 256)).sum()])


@cache
def _rates() -> dict[str, np.ndarray]:
    """For each model, the seconds that each amount adds: a row for the work outside epochs, and one for an epoch."""
    return {name: np.array(rows) for name, rows in json.loads(TABLE.read_text()).items()}


def is_known(model: str) -> bool:
    return model in _rates()


@cache
def _typical() -> np.ndarray:
    """The rates of the neural model whose cost is the median. They serve for a model with no timing."""
    neural = sorted((rates for rates in _rates().values() if rates[1].any()), key=lambda rates: rates[1, 2])
    return neural[len(neural) // 2]


def fold_seconds(model: str, sizes: np.ndarray, epochs: int) -> float:
    setup, epoch = _rates().get(model, _typical()) @ sizes
    return float(FOLD_SECONDS + setup + epochs * epoch)
