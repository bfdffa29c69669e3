"""How time and memory grow with ten times the bags, and with ten times the instances in each.

    python benchmarks/growth.py [--bags 16] [--instances 60]

The bags are generated, dense and 64 wide. Time is an epoch, or the whole fit of a classical model. Memory is the
process's peak above what it held before the bags were placed.
"""

import argparse
from functools import partial

import numpy as np
from measuring import become_worker, milliseconds, prepared, show, stepper_for, training_bags

from mil_bench import Dataset, list_models
from mil_bench.data.dataset import MemoryBags
from mil_bench.registry import find
from mil_bench.training.devices import CPU
from mil_bench.training.memory import peak_mb, reset_peak


def generated(bags: int, instances: int) -> Dataset:
    features = MemoryBags(list(np.random.default_rng(0).normal(size=(bags, instances, 64))))
    return Dataset("generated", features, np.arange(bags) % 2, ("0", "1"), tuple(map(str, range(bags))))


def cost(name: str, dataset: Dataset) -> tuple[float, float]:
    before = reset_peak(CPU)
    train = training_bags(dataset, whole=True)
    if not find(name).traits.gradient_steps:
        return milliseconds(partial(prepared, name, train), budget_ms=1), peak_mb(CPU) - before
    stepper = stepper_for(name, train)
    stepper()
    return milliseconds(stepper, budget_ms=200), peak_mb(CPU) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bags", type=int, default=16)
    parser.add_argument("--instances", type=int, default=60)
    parser.add_argument("--models", nargs="+", default=list_models("all"))
    args = parser.parse_args()
    become_worker()
    datasets = [generated(args.bags * a, args.instances * b) for a, b in ((1, 1), (10, 1), (1, 10))]
    rows: list[list[object]] = []
    for name in args.models:
        (time, memory), *larger = (cost(name, dataset) for dataset in datasets)
        rows.append([name, f"{time:.0f}", *(f"{t / time:.1f}x" for t, _ in larger), f"{memory:.0f}"])
        rows[-1] += [f"{megabytes:.0f}" for _, megabytes in larger]
    headers = ["model", "ms", "10x bags", "10x instances", "MB", "MB, 10x bags", "MB, 10x instances"]
    show(f"From {args.bags} bags of {args.instances} instances", headers, rows)


if __name__ == "__main__":
    main()
