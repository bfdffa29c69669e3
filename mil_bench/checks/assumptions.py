"""Raff and Holt's algorithmic unit tests (NeurIPS 2023): does a model learn what the MIL assumption forbids?

Each training set offers a forbidden shortcut, and its test set reverses it. Departure: 1,000 training bags in place of
10,000, under the suite's recipe, so that a light model takes about a minute.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.metrics import binary_auc
from mil_bench.prediction.fitted import fit_model
from mil_bench.training.specs import Spec

WIDTH = 16
BAGS = 1000
LEARNED_AUC = 0.75
Kind = tuple[float, float]  # the mean and the standard deviation of each feature of an instance
BACKGROUND = (0.0, 1.0)
POISON = (-10.0, 0.1)
BagMaker = Callable[[np.random.Generator, bool, bool], dict[Kind, int]]  # (random, positive, in the test set) -> counts


def _between(random: np.random.Generator, lowest: int, highest: int) -> int:
    return int(random.integers(lowest, highest + 1))


def single_concept(random: np.random.Generator, positive: bool, testing: bool) -> dict[Kind, int]:
    concept = {(0.0, 3.0): _between(random, 1, 3)} if positive else {}
    return {**concept, POISON: positive == testing, BACKGROUND: _between(random, 1, 4 if positive else 9)}


def two_concepts(random: np.random.Generator, positive: bool, testing: bool) -> dict[Kind, int]:
    kinds = [(2.0, 0.1), (3.0, 0.1)]
    concepts = {kind: _between(random, 1, 4) for kind in kinds} if positive else {kinds[random.integers(2)]: 1}
    poison = positive == testing or (positive and random.random() < 0.1)
    return {**concepts, POISON: poison, BACKGROUND: _between(random, 1, 4)}


def false_frequency(random: np.random.Generator, positive: bool, testing: bool) -> dict[Kind, int]:
    kinds = [(-2.0, 0.1), (2.0, 0.1)]
    alone = {kinds[random.random() >= (4 / 9 if testing else 1 / 2)]: _between(random, 35, 39) if testing else 1}
    return {**(dict.fromkeys(kinds, 1) if positive else alone), BACKGROUND: _between(random, 1, 9)}


_AGAINST = "lets an instance be evidence against a bag"
TESTS: dict[str, tuple[BagMaker, str]] = {
    "single concept": (single_concept, _AGAINST),
    "two concepts": (two_concepts, f"{_AGAINST}, where it should look for both concepts"),
    "false frequency": (false_frequency, "counts the concept instances, where it should look for both kinds"),
}


def generate(make_bag: BagMaker, testing: bool, bags: int = BAGS) -> Dataset:
    random = np.random.default_rng(int(testing))
    labels = np.arange(bags) % 2
    arrays = []
    for label in labels:
        counts = make_bag(random, bool(label), testing)
        parts = [random.normal(*kind, (int(count), WIDTH)) for kind, count in counts.items()]
        arrays.append(random.permutation(np.concatenate(parts)))
    return Dataset("generated", MemoryBags(arrays), labels, ("0", "1"), tuple(map(str, range(bags))))


@dataclass(frozen=True)
class Finding:
    test: str
    train_auc: float
    test_auc: float

    @property
    def verdict(self) -> str:
        if self.train_auc < LEARNED_AUC or self.test_auc == 0.5:
            return "inconclusive"
        return "pass" if self.test_auc > 0.5 else "fail"

    def __str__(self) -> str:
        meaning = {
            "pass": "It did not take the shortcut here, which does not prove that it never will.",
            "fail": f"It {TESTS[self.test][1]}.",
            "inconclusive": "It did not learn the training set."
            if self.train_auc < LEARNED_AUC
            else "It is at chance.",
        }[self.verdict]
        scores = f"AUC {self.train_auc:.2f} in training, {self.test_auc:.2f} in test"
        return f"  {self.verdict:14}{self.test}: {scores}. {meaning}"


def judge(test: str, learn: Callable[[Dataset], Callable[[Dataset], np.ndarray]]) -> Finding:
    """`learn` takes the training set, and returns what scores the bags of any set."""
    sets = [generate(TESTS[test][0], testing) for testing in (False, True)]
    score = learn(sets[0])
    return Finding(test, *(binary_auc(score(each), each.labels > 0) for each in sets))


def check_assumptions(spec: Spec) -> Iterator[Finding]:
    def learn(train: Dataset) -> Callable[[Dataset], np.ndarray]:
        fitted = fit_model(spec, train, cpu := torch.device("cpu"), seed=0)
        return lambda dataset: fitted.predict(dataset, cpu)[0][:, 1]

    return (judge(test, learn) for test in TESTS)
