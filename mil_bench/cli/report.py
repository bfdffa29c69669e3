"""Write tables, statistics, figures and a page from stored results."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError

if TYPE_CHECKING:
    from mil_bench.store.record import Record


def add_selection(parser: argparse.ArgumentParser, usual_protocol: str) -> None:
    add = parser.add_argument
    add(
        "--results",
        nargs="+",
        action="extend",
        metavar="DIR",
        help="folders of stored results, or `reference` (default: results/local)",
    )
    add("--datasets", nargs="+", metavar="NAME", help="names or groups (default: all that are stored)")
    add("--models", nargs="+", metavar="NAME", help="names, with any options, or groups (default: all that are stored)")
    arguments.add_report_choices(parser)
    arguments.add_plugin(parser)
    add("--protocol", choices=["fair", "tuned", "paper"], help=f"default: {usual_protocol}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "a report for each")
    add = parser.add_argument
    add("--reports", default="reports/local", metavar="DIR", help="where the report goes (default: %(default)s)")
    add("--timings", metavar="DIR", help="take time costs from these results (default: those of `time` in --results)")


def selected(args: argparse.Namespace) -> list["Record"]:
    from mil_bench.report.selection import select
    from mil_bench.store.folder import load_results

    arguments.load_plugins(args)
    folders = args.results or ["results/local"]
    records = [record for record in load_results(folders) if args.protocol in (None, record.protocol)]
    if not records:
        under, flag = (
            (f" under the protocol {args.protocol}", f" --protocol {args.protocol}") if args.protocol else ("", "")
        )
        raise InputError(
            f"There are no results{under} in {', '.join(folders)}. "
            f"Make some with: python bench.py --datasets digits --models all{flag}"
        )
    records = select(records, *(arguments.split_commas(names or []) for names in (args.datasets, args.models)))
    if not records:
        raise InputError("None of these models has results on these datasets.")
    return records


def execute(args: argparse.Namespace) -> int:
    from mil_bench.report import terminal_table, write_report
    from mil_bench.store.folder import load_results, load_timings

    records, folders = selected(args), args.results or ["results/local"]
    timings = (
        [*load_results(args.timings), *load_timings(args.timings)] if args.timings else load_timings(folders) or None
    )
    if timings == []:
        raise InputError(f"There are no results in {args.timings} to take timings from.")
    pages = write_report(records, Path(args.reports), metrics=args.metrics, versus=args.versus, timings=timings)
    print(terminal_table(records, args.metrics, args.versus), end="\n\n")
    for page in pages:
        print(f"Report: {page}")
    return 0
