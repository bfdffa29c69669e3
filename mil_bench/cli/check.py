"""Check that models keep the contract and can learn, and say what is wrong."""

import argparse

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError
from mil_bench.settings.kinds import split_commas
from mil_bench.settings.reading import TASK_NAMES


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="models or groups (default: those of --plugin)")
    parser.add_argument(
        "--task", type=str.lower, choices=TASK_NAMES, default=TASK_NAMES[0], help="default: %(default)s"
    )
    parser.add_argument("--assumptions", action="store_true", help="instead, test whether it keeps the MIL assumption")
    parser.add_settings("plugin")


def execute(args: argparse.Namespace) -> int:
    from mil_bench.checks.assumptions import check_assumptions
    from mil_bench.checks.contract import check_spec
    from mil_bench.settings.protocols import FAIR
    from mil_bench.training.specs import parse_specs

    own = arguments.load_plugins(arguments.settings_of(args))
    if not args.names and not own:
        raise InputError("Name a model to check, or give --plugin FILE.py.")
    if args.assumptions and args.task != "classification":
        raise InputError("The tests of --assumptions are for classification.")
    passed = True
    for spec in parse_specs(split_commas(args.names) or own, FAIR, {}):
        if args.assumptions:
            print(f"{spec.info.spec}: three tests of the MIL assumption", flush=True)
            with arguments.model_faults():
                for finding in check_assumptions(spec):
                    print(finding, flush=True)
            continue
        result = check_spec(spec, args.task)
        print(result, flush=True)
        passed &= result.passed
    return 0 if passed else 1
