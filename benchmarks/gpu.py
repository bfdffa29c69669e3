"""Check and time a GPU in one run: `make gpu`. Without one, every part runs on a simulated device or in a small form.

times      Clean times of the paper's models on news.aa, stored by `bench.py time` in the folder timings/.
agreement  Each model's logits and gradients on the device, against the CPU's, on dense and on sparse bags.
folds      A whole fold of each model, which is then saved, loaded and applied.
residence  Resident, streamed and on-disk features give the same predictions.
copies     No features are copied after a resident cohort's first epoch. This is counted on the simulated device.
commands   A whole `fair` cell and a train/predict round trip by the command line.
slides     An epoch on bags of about 10,000 x 1,024, in each precision, and streamed.
workers    A cell with 1, 4 and 12 workers on the GPU, against one on each of the machine's cores.
plain      Epoch times beside a plain loop's and the paper's.
sizes      A step's cost against the size of a bag, stored by `bench.py time` in the folder bag-sizes/.

Each part has a process of its own, so a fault of the device ends only that part. The folder --out gets
output.txt, summary.txt and the packed records, each as soon as a part ends.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from mil_bench.store.folder import PACK, pack

# The most valuable first: the parts that run side by side, and the largest share of the deadline that they may take.
# A part that measures time runs alone.
STAGES = [
    (["times"], 0.35),
    (["agreement", "folds", "residence", "copies", "commands"], 0.3),
    (["slides"], 0.15),
    (["workers"], 0.35),
    (["plain"], 0.2),
    (["sizes"], 1.0),
]
PARTS = [part for parts, _ in STAGES for part in parts]
LEAST_SECONDS = 15  # with less left, a part would do little more than load torch


def command_of(part: str, args: argparse.Namespace) -> list[str]:
    places = ["--device", args.device, "--out", str(args.scratch / "records"), "--scratch", str(args.scratch)]
    models = ["--models", *args.models] if args.models else []
    return [sys.executable, __file__, "--here", "--part", part, *places, *models]


def start(part: str, args: argparse.Namespace) -> subprocess.Popen:
    """Its temporary files go to the scratch folder, which is removed even if the part is stopped."""
    variables = os.environ | {"TMPDIR": str(args.scratch), "PYTHONUNBUFFERED": "1"}
    with (args.scratch / f"{part}.txt").open("w") as file:
        return subprocess.Popen(command_of(part, args), stdout=file, stderr=subprocess.STDOUT, env=variables)


def stop(process: subprocess.Popen) -> None:
    if process.poll() is not None:
        return
    parent = psutil.Process(process.pid)
    for member in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def show_and_save(text: str, out: Path) -> None:
    with (out / "output.txt").open("a") as file:
        file.write(text)
    print(text, end="", flush=True)


def save_records(records: Path, out: Path) -> None:
    """Packed, so that there are few files to fetch. A part that was stopped keeps the models that it finished."""
    for folder in records.glob("*"):
        pack(folder)
    for path in records.rglob(f"*{PACK}"):
        target = out / path.relative_to(records)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def run_stage(parts: list[str], seconds: float, args: argparse.Namespace) -> dict[str, str]:
    """Each part's verdict. Its output is shown when it ends."""
    began, verdicts = time.monotonic(), {}
    running = {part: start(part, args) for part in parts}
    try:
        while running:
            time.sleep(0.1)
            spent = time.monotonic() - began
            for part, process in list(running.items()):
                status = process.poll()
                if status is None and spent < seconds:
                    continue
                stop(running.pop(part))
                if status is None:
                    verdicts[part] = f"STOPPED after {spent:.0f} s, its share of the deadline"
                else:
                    verdicts[part] = f"{'FAILED' if status else 'passed'} in {spent:.0f} s"
                output = (args.scratch / f"{part}.txt").read_text(errors="replace")
                show_and_save(f"\n== {part}: {verdicts[part]}\n{output}", args.out)
    finally:
        for process in running.values():
            stop(process)
    return verdicts


def run_stages(args: argparse.Namespace) -> bool:
    """Whether every part passed. The last stage that is asked for may take all the time that is left."""
    show_and_save(f"\n==== {time.ctime()}: {' '.join(args.part)}\n", args.out)
    end, verdicts = time.monotonic() + args.deadline, {}
    stages = [([part for part in parts if part in args.part], share) for parts, share in STAGES]
    stages = [(parts, share) for parts, share in stages if parts]
    for number, (parts, share) in enumerate(stages, 1):
        left = end - time.monotonic()
        if left < LEAST_SECONDS:
            verdicts |= dict.fromkeys(parts, "SKIPPED, as the deadline was near")
        else:
            verdicts |= run_stage(parts, left if number == len(stages) else min(left, share * args.deadline), args)
            save_records(args.scratch / "records", args.out)
        summary = "".join(f"{part}: {verdict}\n" for part, verdict in verdicts.items())
        (args.out / "summary.txt").write_text(summary)
    print(f"\n== All output is in {args.out}\n{summary}", end="")
    unfinished = [part for part, verdict in verdicts.items() if verdict.startswith(("STOPPED", "SKIPPED"))]
    if unfinished:
        print(f'For the rest: make gpu ARGS="--part {" ".join(unfinished)} --deadline {2 * args.deadline:.0f}"')
    return all(verdict.startswith("passed") for verdict in verdicts.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto", help="auto, cuda:N, mps or cpu")
    parser.add_argument("--models", nargs="+", metavar="NAME")
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT") or "results/gpu", help="$OUT or results/gpu")
    parser.add_argument("--deadline", type=float, default=470, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--here", action="store_true", help="run the parts in this process, with no deadline")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = args.scratch or Path(scratch)
        if args.here:
            from gpu_parts import run_part  # which loads torch

            passed = [run_part(part, args) for part in args.part]
            return int(not all(passed))
        try:
            args.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot write to {args.out}: {error.strerror}")
        return int(not run_stages(args))


if __name__ == "__main__":
    raise SystemExit(main())
