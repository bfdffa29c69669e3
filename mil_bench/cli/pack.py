"""Compress a folder's finished folds into one file a dataset. Runs and reports read it as before."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", default="results/local", metavar="DIR", help="default: results/local")


def execute(args: argparse.Namespace) -> int:
    from mil_bench.store.folder import pack, results_folder

    folder = results_folder(args.results)
    print(f"Packed {pack(folder):,} folds in {folder}.")
    return 0
