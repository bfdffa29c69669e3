"""Compare multi-instance models by cross-validation, store each fold, and write the tables.

With no arguments, every model runs on the built-in `digits` set, in three folds.
The same command again does only what is missing.
"""

import argparse
from pathlib import Path

from mil_bench.cli import arguments
from mil_bench.settings.declaring import checked
from mil_bench.settings.run import GROUPS, SETTINGS

QUICK_RUN_FOLDS = 3  # half the work of five, and every model still trains by its full recipe


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument(
        "--config", metavar="FILE.toml", help="any of these flags, and named datasets; the command line wins"
    )
    parser.add_settings(*GROUPS)


def execute(args: argparse.Namespace) -> int:
    from mil_bench.runner.process import early_worker

    with early_worker():
        return _compare(args)


def _compare(args: argparse.Namespace) -> int:
    from mil_bench.report import terminal_table
    from mil_bench.report.published import PROPOSED
    from mil_bench.runner.run import run
    from mil_bench.settings.config import beneath, read_config

    given = checked(arguments.typed(args), SETTINGS)
    if args.config:
        given = beneath(read_config(Path(args.config).expanduser()), given)
    if not given.keys() & {"datasets", "models", "folds", "splits"}:
        given["folds"] = QUICK_RUN_FOLDS
    records = run(**given)
    print(terminal_table(records, given.get("metrics"), given.get("versus")))
    status = arguments.report_failures(records, given.get("results", SETTINGS["results"].default))
    if not status and "datasets" not in given:
        print(f"\nNext, the paper's 13 Newsgroups sets (hours):  {arguments.program()} --datasets news --models all")
        print(f"Or one of them (minutes):  {arguments.program()} --datasets news.aa --models {PROPOSED} classical")
        print("Add --reuse reference to either, to take the folds that come with the package.")
    return status
