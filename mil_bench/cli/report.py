"""Write tables, statistics, figures and a page from stored results."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError
from mil_bench.settings.kinds import split_commas
from mil_bench.settings.protocols import PROTOCOLS

if TYPE_CHECKING:
    from mil_bench.store.record import Record


def add_selection(parser: arguments.Parser, usual_protocol: str) -> None:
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
    parser.add_settings("metrics", "versus", "plugin")
    add("--protocol", choices=PROTOCOLS, help=f"default: {usual_protocol}")


def add_arguments(parser: arguments.Parser) -> None:
    add_selection(parser, "a report for each")
    add = parser.add_argument
    parser.add_settings("reports")
    add("--timings", metavar="DIR", help="take time costs from these results (default: those of `time` in --results)")


def _warn_if_edited(name: str, records: list["Record"]) -> None:
    """For a model of --plugin whose last run had other code than the file has now."""
    from mil_bench.registry import find

    own = [record for record in records if record.model.name == name]
    last = max(own, key=lambda record: (record.asked, record.finished), default=None)
    if last and last.model.revision != find(name).stored_revision:
        print(
            f"The stored scores of {name} come from another version of its code. Run it again for this one's.",
            file=sys.stderr,
        )


def stored(args: argparse.Namespace) -> list["Record"]:
    from mil_bench.store.folder import load_results, load_timings

    own = arguments.load_plugins(arguments.settings_of(args))
    folders = args.results or ["results/local"]
    records = [record for record in load_results(folders) if args.protocol in (None, record.protocol)]
    if not records and not args.protocol and load_timings(folders):
        raise InputError(
            f"{', '.join(folders)} holds only timings, which a report shows beside scores. Run the same models into "
            "it, or add a folder that has their scores, as in --results DIR reference."
        )
    if not records:
        under = f" under the protocol {args.protocol}" if args.protocol else ""
        flag = f" --protocol {args.protocol}" if args.protocol else ""
        raise InputError(
            f"There are no results{under} in {', '.join(folders)}. "
            f"Make some with: python bench.py --datasets digits --models all{flag}"
        )
    for name in own:
        _warn_if_edited(name, records)
    return records


def selected(args: argparse.Namespace, records: list["Record"]) -> list["Record"]:
    from mil_bench.report.selection import select

    try:
        records = select(records, *(split_commas(names or []) for names in (args.datasets, args.models)))
    except InputError as error:
        if not args.protocol:
            raise
        raise InputError(f"{error} Only results under --protocol {args.protocol} were read.") from error
    if not records:
        raise InputError("None of these models has results on these datasets.")
    return records


def execute(args: argparse.Namespace) -> int:
    from mil_bench.report import terminal_table, write_report
    from mil_bench.store.folder import load_results, load_timings

    records, folders = selected(args, stored(args)), args.results or ["results/local"]
    timings = (
        [*load_results(args.timings), *load_timings(args.timings)] if args.timings else load_timings(folders) or None
    )
    if timings == []:
        raise InputError(f"There are no results in {args.timings} to take timings from.")
    settings = arguments.settings_of(args)
    metrics, versus = settings.metrics, settings.versus
    pages = write_report(records, Path(str(settings.reports)), metrics=metrics, versus=versus, timings=timings)
    print(terminal_table(records, metrics, versus), end="\n\n")
    for page in pages:
        print(f"Report: {page}")
    return 0
