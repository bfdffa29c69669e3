"""Putting sentences together."""

from collections.abc import Iterable


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def listed(names: Iterable[str], limit: int = 30) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + when(len(names) > limit, f" and {len(names) - limit} more")


def with_and(names: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = list(names) or [""]
    return when(others, f"{', '.join(others)} and ") + last


def when(condition: object, text: str) -> str:
    """The text if the condition holds, and otherwise the empty text, which `said` and `joined` leave out."""
    return text if condition else ""


def said(*sentences: str) -> list[str]:
    return [sentence for sentence in sentences if sentence]


def joined(*sentences: str) -> str:
    return " ".join(said(*sentences))
