"""Time each model's epochs on this device, with one worker, warmed up. Reports prefer these times.

Run it on an idle machine. It stores times and peak memory, and no scores. It then measures the time, memory and
FLOPs of a training step on generated bags of each of --bag-sizes.
"""

import argparse

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError
from mil_bench.settings.reading import Reading
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import Choice, Places

LARGEST_BAG, LONGEST_STEP = 10_000_000, 86_400


def _bag_sizes(text: str) -> list[int]:
    if text.strip().lower() == "none":
        return []
    sizes = [part.strip() for part in text.split("/")]
    if not all(size.isdecimal() and len(size) < 20 and 2 <= int(size) <= LARGEST_BAG for size in sizes):
        raise InputError(
            f"--bag-sizes takes whole numbers from 2 to {LARGEST_BAG}, as in 100/1000, or none; not {text!r}."
        )
    return list(map(int, sizes))


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument("--epochs", type=int, default=5, metavar="N", help="how many are timed (default: %(default)s)")
    parser.add_argument(
        "--bag-sizes",
        default="100/1000/10000/100000",
        metavar="N/N",
        help="instances in the generated bags, or none (default: %(default)s)",
    )
    parser.add_argument(
        "--step-limit",
        type=float,
        default=10,
        metavar="SECONDS",
        help="leave out a size at which a model's step is expected to take longer (default: %(default)s)",
    )
    parser.add_settings(
        "protocol", "max_instances", "device", "results", Choice, Places, Training, Reading, without="epochs"
    )


def execute(args: argparse.Namespace) -> int:
    from mil_bench.report.terminal import bag_size_table, timing_table
    from mil_bench.runner.bag_sizes import time_bag_sizes
    from mil_bench.runner.cohorts import load_cohorts
    from mil_bench.runner.local import fault_in_a_worker
    from mil_bench.runner.run import check_tasks
    from mil_bench.runner.timing import time_models
    from mil_bench.training.devices import find_devices
    from mil_bench.training.specs import parse_specs

    if args.epochs < 1:
        raise InputError(f"--epochs must be at least 1, not {args.epochs}.")
    if not 0 < args.step_limit <= LONGEST_STEP:
        raise InputError(f"--step-limit must be above 0 and at most {LONGEST_STEP} seconds, not {args.step_limit:g}.")
    sizes = _bag_sizes(args.bag_sizes)
    settings = arguments.settings_of(args)
    arguments.load_plugins(settings)
    device = find_devices(settings.device, fault_in_a_worker, most=1)[0]
    specs = parse_specs(settings.models, settings.rules, settings.given_of(Training))
    datasets, _ = load_cohorts(settings)
    check_tasks(datasets, specs, settings)
    records = time_models(datasets, specs, settings, device, args.epochs)
    print(timing_table(records), flush=True)
    if sizes:
        print(f"\n{bag_size_table(time_bag_sizes(specs, sizes, settings, device, args.step_limit))}")
    return arguments.report_failures(records, settings.results)
