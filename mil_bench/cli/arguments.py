"""The parser, which makes its flags from the declared settings."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from mil_bench.common.errors import InputError, unknown
from mil_bench.settings.declaring import Setting, Settings, declared
from mil_bench.settings.run import SETTINGS, RunSettings

_TYPED = "setting:"  # which keeps settings apart from a command's own flags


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
            if given not in flags and given in (setting.flag for setting in SETTINGS.values()):
                raise InputError(f"{given} does not apply to this command. Leave it out, or see {self.prog} --help.")
            if given not in flags:
                raise unknown("option", given, flags)
        return self.parse_args(arguments)

    def add_settings(self, *wanted: str | type[Settings], without: str = "") -> None:
        """A flag for each of these settings, which are given by name or as a whole class."""
        for each in wanted:
            if isinstance(each, str):
                _add_flag(self, SETTINGS[each])
                continue
            title = (each.__doc__ or "").partition(".")[0]
            group = self.add_argument_group(title[:1].lower() + title[1:])
            for setting in declared(each).values():
                if setting.name != without:
                    _add_flag(group, setting)


def _add_flag(parser: Any, setting: Setting) -> None:
    """A flag that is not typed is absent from the result, and its value is checked later, as any other is."""
    how: dict[str, Any] = {"action": setting.kind.action, "default": argparse.SUPPRESS, "dest": _TYPED + setting.name}
    if setting.kind.action != "store_true":
        how |= {"metavar": setting.kind.metavar, "type": setting.kind.from_text}
    if setting.kind.action == "extend":
        how["nargs"] = "+"
    parser.add_argument(setting.flag, help=setting.described, **how)


def typed(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the command line has."""
    return {name.removeprefix(_TYPED): value for name, value in vars(args).items() if name.startswith(_TYPED)}


def settings_of(args: argparse.Namespace) -> RunSettings:
    return RunSettings.of(**typed(args))


def load_plugins(settings: RunSettings) -> list[str]:
    """Returns the names of their models."""
    if not settings.plugin:
        return []
    from mil_bench.registry import load_plugin

    return [name for file in settings.plugin for name in load_plugin(file)]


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
