"""Compare multi-instance models by cross-validation, store each fold, and write the tables.

With no arguments, every model runs on the built-in `digits` set, in three folds.
The same command again does only what is missing.
"""

import argparse
from typing import Any

from mil_bench.cli import arguments

QUICK_RUN_FOLDS = 3  # half the work of five, and every model still trains by its full recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add = parser.add_argument
    add("--datasets", **many, metavar="NAME", help="names, groups such as news, or files (default: digits)")
    add("--models", **many, metavar="NAME", help="names, groups, or NAME:lr=3e-4/1e-3,epochs=50 (default: all)")
    arguments.add_plugin(parser)
    add("--config", metavar="FILE.toml", help="any of these flags, and named datasets; the command line wins")

    group = parser.add_argument_group("evaluation")
    group.add_argument(
        "--protocol",
        default="fair",
        help="fair (default); tuned, which nests a search; paper, which picks epochs on the test fold",
    )
    group.add_argument("--trials", type=int, metavar="N", help="settings that each model tries under tuned; default: 4")
    group.add_argument("--folds", type=int, metavar="N", help="default: 5")
    group.add_argument("--repeats", type=int, metavar="N", help="default: 1")
    group.add_argument("--splits", metavar="FILE", help="your own folds: a table, or a folder such as CLAM's")
    group.add_argument("--allow-shared-groups", action="store_true", help="take a split with a patient on both sides")
    group.add_argument("--test", metavar="TABLE", help="an external cohort, on which every fold's model is scored too")
    group.add_argument("--test-features", metavar="DIR", help="its feature files (default: --features)")
    group.add_argument("--test-slide-table", metavar="FILE", help="its slides (default: --slide-table)")
    group.add_argument(
        "--select", metavar="RULE", help="the epoch reported: last (default), or val, by validation loss"
    )
    group.add_argument("--patience", type=int, metavar="N", help="stop after N epochs with no lower validation loss")
    arguments.add_training(group)

    group = parser.add_argument_group("where it runs and what it writes")
    arguments.add_device(group)
    group.add_argument("--jobs", type=int, metavar="N", help="workers (default: one a core, or four a GPU)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on a Dask cluster")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="fail a fold that takes longer (default: none)")
    group.add_argument(
        "--reuse", **many, metavar="DIR", help="take matching folds from these results, or from `reference`"
    )
    group.add_argument("--rerun", **many, metavar="MODEL", help="train it again, and then replace its stored folds")
    group.add_argument("--keep-models", action="store_true", help="save each fold's model under the results")
    arguments.add_report_choices(group)
    group.add_argument("--results", default="results/local", metavar="DIR", help="default: results/local")
    group.add_argument("--reports", default="reports/local", metavar="DIR", help="default: reports/local")
    arguments.add_reading(parser)


def execute(args: argparse.Namespace) -> int:
    from mil_bench.runner.process import early_worker

    with early_worker():
        return _compare(args)


def _compare(args: argparse.Namespace) -> int:
    from mil_bench.cli.configured import apply_config
    from mil_bench.report import terminal_table
    from mil_bench.report.published import PROPOSED
    from mil_bench.runner.run import run

    apply_config(args)
    named = isinstance(args.datasets, dict)
    lists = {
        "datasets": args.datasets if named else arguments.split_commas(args.datasets or ["digits"]),
        "models": arguments.split_commas(args.models or ["all"]),
        "rerun": arguments.split_commas(args.rerun or []),
    }
    if not (args.datasets or args.models or args.folds or args.splits):
        args.folds = QUICK_RUN_FOLDS
    records = run(**{**vars(args), **lists, "protocol": args.protocol.lower()})
    print(terminal_table(records, args.metrics, args.versus))
    status = arguments.report_failures(records, args.results)
    if not status and not args.datasets:
        print(f"\nNext, the paper's 13 Newsgroups sets (hours):  {arguments.program()} --datasets news --models all")
        print(f"Or one of them (minutes):  {arguments.program()} --datasets news.aa --models {PROPOSED} classical")
    return status
