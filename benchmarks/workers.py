"""Two workers against one and against two independent runs, and the share of a run spent outside the models.

    python benchmarks/workers.py [any flags of bench.py]

Each time is the wall clock of a whole command, from start-up to its report.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import show

from mil_bench import load_results

BENCH = Path(__file__).parents[1] / "bench.py"
DEFAULT = ["--datasets", "news.aa", "--models", "abmil", "gamil", "acmil", "gdfmil", "--folds", "6"]


def measure(flags: list[str], jobs: int, copies: int = 1) -> tuple[float, float]:
    """The seconds that `copies` simultaneous runs take, and the share of the workers' time outside the models."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, BENCH, *flags, "--jobs", str(jobs)]
        began = time.perf_counter()
        runs = [
            subprocess.Popen(
                [*command, "--results", f"{folder}/results{copy}", "--reports", f"{folder}/reports{copy}"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for copy in range(copies)
        ]
        if sum(abs(run.wait()) for run in runs):
            raise SystemExit(f"bench.py {' '.join(flags)} failed. Run it alone to see why.")
        seconds = time.perf_counter() - began
        records = load_results(f"{folder}/results0")
    inside = sum(record.seconds[part] for record in records for part in ("setup", "train", "evaluate"))
    return seconds, 1 - inside / (seconds * jobs)


def main() -> None:
    flags = sys.argv[1:] or DEFAULT
    one, rows = 0.0, []
    for label, jobs, copies in (("one worker", 1, 1), ("two workers", 2, 1), ("two runs of one worker", 1, 2)):
        seconds, outside = measure(flags, jobs, copies)
        one = one or seconds
        rows.append(
            [label, f"{seconds:.0f}", f"{copies * one / seconds:.2f}x", f"{outside:.0%} ({outside * seconds:.1f} s)"]
        )
    show(" ".join(flags), ["", "seconds", "throughput", "outside the models"], rows)


if __name__ == "__main__":
    main()
