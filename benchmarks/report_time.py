"""How long `report` takes, from a cold start, reading the stored results included.

python benchmarks/report_time.py            # made-up results of three sizes
python benchmarks/report_time.py RESULTS    # a folder of your own
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

REPORT = "import sys, mil_bench as m, mil_bench.report as r; r.write_report(m.load_results(sys.argv[1]), sys.argv[2])"


def measure(name: str, results: Path) -> None:
    with tempfile.TemporaryDirectory() as reports:
        before, start = os.times(), time.perf_counter()
        subprocess.run([sys.executable, "-c", REPORT, results.resolve(), reports], cwd=ROOT, check=True)
        after, wall = os.times(), time.perf_counter() - start
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{name:<52}{cpu:6.1f} s CPU {wall:6.1f} s wall", flush=True)


def main() -> None:
    from report import synthetic

    from mil_bench.report import published
    from mil_bench.store.folder import save

    if sys.argv[1:]:
        measure(sys.argv[1], Path(sys.argv[1]))
        return
    studies = {
        "1 model x 1 dataset": synthetic.cell(),
        "20 models x 24 datasets": synthetic.cells(list(synthetic.NAMES)[:20], published.datasets()),
        "23 models x 24 datasets, with ablation and grid": synthetic.full_study(),
    }
    for name, records in studies.items():
        with tempfile.TemporaryDirectory() as results:
            for record in records:
                save(Path(results), record)
            measure(name, Path(results))


if __name__ == "__main__":
    main()
