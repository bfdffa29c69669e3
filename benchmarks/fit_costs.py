"""Fit the table behind the time left, mil_bench/runner/costs.json, to stored timings. It needs their datasets.

    python benchmarks/fit_costs.py RESULTS

For each model, the time of an epoch and the time outside epochs are each a sum of `costs.amounts` with rates of at
least 0. A little ridge shares a time among amounts that the timings cannot tell apart.
"""

import json
import sys
from functools import cache

import numpy as np
from scipy.optimize import nnls

from mil_bench import load_dataset
from mil_bench.report.collect import grouped
from mil_bench.report.exports import epoch_ms
from mil_bench.runner.costs import TABLE, amounts
from mil_bench.store.folder import load_timings
from mil_bench.store.record import Record

RIDGE = 0.05
dataset = cache(load_dataset)


def sizes(record: Record) -> np.ndarray:
    data = dataset(record.dataset.name)
    return amounts(data, np.flatnonzero(~np.isin(data.ids, record.test)), record.settings["batch_size"])


def epoch_seconds(record: Record) -> float:
    """With the evaluation that follows it."""
    ms = epoch_ms([record])
    return ms / 1000 + record.seconds["evaluate"] / len(record.history["ms"]) if ms else 0.0


def rates(table: np.ndarray, seconds: np.ndarray) -> list[float]:
    """By least squares of relative errors."""
    if not seconds.all():
        return [0.0] * table.shape[1]
    shares = table / seconds[:, None]
    scale = shares.max(0).clip(1e-300)
    rows = np.vstack([shares / scale, RIDGE * np.eye(len(scale))])
    return [float(f"{rate:.3g}") for rate in nnls(rows, np.repeat([1.0, 0.0], [len(table), len(scale)]))[0] / scale]


def main() -> None:
    fair = [record for record in load_timings(sys.argv[1]) if record.settings["timed"] == "fair"]
    lines, errors = [], []
    for model, records in grouped(fair, lambda record: record.model.name).items():
        table = np.array(list(map(sizes, records)))
        measured = np.array([(max(record.seconds["setup"], 1e-3), epoch_seconds(record)) for record in records])
        lines.append(f' "{model}": {json.dumps(fitted := [rates(table, seconds) for seconds in measured.T])}')
        whole = [1, records[0].settings["epochs"]]
        errors += list(np.abs(np.log(table @ np.array(fitted).T @ whole / (measured @ whole))))
    TABLE.write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")
    print(f"A fold's fitted time is within a factor of {np.exp(np.quantile(errors, 0.9)):.2f} for 90% of the timings.")


if __name__ == "__main__":
    main()
