"""The built-in dataset: bags of scikit-learn's 8×8 handwritten digits, positive when they hold a 9."""

import numpy as np
from sklearn.datasets import load_digits

from mil_bench.data.dataset import Dataset, MemoryBags

BAGS, SMALLEST, LARGEST = 120, 4, 12


def digit_bags(digits: np.ndarray) -> list[np.ndarray]:
    """The images in each bag. Every second bag has one or two nines, and no image is used twice."""
    random = np.random.RandomState(0)
    nines, others = (list(random.permutation(np.flatnonzero(kind))) for kind in (digits == 9, digits != 9))
    bags = []
    for index in range(BAGS):
        size = random.randint(SMALLEST, LARGEST + 1)
        positives = random.randint(1, 3) if index % 2 else 0
        bags.append(random.permutation([(nines if slot < positives else others).pop() for slot in range(size)]))
    return bags


def load_digit_bags() -> Dataset:
    images, digits = load_digits(return_X_y=True)
    members = digit_bags(digits)
    nines = [digits[rows] == 9 for rows in members]
    return Dataset(
        name="digits",
        bags=MemoryBags([images[rows] / 16 for rows in members]),
        labels=np.array([int(bag.any()) for bag in nines]),
        classes=("0", "1"),
        ids=tuple(map(str, range(BAGS))),
        instance_labels=nines,
        domain="digits",
    )
