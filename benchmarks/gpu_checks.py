"""The parts of `make gpu` that check results. Each check raises if it finds a fault."""

import copy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import simulated_device
import torch
from measuring import training_bags

from mil_bench import BagSet, Dataset, load_dataset, load_results
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.splits import stratified_folds
from mil_bench.model.traits import traits_of
from mil_bench.prediction.fitted import keep
from mil_bench.prediction.saving import load_model, save_model
from mil_bench.settings.protocols import FAIR
from mil_bench.training import placement
from mil_bench.training.devices import CPU, repeatably
from mil_bench.training.fold import FoldSettings, Trained, record_fields, train_fold
from mil_bench.training.shared_copy import shared_copy
from mil_bench.training.specs import parse_spec
from mil_bench.training.supply import Residence
from mil_bench.training.trainer import evaluate, prepare, seeded

BENCH = Path(__file__).parents[1] / "bench.py"
TOLERANCE = 2e-3  # of the largest logit, and of the gradient's norm; float32 sums differ with their order
AMPLE = 2**30  # room for all of a small cohort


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


@contextmanager
def slide_files(instances: int, width: int) -> Iterator[Dataset]:
    """Twelve files of float16, which count as a large cohort."""
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, patch.object(placement, "SCALED_ONCE_BYTES", 0):
        for index in range(12):
            np.save(Path(folder, f"s{index}.npy"), random.normal(size=(instances + index, width)).astype(np.float16))
        table = Path(folder, "slides.csv")
        table.write_text("slide_id,label\n" + "".join(f"s{index},{index % 2}\n" for index in range(12)))
        yield load_dataset(table, features=folder)


def short_fold(
    name: str,
    dataset: Dataset,
    device: torch.device,
    residence: Residence,
    *,
    number: int = 0,
    sample: int | None = None,
    after_epoch: Callable[[], object] | None = None,
) -> Trained:
    spec = parse_spec(name, FAIR, {"epochs": 2})
    settings = FoldSettings(FAIR, replace(spec.recipe, sample_instances=sample), (0,))
    split = stratified_folds(dataset, 3, 0)[number]
    return train_fold(spec.entry.create, dataset, split, settings, device, after_epoch, residence)


def residence(sample: int | None, device: torch.device) -> None:
    """On CUDA the bags are of a slide's size, so that a copy which races a step has the time to show."""
    shape = (5000, 1024) if device.type == "cuda" else (20, 37)
    with slide_files(*shape) as dataset, shared_copy([dataset.bags]) as shared:
        kept = Residence(AMPLE)
        places = {
            "resident from an earlier fold": kept,
            "half resident": Residence(int(dataset.bags.stored_bytes.sum()) // 2, shared),
            "streamed": Residence(0, shared),
            "on disk": Residence(0),
        }
        wanted = short_fold("abmil", dataset, device, kept, sample=sample).trace.outputs[-1]
        assert [bag.device for bag in kept.kept.values()] == [wanted.to(device).device] * len(dataset)
        for place, where in places.items():
            found = short_fold("abmil", dataset, device, where, sample=sample).trace.outputs[-1]
            assert torch.equal(found, wanted), f"{place}, the logits differ by {(found - wanted).abs().max():.1e}"


def copies(device: torch.device) -> None:
    """Features are the matrices of the cohort's width that are not weights. Streaming shows that they count."""

    def bytes_by_epoch(name: str, where: Residence, number: int) -> list[int]:
        simulated_device.arrivals.clear()
        ends = [0]
        trained = short_fold(
            name, dataset, device, where, number=number, after_epoch=lambda: ends.append(len(simulated_device.arrivals))
        )
        weights = {weight.shape for weight in trained.model.state_dict().values()}
        counts = [
            nbytes if len(shape) > 1 and shape[-1] == dataset.bags.width and shape not in weights else 0
            for shape, nbytes in simulated_device.arrivals
        ]
        return [sum(counts[start:end]) for start, end in pairwise(ends)]

    with slide_files(20, 37) as dataset:
        stored, kept = int(dataset.bags.stored_bytes.sum()), Residence(AMPLE)
        cases = [
            ("resident, first fold", "abmil", kept, 0, [stored, 0]),
            ("resident, second fold", "abmil", kept, 1, [0, 0]),
            ("resident, second model", "dsmil", kept, 2, [0, 0]),
            ("streamed", "abmil", Residence(0), 0, [stored, stored]),
        ]
        for title, name, where, number, wanted in cases:
            found = bytes_by_epoch(name, where, number)
            print(f"Feature bytes copied in each epoch, {title}: {found}", flush=True)
            assert found == wanted, f"{title}: {wanted} were expected of a cohort of {stored} bytes"
