"""Small files for the tests of doubts, written to the working folder, and a run's way of reading them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mil_bench import InputError
from mil_bench.runner.cohorts import load_cohorts
from mil_bench.settings.run import RunSettings

IDS, ODD = [f"s{index:02}" for index in range(12)], np.arange(12) % 2
DEAD = (np.arange(12) % 3 > 0).astype(int)
SIDES = ["train"] * 6 + ["val"] * 2 + ["test"] * 4


def table(name="slides.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def feature_files(names=IDS, folder="features", seed=0):
    """Two instances of three features each."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    bags = np.random.default_rng(seed).normal(size=(len(names), 2, 3)).astype(np.float32)
    for name, bag in zip(names, bags, strict=True):
        np.save(f"{folder}/{name}.npy", bag)
    return bags


def instances(name="t.csv", bags=60, **columns):
    """Noise, in three rows a bag. A further column has a value for each bag, or for each row."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3 * bags, 3)).round(3), columns=["f0", "f1", "f2"])
    for column, values in {"bag": [f"b{bag}" for bag in range(bags)], "label": np.arange(bags) % 2, **columns}.items():
        if values is not None:
            frame[column] = np.repeat(values, 3) if len(values) == bags else values
    frame.to_csv(name, index=False)
    return name


def read(name, **options):
    if Path("features").is_dir():
        options.setdefault("features", "features")
    return load_cohorts(RunSettings.of(datasets=name, **options))[0][0]


def stopped(name, **options):
    """The names of the doubts, and the flags that the message advises, as keywords."""
    with pytest.raises(InputError) as error:
        read(name, **options)
    message = str(error.value)
    advice = {}
    for line in message.splitlines():
        if (found := re.search(r"--([\w-]+)( \S+| '.*')?$", line)) and found[1] != "accept":
            advice[found[1].replace("-", "_")] = shlex.split(found[2])[0] if found[2] else True
    return re.findall(r"^  \[([\w-]+)\]", message, re.MULTILINE), advice
