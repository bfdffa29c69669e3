"""Whether the two hardest probes can be solved, and whether the shortcut gains from how any is composed.

    python benchmarks/probes.py [--seeds 30]

It needs the TCGA download.
"""

import argparse
from collections.abc import Callable

import numpy as np
from measuring import show
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from mil_bench import Dataset
from mil_bench.data import probes, tcga
from mil_bench.data.splits import Split
from mil_bench.runner.shortcut import fit_shortcuts

# From the log-probabilities [instances, 3] of a bag's instance labels, and the instances' coordinates, to its score
Rule = Callable[[np.ndarray, np.ndarray], float]


def holds_both(evidence: np.ndarray, coordinates: np.ndarray) -> float:
    """How sure the less certain of the two cancers is, by the mean of its two likeliest regions."""
    return float(np.sort(evidence[:, [probes.FIRST, probes.SECOND]], axis=0)[-2:].mean(0).min())


def lie_side_by_side(evidence: np.ndarray, coordinates: np.ndarray) -> float:
    """The likeliest way to place the two cancers' blocks so that they touch, against the likeliest that parts them."""
    x, y = coordinates.astype(int).T
    blocks = np.zeros((2, 4, 3))  # by column, row and label
    np.add.at(blocks, (x // 4, y // 2), evidence - evidence[:, [probes.BACKGROUND]])
    first, second = blocks[..., probes.FIRST], blocks[..., probes.SECOND]
    return float((first + second[:, [1, 0, 3, 2]]).max() - (first + second[:, [2, 3, 0, 1]]).max())


def split_of(dataset: Dataset) -> Split:
    assert dataset.given_folds
    return dataset.given_folds[0][0]


def solved(dataset: Dataset, rule: Rule) -> float:
    """The AUC of a rule on a linear discriminant, which knows the instance labels of the training bags."""
    split, labels = split_of(dataset), dataset.instance_labels
    assert labels is not None
    discriminant = LinearDiscriminantAnalysis().fit(
        np.concatenate([dataset.bags[bag] for bag in split.train]), np.concatenate([labels[bag] for bag in split.train])
    )
    places = dataset.coordinates or [np.empty(0)] * len(labels)
    scores = [rule(discriminant.predict_log_proba(dataset.bags[bag]), places[bag]) for bag in split.test]
    return float(roc_auc_score(dataset.labels[split.test], scores))


def shortcut(dataset: Dataset) -> float:
    split = split_of(dataset)
    (found,) = fit_shortcuts(dataset, [split])
    return float(roc_auc_score(dataset.labels[split.test], [found.test[dataset.ids[bag]][1] for bag in split.test]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=30)
    seeds = range(1, 1 + parser.parse_args().seeds)
    donors = probes.donors_of(tcga.slides(), probes.read_regions)

    def composed(name: str, seed: int = 0) -> Dataset:
        return probes.as_dataset(name, probes.compose(name, donors, seed=seed))

    rules = {"probe.both": holds_both, "probe.near": lie_side_by_side}
    rows: list[list[object]] = [[name, f"{solved(composed(name), rule):.3f}"] for name, rule in rules.items()]
    show("With the instance labels of the training bags", ["probe", "AUC"], rows)
    rows = []
    for name in probes.PROBES:
        others = [shortcut(composed(name, seed)) for seed in seeds]
        rows.append(
            [name, *(f"{auc:.3f}" for auc in (shortcut(composed(name)), np.mean(others), np.std(others, ddof=1)))]
        )
    show("The shortcut's AUC", ["probe", "as shipped", "mean of other seeds", "their standard deviation"], rows)


if __name__ == "__main__":
    main()
