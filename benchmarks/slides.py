"""Whole-slide scale: train on 8 GB of generated feature files in under 4 GB, and step every model on one huge bag.

    python benchmarks/slides.py [--folder DIR] [--part files|disk|step]

The files go in a temporary folder under DIR. The run's processes are killed if together they pass the cap.
`disk` stands for a cohort larger than memory: each file leaves the page cache as soon as it has been read.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from measuring import become_worker, milliseconds, prepared, show, stepper_for, training_bags

from mil_bench import Dataset, InputError, list_models, load_dataset, load_results
from mil_bench.batches.reading import ReadAhead
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.readers.feature_files import FileBags
from mil_bench.registry import find
from mil_bench.training.devices import CPU
from mil_bench.training.memory import peak_mb, reset_peak
from mil_bench.training.specs import refuse_large_bags
from mil_bench.training.trainer import timed

BAGS, INSTANCES, WIDTH, CAP, HUGE = 200, 10_000, 1024, 4e9, 20_000


def write_files(folder: Path) -> None:
    random = np.random.default_rng(0)
    for index in range(BAGS):
        bag = random.random((INSTANCES, WIDTH), dtype=np.float32)
        bag[: INSTANCES // 20, :64] += index % 2
        np.save(folder / f"s{index}.npy", bag)
    (folder / "slides.csv").write_text("slide_id,label\n" + "".join(f"s{i},{i % 2}\n" for i in range(BAGS)))


def memory_of(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
    return 0


def waiting(folder: Path, name: str, ahead: bool) -> tuple[float, float]:
    """An epoch's seconds, and the share of them in which training stood still for a bag."""
    become_worker()
    dataset, waits, take, read = (
        load_dataset(folder / "slides.csv", features=folder),
        [],
        ReadAhead.take,
        FileBags.__getitem__,
    )

    def evict(path: Path) -> None:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def from_disk(bags: FileBags, index: int) -> np.ndarray:
        bag = read(bags, index)
        evict(bags.paths[index])
        return bag

    def timed_take(reader: ReadAhead, index: int) -> np.ndarray:
        with timed(CPU, waits):
            return take(reader, index)

    with (
        patch.object(FileBags, "__getitem__", from_disk),
        patch.multiple(ReadAhead, take=timed_take, expect=ReadAhead.expect if ahead else lambda *_: None),
    ):
        stepper = stepper_for(name, training_bags(dataset))
        waits.clear()
        spent = milliseconds(stepper, budget_ms=1)
    return spent / 1000, sum(waits) / spent


def wait_for_the_disk(folder: Path, models: list[str]) -> None:
    """Two workers at once, each with half of the files."""
    os.sync()
    halves = [folder / "first", folder / "second"]
    for side, half in enumerate(halves):
        half.mkdir()
        own = range(BAGS)[side * BAGS // 2 :][: BAGS // 2]
        (half / "slides.csv").write_text("slide_id,label\n" + "".join(f"s{i},{i % 2}\n" for i in own))
        for index in own:
            (half / f"s{index}.npy").hardlink_to(folder / f"s{index}.npy")
    rows: list[list[object]] = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for name, ahead in product(models, (False, True)):
            seconds, share = np.mean(list(pool.map(waiting, halves, [name] * 2, [ahead] * 2)), 0)
            rows.append([name, "ahead" if ahead else "when needed", f"{seconds:.1f}", f"{share:.0%}"])
    show("Files that are not in memory", ["model", "read", "epoch s", "waiting"], rows)


def train_on_files(folder: Path) -> None:
    flags = "--datasets slides.csv --features . --models abmil --folds 2 --epochs 1 --jobs 2 --device cpu"
    run = psutil.Popen(
        [sys.executable, Path(__file__).parents[1] / "bench.py", *flags.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    peak = 0
    while run.poll() is None:
        peak = max(peak, memory_of(run))
        if peak > CAP:
            run.kill()
            raise SystemExit(f"The run passed {CAP / 1e9:.0f} GB.")
        time.sleep(0.05)
    if run.returncode:
        raise SystemExit("The run failed.")
    auc = [record.scores["auc"] for record in load_results(folder / "results/local")]
    print(f"{BAGS} x {INSTANCES:,} x {WIDTH:,}: the run and its two workers peaked at {peak / 1e9:.2f} GB. AUC {auc}")


def step_every_model() -> None:
    become_worker()
    random = np.random.default_rng(0)
    bags = MemoryBags([random.random((size, WIDTH), dtype=np.float32) for size in (HUGE, 50, 50, 50)])
    dataset = Dataset("generated", bags, np.array([1, 0, 1, 0]), ("0", "1"), tuple("abcd"))
    rows: list[list[object]] = []
    for name in list_models():
        traits = find(name).traits
        try:
            refuse_large_bags(traits, dataset, None)
            size = HUGE
        except InputError:
            size = traits.max_instances
        reset_peak(CPU)
        train = training_bags(replace(dataset, bags=MemoryBags([bag[:size] for bag in bags])), whole=True)
        began = time.perf_counter()
        if traits.gradient_steps:
            stepper_for(name, train)()
        else:
            prepared(name, train)
        seconds = time.perf_counter() - began
        rows.append(
            [name, f"{size:,}" + ("" if size == HUGE else " (refuses more)"), f"{seconds:.1f}", f"{peak_mb(CPU):.0f}"]
        )
    show("Fitting and one step", ["model", "instances", "seconds", "peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder")
    parser.add_argument("--part", nargs="+", default=["files", "disk", "step"])
    parser.add_argument("--models", nargs="+", default=["abmil", "meanmil"], help="for disk")
    args = parser.parse_args()
    if parts := {"files", "disk"} & set(args.part):
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            write_files(folder := Path(name))
            if "disk" in parts:
                wait_for_the_disk(folder, args.models)
            if "files" in parts:
                train_on_files(folder)
    if "step" in args.part:
        step_every_model()


if __name__ == "__main__":
    main()
