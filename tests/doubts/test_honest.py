"""Honest data raises no doubt."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mil_bench import load_dataset
from mil_bench.catalogue.datasets import catalogue, groups
from mil_bench.data.catalogue import data_folder
from tests.doubts.files import read, table

EXAMPLES = Path(__file__).parents[2] / "datasets" / "examples"
TASKS = {"classification": {}, "regression": {"task": "regression"}}
TASKS["survival"] = {"time_column": "label", "event_column": "dead"}


def honest_columns(random, signal, sizes):
    """Measurements of instances and of bags, whole and not, unrelated and strong."""
    rows, strong = sizes.sum(), np.repeat(signal, sizes)
    of_bags = {
        "age": random.integers(20, 90, len(sizes)),
        "sex": random.integers(0, 2, len(sizes)),
        "stage": random.integers(1, 5, len(sizes)),
        "cells": random.integers(0, 100_000, len(sizes)),
        "purity": random.random(len(sizes)).round(2),
        "marker": 3 * signal + random.normal(size=len(sizes)),
        "score": (50 + 15 * signal + 8 * random.normal(size=len(sizes))).round(),
        "site": random.choice(["north", "south", "east"], len(sizes)),
    }
    return {
        "count": random.poisson(3, rows),
        "area": random.integers(0, 100_000, rows),
        "flag": random.integers(0, 2, rows),
        "noise": random.normal(size=rows),
        "strong": 10 * strong + random.normal(size=rows),
        "strong_count": random.poisson(np.exp(1 + strong.clip(-2, 2))),
        "constant": np.ones(rows),
        **{name: np.repeat(values, sizes) for name, values in of_bags.items()},
    }


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**32), st.integers(24, 150), st.integers(2, 4), st.sampled_from(list(TASKS)), st.booleans())
def test_tables(seed, bags, classes, task, in_order):
    """Among a dozen bags a coin can match the label by chance, which no check could tell from a copy."""
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 7, bags)
    labels = random.permutation(bags) % classes if task == "classification" else random.gamma(2, size=bags).round(3)
    labels = np.sort(labels) if in_order else labels
    frame = pd.DataFrame(honest_columns(random, labels - labels.mean(), sizes))
    frame["bag"], frame["label"] = np.repeat(np.arange(bags), sizes), np.repeat(labels, sizes)
    if task == "survival":
        frame["dead"] = np.repeat(random.permutation(bags) % 2, sizes)
    frame.to_csv("t.csv", index=False)
    dataset = read("t.csv", **TASKS[task])
    assert (len(dataset), dataset.bags.width, dataset.ties, dataset.offsets) == (bags, 14, (), None)


@pytest.mark.parametrize("first_columns", ["counts", "rectified"])
def test_feature_files_that_begin_with_whole_numbers(first_columns):
    random = np.random.default_rng(0)
    Path("features").mkdir()
    for bag in range(30):
        values = random.normal(size=(20, 8))
        values[:, :3] = random.poisson(5, (20, 3)) if first_columns == "counts" else 0
        np.save(f"features/{bag}.npy", values)
    assert read(table(slide_id=range(30), label=np.arange(30) % 2)).bags.width == 8


@pytest.mark.parametrize("name", ["example_instances.csv", "example_bags.arff"])
def test_the_examples(name):
    assert read(str(EXAMPLES / name)).classes == ("normal", "tumor")


def test_the_kidney_cohort(data_dir):
    kidney = data_dir.parent / "tcga-kidney"
    if not kidney.exists():
        pytest.skip("the kidney cohort is not beside the benchmark files")
    survival = {"time_column": "survival_months", "censored_column": "censorship"}
    for name, options in (("slides.csv", {}), ("outcomes.csv", survival)):
        dataset = load_dataset(kidney / name, features=kidney / "features", **options)
        assert dataset.group_column == "case_id" and not dataset.ties


def test_the_catalogue_as_a_users_own_files(data_dir, monkeypatch, request):
    monkeypatch.chdir(request.config.invocation_params.dir)
    files = {name: data_folder(None, catalogue()[name]) / catalogue()[name].file for name in groups()["all"]}
    if not all(path.exists() for path in files.values()):
        pytest.skip("MIL_BENCH_DATA lacks some of the catalogue")
    tied = {name for name, path in files.items() if load_dataset(path).ties}
    assert tied == {"mutagenesis1", "mutagenesis2", "biocreative.component", "biocreative.function"}
