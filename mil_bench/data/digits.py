"""The built-in datasets: bags of scikit-learn's 8×8 handwritten digits. Does one hold a 9, and what is its sum?"""

import numpy as np

from mil_bench.data.dataset import Dataset, MemoryBags

BAGS, SMALLEST, LARGEST = 120, 4, 12


def _images() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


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
    images, digits = _images()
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


def load_digit_sums() -> Dataset:
    """Every bag has eight images: most models pool by a weighted mean, and so cannot count."""
    images, digits = _images()
    members = np.random.RandomState(0).permutation(len(digits))[: 200 * 8].reshape(200, 8)
    bags, ids = MemoryBags(list(images[members] / 16)), tuple(map(str, range(200)))
    return Dataset(
        "digits.sum", bags, digits[members].sum(1).astype(float), (), ids, domain="digits", task="regression"
    )


BUILT_IN = {"digits": load_digit_bags, "digits.sum": load_digit_sums}
