"""How true a run's estimates of its time are.

python benchmarks/time_left.py [any flags of bench.py]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ESTIMATE = re.compile(r"about (?:(\d+) h )?(?:(\d+) min|(\d+) s)")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).parents[1] / "bench.py", "--results", folder, "--reports", folder]
        began, estimates = time.perf_counter(), []
        with subprocess.Popen(
            [*command, *sys.argv[1:]], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            for line in run.stderr or ():
                if found := ESTIMATE.search(line):
                    hours, minutes, seconds = (int(part or 0) for part in found.groups())
                    estimates.append((time.perf_counter(), 3600 * hours + 60 * minutes + seconds))
    (start, first), (end, _) = estimates[0], estimates[-1]
    ratios = [left / (end - now) for now, left in estimates if 0.1 <= (now - start) / (end - start) <= 0.9]
    print(f"The command took {time.perf_counter() - began:.0f} s, and its folds {end - start:.0f} s.")
    print(f"The first estimate was {first} s.")
    print(f"From 10% to 90% of the way, estimates were {min(ratios):.2f} to {max(ratios):.2f} times the truth.")


if __name__ == "__main__":
    main()
