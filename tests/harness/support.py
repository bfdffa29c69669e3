"""Small data, fitted models and real processes for the harness's tests."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch

import mil_bench
from harness.forking import Forked
from mil_bench import registry
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.model.traits import traits_of
from mil_bench.settings.protocols import FAIR
from mil_bench.training.trainer import prepare

ROOT = Path(__file__).parents[2]
TOY_MODELS = Path(__file__).with_name("toy_models.py")
MODELS = mil_bench.list_models()
NEURAL = [name for name in MODELS if registry.find(name).traits.gradient_steps]
CPU = torch.device("cpu")


def toy_dataset(bags=30, classes=2, width=6, seed=0, **fields):
    """The first instance of a bag of class c > 0 stands out in feature c."""
    random, labels = np.random.default_rng(seed), np.arange(bags) % classes
    arrays = [random.normal(size=(random.integers(2, 6), width)) for _ in labels]
    for bag, label in zip(arrays, labels, strict=True):
        bag[0, label] += 5 * (label > 0)
    names, ids = tuple(map(str, range(classes))), tuple(f"b{index}" for index in range(bags))
    return Dataset("toy", MemoryBags(arrays), labels, names, ids, **fields)


def write_table(path, dataset, **columns):
    frames = [
        pd.DataFrame(bag).add_prefix("f").assign(bag=name, label=dataset.classes[label])
        for bag, name, label in zip(dataset.bags, dataset.ids, dataset.labels, strict=True)
    ]
    pd.concat(frames).assign(**columns).to_csv(path, index=False)
    return path


def random_bags(sizes, width=12, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(size, width, generator=generator, dtype=torch.float64) for size in sizes]


def recipe_of(model, **changes):
    return replace(FAIR.recipe_for(traits_of(model), {}), **{"epochs": 1, **changes})


def fitted(name, bags, classes=2, sparse=False, held_out=None):
    """A model after its `fit`, and its training bags."""
    torch.manual_seed(0)
    model = mil_bench.create_model(name, in_dim=bags[0].shape[1], num_classes=classes)
    train = mil_bench.BagSet.of(bags, [index % classes for index in range(len(bags))], sparse=sparse)
    prepare(model, train, recipe_of(model), np.random.default_rng(0), held_out=held_out)
    return model, train


def outcomes(records):
    """All of each fold that must repeat."""
    return {
        (r.dataset.name, r.model.spec, r.repeat, r.fold): (r.error, r.scores, r.probabilities, r.history.get("loss"))
        for r in records
    }


_WITHOUT_A_REPORT = """
import sys
sys.path.insert(0, sys.argv.pop(1))
from mil_bench import cli, report
report.write_report = lambda *_, **__: []
sys.exit(cli.main())
"""


def start(arguments, folder, env=None, report=True, forked=False):
    """`bench.py` as a process. Drawing a report takes as long as all else in a tiny run."""
    program = [str(ROOT / "bench.py")] if report else ["-c", _WITHOUT_A_REPORT, str(ROOT)]
    if forked and not report:
        return Forked([*program, *arguments], folder, env)
    command = [sys.executable, *program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    try:
        return subprocess.Popen(command, cwd=folder, env={**os.environ, **(env or {})}, **pipes)
    finally:
        signal.signal(signal.SIGINT, usual)


def finish(process):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    return process.returncode, output


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
