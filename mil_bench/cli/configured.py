"""A config file beneath the flags of a run."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mil_bench.cli.arguments import split_commas
from mil_bench.common.errors import InputError, unknown
from mil_bench.settings.config import read_config
from mil_bench.settings.reading import READING_FLAGS


def apply_config(args: argparse.Namespace) -> None:
    """The config's settings go through the parser as flags, less those that the command line has."""
    parser, typed = vars(args).pop("parser"), vars(args).pop("typed")
    if (file := vars(args).pop("config")) is None:
        return
    config = read_config(Path(file).expanduser())
    typed |= (
        {"folds", "repeats", "splits"} if "splits" in typed else {"splits"} if typed & {"folds", "repeats"} else set()
    )
    typed |= {"event_column", "censored_column"} if typed & {"event_column", "censored_column"} else set()
    named = config.pop("datasets") if isinstance(config.get("datasets"), dict) else {}
    actions = {action.dest: action for action in parser._actions if action.dest in vars(args)}

    def parsed(table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
        found = {}
        for name, value in table.items():
            if name not in known:
                raise unknown("setting", name, known, f"(in {file})")
            flag, values = (
                actions[name].option_strings[0],
                list(map(str, value if isinstance(value, list) else [value])),
            )
            if isinstance(value, bool) != (actions[name].nargs == 0):
                raise InputError(
                    f"{file}: {name} takes {'true or false' if actions[name].nargs == 0 else 'a value'}, not {value!r}."
                )
            texts = values if actions[name].nargs == "+" else [",".join(values)]
            words = [flag] * value if isinstance(value, bool) else [f"{flag}={text}" for text in texts]
            if name not in typed:
                found[name] = getattr(parser.parse_args(words), name)
        return found

    vars(args).update(parsed(config, actions))
    own = [*(option.name for option in READING_FLAGS), "splits", "test", "test_features", "test_slide_table"]
    for name, table in named.items():
        path = {"path": str(table.pop("path"))} if "path" in table else {}
        named[name] = {**path, **parsed(table, own)}
    if named:
        args.datasets = {name: named.get(name, {}) for name in split_commas(args.datasets or []) or named}
