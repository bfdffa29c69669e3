"""From `gdfmil:clusters=50,lr=3e-4` to a model with its options and recipe, checked before any training."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch

from mil_bench import registry
from mil_bench.data.dataset import Dataset
from mil_bench.errors import InputError, unknown
from mil_bench.model import MILModel
from mil_bench.sources import explain
from mil_bench.store.record import ModelInfo
from mil_bench.text import plain_name
from mil_bench.training.protocols import Protocol, Recipe

RECIPE_OPTIONS = ("epochs", "batch_size", "lr", "weight_decay")  # any model takes these after its colon
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Spec:
    entry: registry.Entry
    options: dict[str, Any]  # for the constructor, where they differ from its defaults
    recipe: Recipe
    info: ModelInfo


def refuse_large_bags(model: type[MILModel], dataset: Dataset, most: int | None) -> None:
    limit, largest = model.max_instances, int(dataset.bags.sizes.argmax())
    size = int(dataset.bags.sizes[largest])
    if limit and min(size, most or size) > limit:
        raise InputError(
            f"{model.display_name} is quadratic in bag size and takes at most {limit:,} instances a bag, but bag "
            f"{dataset.ids[largest]!r} of {dataset.name} has {size:,}. Add --max-instances {limit} to use a seeded "
            "subsample, or leave this model out."
        )


def _value(name: str, text: str, default: Any) -> Any:
    """An option's text as the type of its default."""
    try:
        if isinstance(default, bool):
            return _WORDS[text.lower()]
        if isinstance(default, int | float):
            number = type(default)(text)
            if not math.isfinite(number):
                raise ValueError
            return number
    except (KeyError, ValueError):
        kind = {bool: "true or false", int: "a whole number"}.get(type(default), "a number")
        raise InputError(f"The option {name} takes {kind}, not {text!r}.") from None
    try:
        return text if isinstance(default, str) else json.loads(text)
    except ValueError:
        return text


def _storable(value: Any) -> Any:
    return value if value is None or isinstance(value, bool | int | str) or _is_finite(value) else type(value).__name__


def _is_finite(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def parse_spec(
    text: str | registry.Entry,
    protocol: Protocol,
    overrides: Mapping[str, Any],
    values: Mapping[str, Any] | None = None,
) -> Spec:
    """`overrides` are the run's recipe flags, which an option after the colon beats. `values` are more options."""
    name, _, listed = text.partition(":") if isinstance(text, str) else ("", "", "")
    entry = registry.find(name) if isinstance(text, str) else text
    model = entry.model_class
    recipe_defaults = {key: asdict(protocol.recipe_for(model, overrides))[key] for key in RECIPE_OPTIONS}
    defaults = {**recipe_defaults, **entry.defaults, **protocol.options_for(model)}
    given = dict(values or {})
    for key in given.keys() - defaults.keys():
        raise unknown(f"{entry.name} option", key, defaults)
    for item in filter(None, listed.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key if key in defaults else key.lower().replace("-", "_")
        if key not in defaults:
            raise unknown(f"{entry.name} option", key, defaults, f"It takes {', '.join(defaults)}.")
        if not equals:
            raise InputError(f"Give {key} a value, as in {entry.name}:{key}={defaults[key]}.")
        given[key] = _value(key, value, defaults[key])
    given = {key: value for key, value in given.items() if value != defaults[key]}
    chosen = {**protocol.options_for(model), **given}
    options = {key: value for key, value in chosen.items() if key in entry.defaults and value != entry.defaults[key]}
    recipe = protocol.recipe_for(model, {**overrides, **{k: v for k, v in given.items() if k not in entry.defaults}})
    if given.keys() & entry.defaults.keys():
        try:
            with torch.random.fork_rng([]):
                entry.create(16, 2, **options)
        except Exception as error:
            raise InputError(f"{entry.name} cannot be built with these options. {explain(error)}") from None
    info = ModelInfo(
        entry.name,
        model.display_name,
        given,
        entry.revision,
        model.graph,
        model.transductive,
        model.variant,
        {key: _storable(defaults[key]) for key in entry.defaults if key not in given},
    )
    return Spec(entry, options, recipe, info)


def parse_specs(texts: Iterable[str], protocol: Protocol, overrides: Mapping[str, Any]) -> list[Spec]:
    """Specs once each, with groups opened. Options after a group's name go to all its members."""
    groups = {plain_name(name): members for name, members in registry.groups().items()}
    specs: dict[str, Spec] = {}
    for text in texts:
        name, _, options = text.partition(":")
        for member in groups.get(plain_name(name), [name]):
            joined = member + ("," if ":" in member else ":") + options if options else member
            spec = parse_spec(joined, protocol, overrides)
            specs.setdefault(spec.info.spec, spec)
    return list(specs.values())
