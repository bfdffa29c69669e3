"""The parser, and the flags that several commands share."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from mil_bench.common.errors import InputError, unknown
from mil_bench.settings.reading import READING_FLAGS


def program() -> str:
    """How the user starts this program, for messages."""
    return "python bench.py" if Path(sys.argv[0]).name == "bench.py" else "mil-bench"


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, since a flag added later could make one ambiguous and break a user's script."""

    def __init__(self, prog: str, description: str | None, epilog: str | None = None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, None, description, epilog, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse_strictly(self, arguments: list[str]) -> argparse.Namespace:
        flags = [flag for action in self._actions for flag in action.option_strings]
        for given in (argument.partition("=")[0] for argument in arguments if argument.startswith("--")):
            if given not in flags:
                raise unknown("option", given, flags)
        args = self.parse_args(arguments)
        args.typed = {word.partition("=")[0][2:].replace("-", "_") for word in arguments if word.startswith("--")}
        args.parser = self
        return args


def split_commas(items: list[str]) -> list[str]:
    """`a,b` as `a b`, except in a model's options and in a file's name."""
    parts = [[item] if ":" in item or Path(item[:255]).exists() else item.split(",") for item in items]
    return [part for group in parts for part in group if part]


def add_plugin(parser: Any) -> None:
    parser.add_argument(
        "--plugin", nargs="+", action="extend", default=[], metavar="FILE.py", help="your own models and metrics"
    )


def add_report_choices(parser: Any) -> None:
    parser.add_argument(
        "--metrics",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="which to show, the main one first; see `list metrics`",
    )
    parser.add_argument("--versus", metavar="MODEL", help="the model that tests compare with")


def load_plugins(args: argparse.Namespace) -> list[str]:
    if not args.plugin:
        return []
    from mil_bench.registry import load_plugin

    return [name for file in args.plugin for name in load_plugin(file)]


def add_data_dir(parser: Any) -> None:
    parser.add_argument(
        "--data-dir",
        metavar="DIR",
        help="the catalogue's files; may list folders as PATH does (default: $MIL_BENCH_DATA or datasets)",
    )


def add_device(parser: Any) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto (CUDA when present), cpu, cuda, cuda:N, or mps (untested)"
    )


def add_precision(parser: Any) -> None:
    parser.add_argument(
        "--precision", type=str.lower, metavar="bf16", help="train with large products in bfloat16 (default: float32)"
    )


def add_max_instances(parser: Any) -> None:
    parser.add_argument("--max-instances", type=int, metavar="N", help="use a seeded subsample of each larger bag")


def add_training(parser: Any) -> None:
    parser.add_argument("--epochs", type=int, metavar="N", help="default: the protocol's, or the model's own")
    parser.add_argument("--batch-size", type=int, metavar="N", help="bags a step; default as for --epochs")
    parser.add_argument("--lr", type=float, metavar="X", help="the learning rate; default as for --epochs")
    parser.add_argument(
        "--class-weights", type=str.lower, metavar="balanced", help="weight each class's loss by its rarity"
    )
    parser.add_argument("--survival-loss", type=str.lower, metavar="NAME", help="hazards (default) or cox")
    parser.add_argument("--seed", type=int, default=3407, metavar="N", help="default: 3407")
    add_precision(parser)
    add_max_instances(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading data")
    add_data_dir(group)
    for option in READING_FLAGS:
        how = {"action": "store_true"} if option.default is False else option.metadata.get("parser", {})
        group.add_argument(f"--{option.name.replace('_', '-')}", help=option.metadata["help"], **how)


def reading(args: argparse.Namespace) -> dict[str, Any]:
    return {option.name: getattr(args, option.name) for option in READING_FLAGS}


def report_failures(records: list[Any], results: str) -> int:
    """Returns the exit status."""
    failures = Counter((record.model.spec, record.error) for record in records if record.error)
    for (model, reason), count in failures.items():
        print(f"{model} failed in {count} of its folds: {reason}", file=sys.stderr)
    if failures:
        print(f"Tracebacks are in {results}/run.log. The same command tries those folds again.", file=sys.stderr)
    return int(bool(failures))


@contextmanager
def model_faults() -> Iterator[None]:
    """Turn an exception inside a model into one line that says where it arose."""
    from mil_bench.common.sources import explain

    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(f"The model failed. {explain(error)}") from None
