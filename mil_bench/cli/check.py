"""Check that models keep the contract and can learn, and say what is wrong."""

import argparse

from mil_bench.cli import arguments
from mil_bench.data.options import TASK_NAMES
from mil_bench.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="models or groups (default: those of --plugin)")
    parser.add_argument(
        "--task", type=str.lower, choices=TASK_NAMES, default=TASK_NAMES[0], help="default: %(default)s"
    )
    arguments.add_plugin(parser)


def execute(args: argparse.Namespace) -> int:
    from mil_bench.checking import check_spec
    from mil_bench.training.protocols import FAIR
    from mil_bench.training.specs import parse_specs

    own = arguments.load_plugins(args)
    if not args.names and not own:
        raise InputError("Name a model to check, or give --plugin FILE.py.")
    passed = True
    for spec in parse_specs(arguments.split_commas(args.names) or own, FAIR, {}):
        result = check_spec(spec, args.task)
        print(result, flush=True)
        passed &= result.passed
    return 0 if passed else 1
