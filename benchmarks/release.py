"""The paper's 20 models against an earlier commit's, side by side with one worker each. It needs git and two cores.

    python benchmarks/release.py [--commit b399782] [--datasets news.trm]

Both take the same steps on the same folds. Their rates may differ, and with them what RGMIL's search chooses. The first
to finish starts again until the other has, so that neither has the machine to itself.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import show

from mil_bench import load_results
from mil_bench.catalogue.datasets import catalogue
from mil_bench.data.catalogue import data_folder

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commit", default="b399782")
    parser.add_argument("--datasets", nargs="+", default=["news.trm"])
    parser.add_argument("--keep", type=Path, help="a new folder for today's results")
    args, ended = parser.parse_args(), []

    data = data_folder(None, catalogue()[args.datasets[0]]).absolute()

    def measure(tree: Path, results: Path) -> float:
        command = [sys.executable, "bench.py", "--datasets", *args.datasets, "--models", "paper", "--jobs", "1"]
        command += ["--data-dir", data, "--reports", f"{folder}/reports-{results.name}", "--results"]
        quietly, began = {"cwd": tree, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}, time.perf_counter()
        status = subprocess.call([*command, results], **quietly)
        ended.append(seconds := time.perf_counter() - began)
        if status:
            raise SystemExit(f"The run in {tree} failed.")
        with subprocess.Popen([*command, f"{folder}/again-{results.name}"], **quietly) as filler:
            while len(ended) < 2:
                time.sleep(0.2)
            filler.terminate()
        return seconds

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        archive = subprocess.check_output(["git", "archive", args.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        stores = Path(folder, "then"), args.keep.absolute() if args.keep else Path(folder, "now")
        then, now = pool.map(measure, (Path(folder), ROOT), stores)
        before, after = Counter[str](), Counter[str]()
        for spent, store in zip((before, after), stores, strict=True):
            for record in load_results(store):
                spent[record.model.name] += record.seconds["total"]
    lines = [*((name, before[name], seconds) for name, seconds in after.most_common()), ("the whole run", then, now)]
    rows: list[list[object]] = [[name, f"{old:.0f}", f"{new:.0f}", f"{old / new:.2f}x"] for name, old, new in lines]
    show(" ".join(args.datasets), ["seconds", args.commit, "today", "ratio"], rows)


if __name__ == "__main__":
    main()
