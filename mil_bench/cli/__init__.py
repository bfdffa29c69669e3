"""The command line. Each command is a module with `add_arguments` and `execute`, which imports what it needs late."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from mil_bench import __version__
from mil_bench.cli import check, compare, download, listing, pack, predict, report, table, timing, train
from mil_bench.cli.arguments import Parser, program
from mil_bench.common.errors import InputError, unknown

COMMANDS = {
    "report": report,
    "table": table,
    "time": timing,
    "list": listing,
    "check": check,
    "train": train,
    "predict": predict,
    "download": download,
    "pack": pack,
}
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def _dispatch(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        if name not in COMMANDS:
            raise unknown("command", name, COMMANDS, "To compare models, use --datasets and --models.")
        command, parser = COMMANDS[name], Parser(f"{program()} {name}", COMMANDS[name].__doc__)
    else:
        others = "\n".join(f"  {name:10}{(module.__doc__ or '').splitlines()[0]}" for name, module in COMMANDS.items())
        command, parser = compare, Parser(program(), compare.__doc__, f"other commands (each has --help):\n{others}")
        parser.add_argument("--version", action="version", version=f"MIL Bench {__version__}")
    command.add_arguments(parser)
    return int(command.execute(parser.parse_strictly(arguments)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 when done, 1 when some of the work failed, 2 for bad input, 130 when interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="Warning: %(message)s")
    if arguments is None:  # as the program itself: a batch system's stop signal acts like Ctrl-C
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Collecting garbage through all that torch loads takes a second or more, while it loads and at the exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("\nInterrupted. Finished folds are stored, and the same command goes on from there.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error
        print(f"Error: {cause}. What was stored is intact; run the same command once that is mended.", file=sys.stderr)
        return FAILED
