"""How time and memory grow with ten times the bags. `bench.py time` measures growth with the size of a bag.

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
    few, many = generated(args.bags, args.instances), generated(10 * args.bags, args.instances)
    rows: list[list[object]] = []
    for name in args.models:
        time, memory = cost(name, few)
        more_time, more_memory = cost(name, many)
        rows.append([name, f"{time:.0f}", f"{more_time / time:.1f}x", f"{memory:.0f}", f"{more_memory:.0f}"])
    headers = ["model", "ms", "10x bags", "MB", "MB, 10x bags"]
    show(f"From {args.bags} bags of {args.instances} instances", headers, rows)


if __name__ == "__main__":
    main()
