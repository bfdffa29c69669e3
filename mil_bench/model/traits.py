"""What a model declares about itself. Its records carry much of this, so a report needs no model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from mil_bench.common.errors import InputError, unknown
from mil_bench.common.values import plain, whole_number

_NEVER_ITS_OWN = ("recipe", "paper_recipe", "paper_options")  # passing one over would train the model otherwise

# Each of these reads one form of value. For any other it raises a ValueError that names the form.


def _flag(value: Any) -> bool:
    if not isinstance(plain(value), int) or value not in (0, 1):
        raise ValueError("True or False")
    return bool(value)


def _whole(value: Any) -> int:
    try:
        return whole_number("", value)
    except InputError:
        raise ValueError("a whole number") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a text")
    return value


def _texts(value: Any) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else plain(value)
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ValueError("a text or a list of texts")
    return tuple(texts)


def _values(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError('a dict, such as {"width": 64}')
    return dict(value)


def _lists(value: Any) -> dict[str, tuple[Any, ...]]:
    if not isinstance(value, Mapping):
        raise ValueError('a dict of lists, such as {"width": [64, 128]}')
    return {str(key): tuple(each) if isinstance(each, list) else (each,) for key, each in plain(value).items()}


def _trait(read: Callable[[Any], Any], default: Any, *, subclasses: bool = True, variants: bool = True) -> Any:
    """The keywords say whether the value on a class also holds for its subclasses, and its `variant_of` presets."""
    return field(
        default_factory=lambda: default, metadata={"read": read, "subclasses": subclasses, "variants": variants}
    )


@dataclass(frozen=True)
class Traits:
    """Each is set on the model's class, or as a keyword of `register`. docs/add-a-model.md says what each means."""

    # In tables
    display_name: str = _trait(_text, "", subclasses=False)
    meaning: str = _trait(_text, "", subclasses=False, variants=False)
    citation: str = _trait(_text, "")
    caveats: tuple[str, ...] = _trait(_texts, ())
    graph: bool = _trait(_flag, False)
    focus: bool = _trait(_flag, False, subclasses=False, variants=False)
    checked_against: str = _trait(_text, "")

    # Among other models
    revision: int = _trait(_whole, 1, subclasses=False)
    groups: tuple[str, ...] = _trait(_texts, (), subclasses=False, variants=False)
    variant_of: str = _trait(_text, "", subclasses=False)
    search_space: Mapping[str, tuple[Any, ...]] = _trait(_lists, {})
    grid: tuple[str, ...] = _trait(_texts, ())

    # What it takes
    order_dependent: bool = _trait(_flag, False)
    transductive: bool = _trait(_flag, False)
    uses_coordinates: bool = _trait(_flag, False)
    max_instances: int | None = _trait(_whole, None)
    needs_classes: str = _trait(_text, "")
    without_classes: Mapping[str, Any] | None = _trait(_values, None)

    # How it is trained
    gradient_steps: bool = _trait(_flag, True)
    setup_follows_epochs: bool = _trait(_flag, False)
    recipe: Mapping[str, Any] = _trait(_values, {})
    paper_recipe: Mapping[str, Any] = _trait(_values, {})
    paper_options: Mapping[str, Any] = _trait(_values, {})

    @classmethod
    def of(cls, model_class: type, keywords: Mapping[str, Any], origin: str = "") -> "Traits":
        """The traits that a class sets, under those that `register` was given at `origin`. None means the default.

        A class may use one of the names for its own ends, as in `groups = 4`. A value of another form is no trait.
        """
        known = {each.name: each.metadata for each in fields(cls)}
        if mistyped := sorted(keywords.keys() - known.keys()):
            raise unknown("trait", mistyped[0], known, f"({origin})")
        found = {}
        for name, trait in known.items():
            if name in keywords:
                value = keywords[name]
            elif "variant_of" in keywords and not trait["variants"]:
                continue
            elif trait["subclasses"]:
                value = getattr(model_class, name, None)
            else:
                value = vars(model_class).get(name)
            try:
                if value is not None:
                    found[name] = trait["read"](value)
            except ValueError as form:
                if name in keywords or name in _NEVER_ITS_OWN:
                    raise InputError(f"{name} must be {form} ({origin}).") from None
        return cls(**found)


def traits_of(model: object) -> Traits:
    """Those that the registry built a model with. One that was built directly has those of its class."""
    return vars(model).get("_traits") or Traits.of(type(model), {})


def give_traits(model: object, traits: Traits) -> None:
    """They are kept apart from the model's attributes, whose names are its own to use: `self.grid` may be a layer."""
    # A constructor may set these three by its options, as only the trainer reads them.
    names = ("gradient_steps", "transductive", "max_instances")
    own: dict[str, Any] = {name: value for name in names if isinstance(value := vars(model).get(name), int)}
    vars(model)["_traits"] = replace(traits, **own)
