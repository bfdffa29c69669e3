"""What a run costs beside its folds, against importing torch. Each is the median of five, taken in turns.

python benchmarks/startup.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measuring import show

BENCH = [sys.executable, Path(__file__).parents[1] / "bench.py"]
TINY = [*BENCH, "--datasets", "musk1", "--models", "meanmil", "--folds", "2", "--epochs", "2"]
REPORT = [*BENCH, "report", "--results", "reference", "--datasets", "paper"]


def seconds(command: list, folder: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "one tiny cell, start to report": TINY,
        "the same, with everything stored": TINY,
        "the reports on the paper's datasets": REPORT,
        "the same, with nothing changed": REPORT,
    }
    rounds = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append([seconds(command, folder) for command in commands.values()])
    rows: list[list[object]] = [
        [name, f"{median(each[i] for each in rounds):.1f}", f"{median(each[i] / each[0] for each in rounds):.1f}x"]
        for i, name in enumerate(commands)
    ]
    show("Start-up", ["", "seconds", "against import torch"], rows)


if __name__ == "__main__":
    main()
