"""Fit every model and take one step on a bag of 20,000 x 1,024: its seconds and its peak memory.

python benchmarks/slides.py
"""

import time
from dataclasses import replace

import numpy as np
from measuring import become_worker, prepared, show, stepper_for, training_bags

from mil_bench import Dataset, InputError, list_models
from mil_bench.data.dataset import MemoryBags
from mil_bench.registry import find
from mil_bench.training.devices import CPU
from mil_bench.training.memory import peak_mb, reset_peak
from mil_bench.training.specs import refuse_large_bags

HUGE, WIDTH = 20_000, 1024


def main() -> None:
    become_worker()
    random = np.random.default_rng(0)
    bags = MemoryBags([random.random((size, WIDTH), dtype=np.float32) for size in (HUGE, 50, 50, 50)])
    dataset = Dataset("generated", bags, np.array([1, 0, 1, 0]), ("0", "1"), tuple("abcd"))
    rows: list[list[object]] = []
    for name in list_models():
        traits = find(name).traits
        try:
            refuse_large_bags(traits, dataset, None)
            size = HUGE
        except InputError:
            size = traits.max_instances
        reset_peak(CPU)
        train = training_bags(replace(dataset, bags=MemoryBags([bag[:size] for bag in bags])), whole=True)
        began = time.perf_counter()
        if traits.gradient_steps:
            stepper_for(name, train)()
        else:
            prepared(name, train)
        seconds = time.perf_counter() - began
        rows.append(
            [name, f"{size:,}" + ("" if size == HUGE else " (refuses more)"), f"{seconds:.1f}", f"{peak_mb(CPU):.0f}"]
        )
    show("Fitting and one step", ["model", "instances", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    main()
