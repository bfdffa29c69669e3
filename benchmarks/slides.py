"""Whole-slide scale: train on 8 GB of generated feature files in under 4 GB, and step every model on one huge bag.

    python benchmarks/slides.py [--folder DIR] [--part files|step]

The files go in a temporary folder under DIR. The run's processes are killed if together they pass the cap.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from measuring import become_worker, prepared, show, stepper_for, training_bags

from mil_bench import Dataset, InputError, list_models, load_results
from mil_bench.data.dataset import MemoryBags
from mil_bench.registry import find
from mil_bench.training.devices import CPU
from mil_bench.training.memory import peak_mb, reset_peak
from mil_bench.training.specs import refuse_large_bags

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


def train_on_files(parent: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as name:
        write_files(folder := Path(name))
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
        model = find(name).model_class
        try:
            refuse_large_bags(model, dataset, None)
            size = HUGE
        except InputError:
            size = model.max_instances
        reset_peak(CPU)
        train = training_bags(replace(dataset, bags=MemoryBags([bag[:size] for bag in bags])), whole=True)
        began = time.perf_counter()
        if model.gradient_steps:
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
    parser.add_argument("--part", choices=["files", "step"])
    args = parser.parse_args()
    if args.part != "step":
        train_on_files(args.folder)
    if args.part != "files":
        step_every_model()


if __name__ == "__main__":
    main()
