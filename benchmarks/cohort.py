"""A cohort of whole slides on disk: what it costs to open, to keep and to train on. Run it on an idle Linux machine.

    python benchmarks/cohort.py [--folder DIR] [--device cpu|cuda] [--part whole|rival|disk ...]

The slides are generated, and saved as CLAM saves them, in a temporary folder under DIR.

whole  On 8 GB: memory, a fold's set-up, --sample-instances, and reopening the finished run beside one on musk1.
rival  On a fifth of them: a five-fold ABMIL cell, against a DataLoader over the files and torchmil's ABMIL.
disk   A cohort larger than memory: each file leaves the page cache as soon as it has been read.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import h5py
import numpy as np
import psutil
import torch
from measuring import become_worker, milliseconds, show, stepper_for, training_bags
from torch import Tensor
from torch.utils.data import DataLoader

from mil_bench import Record, load_dataset, load_results
from mil_bench.batches.reading import Deferred, ReadAhead
from mil_bench.data.readers.feature_files import FileBags
from mil_bench.training.devices import CPU
from mil_bench.training.trainer import timed

SLIDES, INSTANCES, WIDTH = 200, 10_000, 1024
FEW, EPOCHS = 40, 3  # against the rival
BENCH = Path(__file__).parents[1] / "bench.py"


def write_slides(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for index in range(count):
        bag = random.random((INSTANCES, WIDTH), dtype=np.float32)
        bag[: INSTANCES // 20, :64] += index % 2
        with h5py.File(folder / f"s{index}.h5", "w") as file:
            file.create_dataset("features", data=bag, chunks=(1, WIDTH))
    os.sync()


def write_table(folder: Path, name: str, slides: range) -> Path:
    (folder / name).write_text("slide_id,label\n" + "".join(f"s{index},{index % 2}\n" for index in slides))
    return folder / name


def own_memory(process: psutil.Process) -> int:
    """Of it and its children, without the files that they map, which the system can take back."""
    with suppress(psutil.NoSuchProcess):
        infos = [member.memory_info() for member in [process, *process.children(recursive=True)]]
        return sum(info.rss - info.shared for info in infos)
    return 0


def bench(folder: Path, name: str, flags: str) -> tuple[float, float, list[Record]]:
    """The seconds, the peak of its own memory in GB, and the records of a run that is stored under `name`."""
    command = [
        sys.executable,
        BENCH,
        *flags.split(),
        "--results",
        folder / name,
        "--reports",
        folder / f"{name}-report",
    ]
    environment = {**os.environ, "MIL_BENCH_CACHE": str(folder / "cache")}
    began, peak = time.perf_counter(), 0
    run = psutil.Popen([*command, "--quiet"], stdout=subprocess.DEVNULL, env=environment)
    while run.poll() is None:
        peak = max(peak, own_memory(run))
        time.sleep(0.05)
    if run.returncode:
        raise SystemExit("The run failed.")
    return time.perf_counter() - began, peak / 1e9, load_results(folder / name)


def epoch_seconds(records: list[Record]) -> float:
    """The mean of all but each fold's first, which reads the files."""
    return fmean(ms or 0 for record in records for ms in record.history["ms"][1:]) / 1000


def whole(folder: Path, device: str) -> None:
    usual = f"--models abmil --folds 2 --epochs 2 --device {device}"
    slides = f"--datasets {write_table(folder, 'all.csv', range(SLIDES))} --features {folder} {usual}"
    _, memory, records = bench(folder, "whole", slides)
    epoch, setup = epoch_seconds(records), max(record.seconds["setup"] for record in records)
    sampled = epoch_seconds(bench(folder, "sampled", f"{slides} --sample-instances 512 --epochs 10")[2])
    runs = {"whole": slides, "musk1": f"--datasets musk1 {usual}"}
    times = np.median([[bench(folder, name, flags)[0] for name, flags in runs.items()] for _ in range(3)], 0)
    rows: list[list[object]] = [
        ["Reopening the finished run, against one on musk1", f"{times[0]:.1f} s", f"{times[0] / times[1]:.2f}x"],
        [f"A fold's set-up, against an epoch of {epoch:.1f} s", f"{setup:.2f} s", f"{setup / epoch:.1%}"],
        ["An epoch on samples of 512", f"{sampled:.2f} s", f"{epoch / sampled:.1f}x faster"],
        ["The processes' own memory", f"{memory:.2f} GB", ""],
    ]
    show(f"{SLIDES} slides of {INSTANCES:,} x {WIDTH:,}", ["work", "measured", "ratio"], rows)


