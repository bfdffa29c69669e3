"""The probes, composed from a made-up pool of donors and, where the slides are present, from the real one."""

from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import mil_bench
from mil_bench.catalogue.datasets import catalogue, groups
from mil_bench.common.errors import InputError
from mil_bench.data import probes, tcga
from mil_bench.data.probes import BACKGROUND, FIRST, PROBES, SECOND, as_dataset, compose, donors_of

SMALL = {"train": 80, "validation": 20, "test": 100}
PATIENTS = {"KIRC": 300, "KIRP": 100, "GBM": 200, "LGG": 200, "LUAD": 1300, "BRCA": 1300}


@cache
def made_up_donors() -> list[probes.Donor]:
    """Planted cancers have larger slides and norms than most others, which only the choice of decoys can hide.

    Kidney and brain are alike in both, as the real ones are: `both` has no decoys, and rests on that.
    """
    random = np.random.RandomState(0)
    rows, regions = [], {}
    for cancer, patients in PATIENTS.items():
        for number in range(patients):
            patient = f"{cancer}-{number}"
            large = cancer in probes.KIDNEY + probes.BRAIN or random.rand() < 0.3
            values = random.normal(size=(random.randint(40, 60) if large else random.randint(12, 40), 4))
            norms = random.normal(10 + 2 * large, 0.3) + random.normal(0, 0.1, (len(values), 1))
            regions[patient] = (norms * values / np.linalg.norm(values, axis=1, keepdims=True)).astype(np.float32)
            rows.append([patient, patient, f"{cancer}-{number % 20}", cancer, patient])
    return donors_of(pd.DataFrame(rows, columns=["slide", "patient", "site", "type", "path"]), regions.__getitem__)


@cache
def composed(name: str, pool: str):
    if pool == "made-up":
        bags = compose(name, made_up_donors(), SMALL)
    elif tcga.is_present(None):
        bags = compose(name, probes._tcga_donors(tcga.fetch(None).absolute().parent))
    else:
        pytest.skip("MIL_BENCH_DATA has no TCGA slides")
    return bags, as_dataset(name, bags)


every_pool = pytest.mark.parametrize("pool", ["made-up", "real"])
every_probe = pytest.mark.parametrize("name", PROBES)


def rule(name: str, labels: np.ndarray, coordinates: np.ndarray | None) -> bool:
    if name == "probe.near":
        return cdist(coordinates[labels == FIRST], coordinates[labels == SECOND]).min() == 1
    if name == "probe.both":
        return FIRST in labels and SECOND in labels
    if name == "probe.share":
        return np.mean(labels == FIRST) > 1 / 6
    return np.sum(labels == FIRST) == int(name.removeprefix("probe.needle"))


def by_class(dataset, facts: list) -> list[Counter]:
    """On each side, how often each fact comes in the negative bags and in the positive ones."""
    split = dataset.given_folds[0][0]
    sides = (split.train, split.validation, split.test)
    return [
        Counter((side, facts[bag]) for side, bags in enumerate(sides) for bag in bags if dataset.labels[bag] == label)
        for label in (0, 1)
    ]


def auc_on_test_bags(dataset, facts: list) -> float:
    split, facts = dataset.given_folds[0][0], np.array(facts)
    forest = RandomForestClassifier(15, min_samples_leaf=5, random_state=0)
    forest.fit(facts[split.train], dataset.labels[split.train])
    return roc_auc_score(dataset.labels[split.test], forest.predict_proba(facts[split.test])[:, 1])


def is_chance(dataset, facts: list) -> bool:
    """Within three standard errors."""
    return abs(auc_on_test_bags(dataset, facts) - 0.5) < 3 / np.sqrt(3 * len(dataset.given_folds[0][0].test))


def size_and_norms(dataset) -> list[list[float]]:
    norms = [np.linalg.norm(bag, axis=1) for bag in dataset.bags]
    return [[len(own), own.min(), own.max(), own.mean(), own.std()] for own in norms]


@every_pool
@every_probe
def test_a_rule_that_knows_the_instance_labels_is_perfect(name, pool):
    _, dataset = composed(name, pool)
    spots = dataset.coordinates or [None] * len(dataset)
    assert [rule(name, *own) for own in zip(dataset.instance_labels, spots, strict=True)] == dataset.labels.tolist()


@every_pool
@every_probe
def test_instance_labels_follow_the_donors_cancer(name, pool):
    bags, dataset = composed(name, pool)
    probe = PROBES[name]
    for bag, regions, labels in zip(bags, dataset.bags, dataset.instance_labels, strict=True):
        cancer_of = {region.tobytes(): donor.type for _, donor in bag.parts for region in donor.regions}
        for cancer, label in {(cancer_of[row.tobytes()], own) for row, own in zip(regions, labels, strict=True)}:
            assert cancer not in probe.absent if label == BACKGROUND else cancer in probe.planted[label]


@every_pool
@every_probe
def test_no_patient_or_region_is_in_two_bags_and_no_hospital_on_two_sides(name, pool):
    bags, dataset = composed(name, pool)
    assert max(Counter(donor.patient for bag in bags for _, donor in bag.parts).values()) == 1
    assert max(Counter(row for bag in dataset.bags for row in {row.tobytes() for row in bag}).values()) == 1
    ((split,),) = dataset.given_folds
    sides = (split.train, split.validation, split.test)
    assert sorted(np.concatenate(sides)) == list(range(len(bags)))
    hospitals = [{donor.site for bag in side for _, donor in bags[bag].parts} for side in sides]
    assert sum(map(len, hospitals)) == len(set.union(*hospitals))


