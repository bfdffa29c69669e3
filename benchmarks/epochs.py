"""Each model's epoch against a plain loop, with its memory and how much of the device's arithmetic it uses.

    python benchmarks/epochs.py [--device cuda] [--datasets NAME ...] [--models NAME ...] [--profile] [--bf16]

The plain loop trains the same model on one dense bag a step with torch's default AdamW. It keeps the model's cheap
forms and remembered graphs, so the ratio is that of the harness alone. BagGraph stays full-batch and MIL-GNN takes
two bags, as neither can do less.
"""

import argparse
import math
from dataclasses import replace

import numpy as np
import torch
from measuring import become_worker, milliseconds, show, stepper_for, training_bags
from torch.utils.flop_counter import FlopCounterMode

from mil_bench import BagSet, list_models, load_dataset
from mil_bench.layers.products import linear
from mil_bench.training.devices import find_device, hardware
from mil_bench.training.memory import peak_mb, reset_peak
from mil_bench.training.trainer import Stepper, evaluate


def multiply_rate(device: torch.device) -> float:
    """Operations a millisecond in a large float32 product."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(size, size, device=device)
    return max(2 * size**3 / milliseconds(lambda: linear(matrix, matrix), device, 300) for _ in range(4))


def product_operations(stepper: Stepper) -> int:
    """Of an epoch's dense matrix products, without the zero rows that oneDNN is given."""
    in_place = {torch.ops.aten.baddbmm_: lambda _, left, right, **others: 2 * math.prod(left) * right[-1]}
    counter = FlopCounterMode(display=False, custom_mapping=in_place)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), counter:
        stepper()
    return sum(
        count for operator, count in counter.get_flop_counts().get("Global", {}).items() if "mm" in str(operator)
    )


def plain_epoch(tuned: Stepper, dense: BagSet) -> float:
    plain = Stepper(tuned.model, dense, replace(tuned.recipe, batch_size=1), np.random.default_rng(0))
    plain.optimizer = torch.optim.AdamW(tuned.model.parameter_groups(), lr=1e-4)
    plain.step(plain.plan()[0])
    if any(bag.memo for bag in tuned.train.bags):
        evaluate(tuned.model, replace(dense))  # so that its graphs are built before the clock starts
    return milliseconds(plain, dense.device, 500)


def costliest_operators(stepper: Stepper) -> str:
    with torch.profiler.profile():  # the first profile pays for the profiler's memory
        stepper()
    with torch.profiler.profile() as profile:
        stepper()
    times = {event.key.rpartition("::")[2]: event.self_cpu_time_total for event in profile.key_averages()}
    top = sorted(times, key=times.__getitem__, reverse=True)[:5]
    return ", ".join(f"{name} {times[name] / sum(times.values()):.0%}" for name in top)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", nargs="+", default=["news.aa", "web7", "musk2"])
    parser.add_argument("--models", nargs="+", default=list_models("paper"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--profile", action="store_true", help="add each model's costliest operators")
    parser.add_argument("--bf16", action="store_true", help="add the speed-up of --precision bf16")
    args = parser.parse_args()
    become_worker()
    device = find_device(args.device)
    rate = multiply_rate(device)
    print(f"{hardware(device)}, torch {torch.__version__}: {rate / 1e6:.0f} GFLOP/s in a large product")
    for dataset in map(load_dataset, args.datasets):
        rows: list[list[object]] = []
        totals = np.zeros(3)
        for name in args.models:
            reset_peak(device)
            stepper = stepper_for(name, training_bags(dataset, device))
            floor = product_operations(stepper) / rate
            stepper()
            tuned, memory = milliseconds(stepper, device), peak_mb(device)
            if args.bf16:
                stepper.recipe = replace(stepper.recipe, precision="bf16")
                stepper()
            short = milliseconds(stepper, device) if args.bf16 else None
            stepper.recipe = replace(stepper.recipe, precision="float32")
            plain = plain_epoch(stepper, training_bags(dataset, device, dense=True))
            totals += (tuned, plain, floor)
            rows.append([name, f"{tuned:.0f}", f"{plain / tuned:.1f}x", f"{floor / tuned:.0%}", f"{memory:.0f}"])
            rows[-1] += [f"{tuned / short:.2f}x"] if short else []
            rows[-1] += [costliest_operators(stepper)] if args.profile else []
            del stepper
        tuned, plain, floor = totals
        rows.append(["together", f"{tuned:.0f}", f"{plain / tuned:.1f}x", f"{floor / tuned:.0%}", ""])
        headers = ["model", "epoch ms", "against plain", "of product rate", "peak MB"]
        show(dataset.name, headers + ["bf16"] * args.bf16 + ["profile"] * args.profile, rows)
        print(f"With nothing but its products, at the full rate, the ratio would be {plain / floor:.1f}x.")


if __name__ == "__main__":
    main()
