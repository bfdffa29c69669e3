"""What a model says of itself to the runner and the report. Its records carry this, so a report needs no model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from mil_bench.common.errors import InputError
from mil_bench.common.values import plain


@dataclass(frozen=True)
class Declarations:
    """Each is set on the model's class, or as a keyword of `register`."""

    revision: int = 1  # raise it whenever a built-in model's results would change; other models are known by their code
    groups: tuple[str, ...] = ()  # names that select it with others, such as "classical"
    variant_of: str = ""  # the model in whose ablation it stands
    focus: bool = False  # the tests of a report compare with it, unless --versus names another
    caveats: tuple[str, ...] = ()  # sentences for under its tables
    meaning: str = ""  # what its name stands for, said wherever a report shows it
    search_space: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # options or training settings -> values
    grid: tuple[str, ...] = ()  # the part of the search space that NAME-grid spans, if not all of it
    setup_follows_epochs: bool = False  # fewer epochs also shorten its `fit`, which a timing run must say
    checked_against: str = ""  # what its tests compare it with, for the table of models
    needs_classes: str = ""  # why it cannot run under survival or regression, which then leave it out
    without_classes: Mapping[str, Any] | None = None  # or the options with which it runs there, marked as reduced

    @classmethod
    def of(cls, model: type, keywords: Mapping[str, Any], origin: str) -> "Declarations":
        """A class may use one of these names for its own ends, as in `groups = 4`. That is then no declaration."""
        found = {}
        for name in NAMES:
            if name in keywords:
                found[name] = _read(name, keywords[name])
                if found[name] is None:
                    raise InputError(f"{name} must be {_FORMS[type(getattr(cls(), name))]} ({origin}).")
            elif name in _INHERITED:
                found[name] = _read(name, getattr(model, name, None))
            elif name == "revision" or "variant_of" not in keywords:  # a preset does not take its class's place
                found[name] = _read(name, vars(model).get(name))
        return cls(**{name: value for name, value in found.items() if value is not None})


NAMES = tuple(each.name for each in fields(Declarations))
_INHERITED = (
    "checked_against",
    "caveats",
    "search_space",
    "grid",
    "setup_follows_epochs",
    "needs_classes",
    "without_classes",
)
_FORMS = {
    int: "a whole number",
    bool: "True or False",
    str: "a text",
    type(None): 'a dict of options, such as {"instance_loss": False}',
    tuple: "a text or a list of texts",
    dict: 'a dict of lists, such as {"width": [64, 128]}',
}


def _read(name: str, value: Any) -> Any:
    """The value in the field's own form, or None if it has another."""
    kind, value = type(getattr(Declarations(), name)), plain(value)
    if kind is tuple:
        texts = [value] if isinstance(value, str) else value
        return tuple(texts) if isinstance(texts, list) and all(isinstance(text, str) for text in texts) else None
    if kind is type(None):
        return value if isinstance(value, dict) else None
    if kind is dict and isinstance(value, dict):
        return {str(key): tuple(each) if isinstance(each, list) else (each,) for key, each in value.items()}
    return value if type(value) is kind else None
