"""A first check of a GPU: `make gpu`. Without one, the same checks run on a simulated device.

    python benchmarks/gpu.py [--device cuda:N|mps] [--models NAME ...] [--part agreement|folds|commands|times ...]

agreement  Each model's logits and gradients on the device, against the CPU's, on dense and on sparse bags.
folds      A whole fold of each model, which is then saved, loaded and applied.
commands   A whole `fair` cell and a train/predict round trip by the command line; when simulating, on the CPU.
times      Epoch times beside a plain loop's and the paper's, on news.aa. They need a real device, or --device cpu.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import simulated_device
import torch
from epochs import plain_epoch
from measuring import become_worker, milliseconds, show, stepper_for, training_bags

from mil_bench import BagSet, Dataset, InputError, list_models, load_dataset, load_results
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.splits import stratified_folds
from mil_bench.model.traits import traits_of
from mil_bench.prediction.fitted import keep
from mil_bench.prediction.saving import load_model, save_model
from mil_bench.report import published
from mil_bench.settings.protocols import FAIR
from mil_bench.training.devices import CPU, find_device, hardware, repeatably
from mil_bench.training.fold import FoldSettings, record_fields, train_fold
from mil_bench.training.specs import parse_spec
from mil_bench.training.trainer import evaluate, prepare, seeded

BENCH = Path(__file__).parents[1] / "bench.py"
TOLERANCE = 2e-3  # of the largest logit, and of the gradient's norm; float32 sums differ with their order


def made_up(sizes: list[int], sparse: bool) -> Dataset:
    random, labels = np.random.default_rng(0), np.arange(len(sizes)) % 2
    bags = [random.normal(size=(size, 40)) * (random.random((size, 40)) < (0.06 if sparse else 1)) for size in sizes]
    for bag, label in zip(bags, labels, strict=True):
        bag[0, 0] += 4 * label
    places = None if sparse else [random.integers(50, size=(size, 2)) for size in sizes]
    ids = tuple(map(str, range(len(sizes))))
    return Dataset("made-up", MemoryBags(bags), labels, ("0", "1"), ids, coordinates=places)


def agreement(name: str, device: torch.device) -> None:
    """In evaluation mode, as the two devices draw other random numbers. A bag of 300 takes Nyström's long path."""
    spec = parse_spec(name, FAIR, {"epochs": 1})
    for sparse, longest in ((False, 300), (True, 30)):
        dataset = made_up([1, 5, 12, longest, 3, 8], sparse)
        with seeded(0) as random:
            model = spec.entry.create(dataset.bags.width, 2)
            prepare(model, training_bags(dataset, whole=True), spec.recipe, random)
        results = []
        for place in (CPU, device):
            own, bags = copy.deepcopy(model).to(place), training_bags(dataset, place, whole=True)
            with repeatably(place):
                results.append([evaluate(own, replace(bags, labels=None)).logits.cpu()])
                results[-1] += [gradient(own, bags)] if traits_of(own).gradient_steps else []
        for what, ours, theirs in zip(("logits", "gradients"), *results, strict=False):
            gap = float((ours - theirs).norm() / ours.norm().clamp_min(1e-3))
            assert gap < TOLERANCE, f"its {what} on {'sparse' if sparse else 'dense'} bags are {gap:.1e} off the CPU's"


def gradient(model: torch.nn.Module, bags: BagSet) -> torch.Tensor:
    with seeded(0) as random:
        model.accumulate(bags, model.plan_epoch(bags, np.arange(len(bags)), 8, random)[0], epoch=20)
    return torch.cat([weight.grad.cpu().flatten() for weight in model.parameters() if weight.grad is not None])


def fold(name: str, device: torch.device) -> None:
    spec, dataset = parse_spec(name, FAIR, {"epochs": 2}), made_up([2, 5, 1, 7] * 6, sparse=False)
    split, build = stratified_folds(dataset, 4, 0)[0], partial(spec.entry.create, **spec.options)
    trained = train_fold(build, dataset, split, FoldSettings(FAIR, spec.recipe, (0,)), device)
    assert np.isfinite(record_fields(trained, dataset, split, FAIR)["probabilities"]).all()
    fitted = keep(trained, spec.entry, spec.options, spec.recipe, dataset, 0, None)
    with tempfile.TemporaryDirectory() as folder:
        save_model(fitted, Path(folder))
        loaded = load_model(Path(folder))
    new = made_up([2, 5, 1, 7], sparse=False)
    before, after = (each.predict(new, device, instance_scores=True)[0] for each in (fitted, loaded))
    np.testing.assert_allclose(before, after, atol=1e-4, err_msg="it predicts otherwise once it is loaded")


def commands(device: torch.device) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def bench(words: str) -> None:
            command = [sys.executable, BENCH, *words.split(), "--datasets", "digits", "--device", str(device)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-1000:]

        bench("--models abmil")
        records = load_results(Path(folder, "results/local"))
        assert [record.environment["device"] for record in records] == [device.type] * 5
        assert (auc := np.mean([record.scores["auc"] for record in records])) > 0.8, f"ABMIL's AUC is {auc:.2f}"
        bench("train --model abmil --output model")
        bench("predict --model model --output predictions.csv")
        assert len(pd.read_csv(Path(folder, "predictions.csv"))) == 120


def times(names: list[str], device: torch.device) -> None:
    try:
        dataset = load_dataset("news.aa")
    except InputError as error:
        print(f"{error}\nTiming digits instead, which the paper lacks.")
        dataset = load_dataset("digits")
    rows: list[list[object]] = []
    for name in (name for name in names if name in list_models("paper")):
        with repeatably(device):
            stepper = stepper_for(name, training_bags(dataset, device))
            stepper()
            ours = milliseconds(stepper, device, 500)
            plain = plain_epoch(stepper, training_bags(dataset, device, dense=True))
        paper = published.figures("timings").get((name, dataset.name), {}).get("epoch_ms")
        rows.append([name, f"{ours:.0f}", f"{plain:.0f}", f"{plain / ours:.1f}x", f"{paper:.0f}" if paper else "-"])
    headers = ["model", "ours", "plain loop", "ratio", "the paper's, on an RTX 5060 Ti"]
    show(f"Milliseconds an epoch on {dataset.name}", headers, rows)


def passes(title: str, check: Callable[[], None]) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RGMIL has too few")
            check()
    except Exception:
        print(f"FAILED {title}\n{traceback.format_exc(-4)}", flush=True)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--models", nargs="+", default=list_models())
    parser.add_argument("--part", nargs="+", default=["agreement", "folds", "commands", "times"])
    args, began = parser.parse_args(), time.perf_counter()
    become_worker()
    real = find_device(args.device)
    device = simulated_device.create() if real == CPU and args.device == "auto" else real
    print(hardware(real) if device == real else "No GPU was found, so the device is simulated.", flush=True)
    checks = {
        "agreement": {name: partial(agreement, name, device) for name in args.models},
        "folds": {name: partial(fold, name, device) for name in args.models},
        "commands": {"abmil": partial(commands, real)},
        "times": {"the paper's models": partial(times, args.models, real)} if device == real else {},
    }
    failed = 0
    for part in (part for part in checks if part in args.part and checks[part]):
        passed = sum(passes(f"{part}: {name}", check) for name, check in checks[part].items())
        print(f"{part}: {passed} of {len(checks[part])} passed, after {time.perf_counter() - began:.0f} s", flush=True)
        failed += len(checks[part]) - passed
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