class SlideFiles(torch.utils.data.Dataset):
    def __init__(self, folder: Path, slides: list[int]) -> None:
        self.folder, self.slides = folder, slides

    def __len__(self) -> int:
        return len(self.slides)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        with h5py.File(self.folder / f"s{self.slides[index]}.h5") as file:
            return torch.from_numpy(file["features"][:]), self.slides[index] % 2


def usual_loop(folder: Path, device: str) -> float:
    """The seconds for five folds, one after another on all cores, with the test slides scored after each epoch."""
    from rivals import rival

    began = time.perf_counter()
    for fold in range(5):
        sides = ([index for index in range(FEW) if (index % 5 == fold) == tested] for tested in (False, True))
        workers = {"num_workers": min(4, os.cpu_count() or 1), "pin_memory": device != "cpu"}
        train, test = (DataLoader(SlideFiles(folder, side), shuffle=True, **workers) for side in sides)
        model = rival("abmil", WIDTH).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        for _ in range(EPOCHS):
            model.train()
            for bag, label in train:
                sum(model.compute_loss(label.to(device), bag.to(device), None)[1].values()).backward()
                optimizer.step()
                optimizer.zero_grad()
            with torch.no_grad():
                for bag, _ in test:
                    model.eval()(bag.to(device)).item()
    return time.perf_counter() - began


def against_the_rival(folder: Path, device: str) -> None:
    table = write_table(folder, "few.csv", range(FEW))
    flags = f"--datasets {table} --features {folder} --models abmil --epochs {EPOCHS} --device {device}"
    ours, theirs = bench(folder, "few", flags)[0], usual_loop(folder, device)
    title = f"Five folds of {EPOCHS} epochs on {FEW} slides. Ours is from start-up to the report."
    show(title, ["ours s", "usual loop s", "ratio"], [[f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}x"]])


def waiting(table: Path, name: str, ahead: bool) -> tuple[float, float]:
    """An epoch's seconds, and the share of them in which training stood still for a bag."""
    become_worker()
    dataset, waits = load_dataset(table, features=table.parent), []
    take, stored = ReadAhead.take, FileBags.stored

    def from_disk(bags: FileBags, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        bag = stored(bags, index, rows)
        with bags.paths[index].open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return bag

    def timed_take(reader: ReadAhead, bag: Deferred) -> Tensor:
        with timed(CPU, waits):
            return take(reader, bag)

    with (
        patch.object(FileBags, "stored", from_disk),
        patch.multiple(ReadAhead, take=timed_take, expect=ReadAhead.expect if ahead else lambda *_: None),
    ):
        stepper = stepper_for(name, training_bags(dataset))
        stepper()
        waits.clear()
        spent = milliseconds(stepper, budget_ms=1)
    return spent / 1000, sum(waits) / spent


def wait_for_the_disk(folder: Path) -> None:
    """Two workers at once, each with slides of its own."""
    os.environ["MIL_BENCH_CACHE"] = str(folder / "cache")
    tables = [write_table(folder, f"half{side}.csv", range(side * FEW, (side + 1) * FEW)) for side in (0, 1)]
    rows: list[list[object]] = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for name, ahead in product(["abmil", "meanmil"], (False, True)):
            seconds, share = np.mean(list(pool.map(waiting, tables, [name] * 2, [ahead] * 2)), 0)
            rows.append([name, "ahead" if ahead else "when needed", f"{seconds:.1f}", f"{share:.0%}"])
    show("Files that are not in memory", ["model", "read", "epoch s", "waiting"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--part", nargs="+", default=["whole", "rival", "disk"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        write_slides(folder := Path(name), SLIDES if "whole" in args.part else 2 * FEW)
        if "whole" in args.part:
            whole(folder, args.device)
        if "rival" in args.part:
            against_the_rival(folder, args.device)
        if "disk" in args.part:
            wait_for_the_disk(folder)


if __name__ == "__main__":
    main()