@every_pool
@every_probe
def test_the_classes_have_the_same_sizes_donors_and_contributions(name, pool):
    bags, dataset = composed(name, pool)
    assert dataset.bags.sizes.tolist() == [sum(part.size for part, _ in bag.parts) for bag in bags]
    negative, positive = by_class(dataset, [tuple(sorted(part.size for part, _ in bag.parts)) for bag in bags])
    assert negative == positive


@every_pool
@every_probe
def test_size_norms_slide_sizes_and_order_are_at_chance(name, pool):
    bags, dataset = composed(name, pool)
    assert is_chance(dataset, size_and_norms(dataset))
    assert is_chance(dataset, [[donor.slide_size for _, donor in bag.parts] for bag in bags])
    assert is_chance(dataset, [[number] for number in range(len(bags))])
    places = [np.flatnonzero(labels) / len(labels) for labels in dataset.instance_labels]
    assert np.concatenate(places).mean() == pytest.approx(0.5, abs=0.1)


def test_without_matched_decoys_the_norms_would_tell(monkeypatch):
    monkeypatch.setattr(probes._Pool, "most_like", lambda pool, donor, size: pool.any())
    bags = compose("probe.needle16", made_up_donors(), SMALL)
    first_parts = [bag.parts[0][1].appearance(16) for bag in bags]
    assert auc_on_test_bags(as_dataset("probe.needle16", bags), first_parts) > 0.7
    monkeypatch.undo()
    bags, dataset = composed("probe.needle16", "made-up")
    assert is_chance(dataset, [bag.parts[0][1].appearance(16) for bag in bags])


@every_pool
def test_in_both_the_count_of_planted_regions_says_nothing(pool):
    _, dataset = composed("probe.both", pool)
    negative, positive = by_class(dataset, [np.count_nonzero(labels) for labels in dataset.instance_labels])
    assert negative == positive


@every_pool
def test_in_near_only_the_distance_between_the_cancers_differs(pool):
    _, dataset = composed("probe.near", pool)
    facts, places = [], []
    for labels, spots in zip(dataset.instance_labels, dataset.coordinates, strict=True):
        assert sorted(map(tuple, spots)) == list(np.ndindex(8, 8))
        blocks = [spots[labels == label] for label in (FIRST, SECOND)]
        shapes = [tuple(sorted(map(tuple, block - block.min(0)))) for block in blocks]
        to_border = [tuple(sorted(map(tuple, np.minimum(block, 7 - block)))) for block in blocks]
        facts.append((*shapes, *to_border))
        places.append(cdist(np.flatnonzero(labels == FIRST)[:, None], np.flatnonzero(labels == SECOND)[:, None]).mean())
    negative, positive = by_class(dataset, facts)
    assert negative == positive
    assert is_chance(dataset, [[apart] for apart in places])


def test_a_patient_gives_from_the_largest_slide_whatever_the_order_of_the_table():
    table = pd.DataFrame({"slide": ["a", "b", "c"], "patient": "p", "site": "s", "type": "KIRC", "path": [5, 30, 9]})
    (one,), (other,) = (donors_of(rows, lambda size: np.eye(size)) for rows in (table, table[::-1]))
    assert (one.slide_size, len(one.regions)) == (30, probes.MOST_REGIONS)
    assert np.array_equal(one.regions, other.regions)


def test_too_few_donors_are_refused_and_not_reused():
    with pytest.raises(InputError, match=r"train bags of probe.share need \d+ patients with"):
        compose("probe.share", made_up_donors())


def test_the_group_has_every_probe_and_all_has_none():
    assert groups()["probes"] == list(PROBES)
    assert not set(PROBES) & set(groups()["all"])


FINGERPRINTS = {
    "probe.needle1": "74d33f76a43dc5e8",
    "probe.needle4": "b88930514e2ff8a0",
    "probe.needle16": "7ebcba5fd0b4820c",
    "probe.both": "c21577cdf238799d",
    "probe.share": "6c5ba4da9a65ad99",
    "probe.near": "9361d436cd4c7293f008f98a190e29c9",
}


@every_probe
def test_the_real_probes_are_the_same_on_every_machine(name):
    _, dataset = composed(name, "real")
    listing = catalogue()[name]
    sizes = (len(dataset), dataset.labels.sum(), dataset.bags.sizes.sum(), dataset.bags.width)
    assert sizes == (listing.bags, listing.positive, listing.instances, listing.features)
    assert dataset.fingerprint + dataset.layout_fingerprint == FINGERPRINTS[name]


def test_a_run_tunes_on_the_validation_bags_and_scores_the_test_bags(tmp_path, monkeypatch):
    _, dataset = composed("probe.near", "made-up")
    monkeypatch.setattr(tcga, "fetch", lambda data_dir: Path(data_dir) / "tcga")
    monkeypatch.setattr(probes, "_tcga_donors", lambda data_dir: made_up_donors())
    monkeypatch.setattr(probes, "compose", lambda name, donors: compose(name, donors, SMALL))
    options = {"protocol": "tuned", "trials": 2, "epochs": 1, "folds": 3, "data_dir": tmp_path}
    mil_bench.run("probe.near", "meanmil", results=tmp_path / "results", reports=None, **options)
    (record,) = (each for each in mil_bench.load_results(tmp_path / "results") if each.protocol == "tuned")
    ((split,),) = dataset.given_folds
    assert sorted(map(int, record.test)) == split.test.tolist()
    assert sorted(map(int, record.tuning.bags)) == split.validation.tolist()
    assert record.train_size == SMALL["train"] and record.settings["own_splits"]
