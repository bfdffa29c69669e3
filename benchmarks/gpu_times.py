"""The parts of `make gpu` that measure time. Each prints a line as soon as it has one, as it may be stopped.

On a CPU they take a small form, which shows only that they run.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from epochs import plain_epoch
from gpu_checks import BENCH
from measuring import milliseconds, prepared, stepper_for, training_bags

import mil_bench
from mil_bench import BagSet, Dataset, InputError, load_dataset
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.scaling import fit_scaling
from mil_bench.report import published
from mil_bench.training.devices import CPU, train_repeatably
from mil_bench.training.placement import place_dataset
from mil_bench.training.precision import check_precision
from mil_bench.training.supply import Residence
from mil_bench.training.trainer import Stepper

NEWS = "news.aa"


def news_or_its_like(scratch: Path) -> str:
    """The dataset to time. In place of news.aa: 100 bags of 54 x 200 on average, with 2% of the values not zero."""
    table = scratch / "generated.csv"
    if not table.exists():
        try:
            return load_dataset(NEWS).name
        except InputError as error:
            print(error)
        random = np.random.default_rng(0)
        bags = np.repeat(np.arange(100), random.integers(33, 77, size=100))
        values = random.random((len(bags), 200)) * (random.random((len(bags), 200)) < 0.02)
        pd.DataFrame(values.round(4)).add_prefix("f").assign(bag_id=bags, label=bags % 2).to_csv(table, index=False)
    print(f"{NEWS} is absent. These times are on generated bags of its shape, and do not stand for it.", flush=True)
    return str(table)


def _time(names: list[str], dataset: str, device: torch.device, folder: Path, *flags: str) -> None:
    print(f"Records go to {folder.name}/.", flush=True)
    command = [sys.executable, BENCH, "time", "--datasets", dataset, "--models", *names, "--device", str(device)]
    subprocess.run([*command, "--results", folder, *flags], check=True)


def clean_times(names: list[str], dataset: str, device: torch.device, out: Path) -> None:
    """Only a GPU's times on the real data go to the folder from which they can be shipped."""
    folder = out / ("timings" if dataset == NEWS and device != CPU else "trial-timings")
    _time(names, dataset, device, folder, "--bag-sizes", "none")


def bag_sizes(names: list[str], device: torch.device, out: Path) -> None:
    sizes = ["--bag-sizes", "100/200"] if device == CPU else []
    _time(names, "digits", device, out / "bag-sizes", "--epochs", "1", "--step-limit", "1", *sizes)


def against_plain_loop(name: str, dataset: Dataset, device: torch.device) -> None:
    def measure() -> tuple[float, float]:
        stepper = stepper_for(name, training_bags(dataset, device))
        stepper()
        return milliseconds(stepper, device, 300), plain_epoch(stepper, training_bags(dataset, device, dense=True))

    ours, plain = train_repeatably(device, measure)
    line = f"{name}: {ours:.0f} ms an epoch; a plain loop {plain:.0f} ms, which is {plain / ours:.1f}x"
    if paper := published.figures("timings").get((name, dataset.name), {}).get("epoch_ms"):
        line += f"; the paper's {paper:.0f} ms, on an RTX 5060 Ti"
    print(line, flush=True)


def generated_slides(device: torch.device) -> tuple[BagSet, BagSet]:
    """The same bags twice: to stay on the device, and to be streamed from the machine's memory."""
    count, instances = (4, 200) if device == CPU else (24, 10_000)
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    sizes = random.integers(instances * 0.9, instances * 1.1, size=count)
    bags = MemoryBags(random.random((size, 1024), dtype=np.float32) for size in sizes)
    dataset = Dataset("slides", bags, labels, ("0", "1"), tuple(map(str, range(count))))
    scaling = fit_scaling(bags, np.arange(count), standardise=True)
    print(f"An epoch of {count} generated bags of about {instances:,} x 1,024, after one to warm up:", flush=True)
    resident = place_dataset(dataset, scaling, device, residence=Residence())
    return replace(resident, labels=labels), replace(place_dataset(dataset, scaling, device), labels=labels)


def slide_epochs(name: str, resident: BagSet, streamed: BagSet) -> None:
    """Each starts from the same weights, so the first epoch's loss shows what a precision changes."""

    def measure(bags: BagSet, precision: str) -> str:
        model, recipe = prepared(name, bags)
        stepper = Stepper(model, bags, replace(recipe, precision=precision), np.random.default_rng(0))
        loss = stepper()
        return f"{milliseconds(stepper, bags.device, 300):.0f} ms, first loss {loss:.4f}"

    for precision in ("float32", "tf32", "bf16"):
        try:
            check_precision(precision, resident.device)
        except InputError as error:
            print(f"{name}, {precision}: not measured. {error}", flush=True)
            continue
        found = train_repeatably(resident.device, partial(measure, resident, precision))
        print(f"{name}, {precision}: {found}", flush=True)
    found = train_repeatably(streamed.device, partial(measure, streamed, "float32"))
    print(f"{name}, float32, streamed: {found}", flush=True)


def worker_counts(device: torch.device) -> list[tuple[torch.device, int]]:
    """The default and its rival come first, and the slowest last."""
    cores = joblib.cpu_count(only_physical_cores=True)
    if device == CPU:
        return [(CPU, 2), (CPU, 1)]
    return [(device, 4), (CPU, cores), (device, 12), (device, 1)]


def cell(dataset: str, place: torch.device, workers: int, small: bool) -> None:
    """48 folds divide evenly among 1, 4, 12 and 16 workers. A long run would pay for their start only once."""
    size = {"folds": 2, "epochs": 1} if small else {"folds": 6, "repeats": 8, "epochs": 10}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        records = mil_bench.run(
            dataset, "abmil", device=str(place), jobs=workers, results=folder, reports=None, quiet=True, **size
        )
        seconds = time.perf_counter() - began
    errors = {record.error for record in records if record.error}
    assert not errors, errors
    ends = np.array([datetime.fromisoformat(record.finished).timestamp() for record in records])
    lengths = np.array([record.seconds["total"] for record in records])
    busy = ends.max() - (ends - lengths).min()
    print(
        f"{place}, --jobs {workers}: {len(records)} folds of ABMIL with --epochs {size['epochs']} in {seconds:.1f} s, "
        f"{busy:.1f} s from the first fold's start; median fold {np.median(lengths):.2f} s",
        flush=True,
    )
