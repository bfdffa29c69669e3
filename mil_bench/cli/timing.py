"""Time each model's epochs on this device, with one worker, warmed up. Reports prefer these times.

Run it on an idle machine. It stores times and peak memory, and no scores.
"""

import argparse

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError
from mil_bench.settings.reading import Reading
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import Choice, Places


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument("--epochs", type=int, default=5, metavar="N", help="how many are timed (default: %(default)s)")
    parser.add_settings(
        "protocol", "max_instances", "device", "results", Choice, Places, Training, Reading, without="epochs"
    )


def execute(args: argparse.Namespace) -> int:
    from mil_bench.report.terminal import timing_table
    from mil_bench.runner.cohorts import load_cohorts
    from mil_bench.runner.local import fault_in_a_worker
    from mil_bench.runner.run import check_tasks
    from mil_bench.runner.timing import time_models
    from mil_bench.training.devices import find_devices
    from mil_bench.training.specs import parse_specs

    if args.epochs < 1:
        raise InputError(f"--epochs must be at least 1, not {args.epochs}.")
    settings = arguments.settings_of(args)
    arguments.load_plugins(settings)
    device = find_devices(settings.device, fault_in_a_worker, most=1)[0]
    specs = parse_specs(settings.models, settings.rules, settings.given_of(Training))
    datasets, _ = load_cohorts(settings)
    check_tasks(datasets, specs, settings)
    records = time_models(datasets, specs, settings, device, args.epochs)
    print(timing_table(records))
    return arguments.report_failures(records, settings.results)
