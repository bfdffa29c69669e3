"""The error for anything that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The command line prints the message with no traceback and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a mistyped name, with the nearest known one."""
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0.3)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{guess} {hint}".rstrip())
