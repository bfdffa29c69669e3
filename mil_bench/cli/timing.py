"""Time each model's epochs on this device, with one worker, warmed up. Reports prefer these times.

Run it on an idle machine. It stores times and peak memory, and no scores.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add = parser.add_argument
    add("--datasets", **many, help="names, groups or files (default: digits)")
    add("--models", **many, help="names, with any options, or groups (default: all)")
    arguments.add_plugin(parser)
    add("--protocol", type=str.lower, choices=["fair", "paper"], default="fair", help="whose steps (default: fair)")
    add("--epochs", type=int, default=5, metavar="N", help="how many are timed (default: %(default)s)")
    add("--batch-size", type=int, metavar="N", help="as in the run whose report is to show the times")
    arguments.add_precision(parser)
    arguments.add_max_instances(parser)
    arguments.add_device(parser)
    add("--results", default="results/local", metavar="DIR", help="default: results/local")
    arguments.add_reading(parser)


def execute(args: argparse.Namespace) -> int:
    from mil_bench.report.terminal import timing_table
    from mil_bench.runner.cohorts import load_cohorts
    from mil_bench.runner.local import fault_in_a_worker
    from mil_bench.runner.timing import time_models
    from mil_bench.settings.protocols import PROTOCOLS
    from mil_bench.settings.run import RunSettings
    from mil_bench.training.devices import find_devices
    from mil_bench.training.specs import parse_specs

    if args.epochs < 1:
        raise InputError(f"--epochs must be at least 1, not {args.epochs}.")
    settings = RunSettings(
        args.protocol, batch_size=args.batch_size, max_instances=args.max_instances, precision=args.precision
    )
    device = find_devices(args.device, fault_in_a_worker, most=1)[0]
    arguments.load_plugins(args)
    models, reading = arguments.split_commas(args.models or ["all"]), arguments.reading(args)
    specs = parse_specs(models, PROTOCOLS[args.protocol], settings.recipe_overrides)
    given = {name: value for name, value in reading.items() if value}
    datasets, _ = load_cohorts(arguments.split_commas(args.datasets or ["digits"]), given, args.data_dir, settings)
    if args.protocol == "paper" and any(dataset.task != "classification" for dataset in datasets):
        raise InputError("The paper protocol is for classification.")
    records = time_models(
        datasets, specs, settings, device, args.epochs, Path(args.results), lambda text: print(text, file=sys.stderr)
    )
    print(timing_table(records))
    return arguments.report_failures(records, args.results)
