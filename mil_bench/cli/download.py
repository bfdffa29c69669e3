"""Fetch catalogue datasets ahead of time, and check those already there."""

import argparse

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError
from mil_bench.settings.kinds import split_commas


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="datasets or groups (default: all, which leaves out the TCGA slides)"
    )
    parser.add_argument(
        "--datasets", nargs="+", action="extend", default=[], metavar="NAME", help="the same, as a flag"
    )
    parser.add_settings("data_dir")


def execute(args: argparse.Namespace) -> int:
    from mil_bench.data.catalogue import fetch, files_of
    from mil_bench.data.digits import BUILT_IN
    from mil_bench.data.loading import expand_datasets

    data_dir = arguments.settings_of(args).data_dir
    for name in expand_datasets(split_commas(args.names + args.datasets or ["all"])):
        if not isinstance(name, str):
            raise InputError(f"{name} is a file of your own. Only the catalogue's datasets can be downloaded.")
        if name in BUILT_IN:
            print(f"{name}: built in")
        for listing in [] if name in BUILT_IN else files_of(name):
            print(f"{listing.name}: {fetch(listing, data_dir)}", flush=True)
    return 0
