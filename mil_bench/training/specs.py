"""From `model:width=64,lr=3e-4` to a model with its options and recipe, checked before any training."""

import ast
import json
import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from mil_bench import registry
from mil_bench.common.errors import InputError, unknown
from mil_bench.common.text import plain_name, spec_text, split_outside_brackets
from mil_bench.common.values import number, plain, whole_number
from mil_bench.data.dataset import Dataset
from mil_bench.model.plain import PlainModel
from mil_bench.model.traits import Traits
from mil_bench.registry.grids import refusal
from mil_bench.settings.declaring import declared
from mil_bench.settings.protocols import Protocol
from mil_bench.settings.recipe import Recipe
from mil_bench.store.record import ModelInfo
from mil_bench.tasks import TASKS

RECIPE_OPTIONS = [name for name, setting in declared(Recipe).items() if setting.per_model]  # any model takes these
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MOST_SETTINGS = 1000

log = logging.getLogger(__name__)


class RefusedOptions(InputError):
    """The model's constructor does not take these values together."""


@dataclass(frozen=True)
class Request:
    """What the user asked of a model. It is kept whole, as one task's default is an override under another."""

    protocol: Protocol
    flags: Mapping[str, Any]  # the run's recipe flags
    values: Mapping[str, Any]  # those after the model's colon, which beat the flags
    task: str = "classification"


@dataclass(frozen=True)
class Spec:
    entry: registry.Entry
    options: dict[str, Any]  # for the constructor, where they differ from its defaults
    recipe: Recipe
    info: ModelInfo
    request: Request
    named: bool = True  # by the user, and not only as a member of a group

    @property
    def usual_recipe(self) -> Recipe:
        """That of the model under its task, had the user set nothing."""
        return _recipe(self.entry, self.request, {})

    def under(self, task: str) -> "Spec":
        """With that task's recipe, and labelled by how it departs from that task's defaults."""
        if task == self.request.task:
            return self
        return replace(_spec(self.entry, replace(self.request, task=task)), named=self.named)


def takes_bags(traits: Traits, dataset: Dataset, most: int | None) -> bool:
    """Whether a model takes every bag of a dataset and of its external cohort, when subsampled to `most` instances."""
    size = max(int(each.bags.sizes.max()) for each in filter(None, (dataset, dataset.external)))
    return not traits.max_instances or min(size, most or size) <= traits.max_instances


def left_out_for_size(specs: Iterable[Spec], dataset: Dataset, most: int | None) -> list[Spec]:
    """The members of groups that could run on a dataset but for its large bags. A named model is refused instead."""
    members = (spec for spec in specs if not spec.named and for_task(spec, dataset))
    return [spec for spec in members if not takes_bags(spec.entry.traits, dataset, most)]


def refuse_large_bags(traits: Traits, dataset: Dataset, most: int | None) -> None:
    limit, largest = traits.max_instances, int(dataset.bags.sizes.argmax())
    size = int(dataset.bags.sizes[largest])
    if limit and min(size, most or size) > limit:
        raise InputError(
            f"{traits.display_name} is quadratic in bag size and takes at most {limit:,} instances a bag, but bag "
            f"{dataset.ids[largest]!r} of {dataset.name} has {size:,}. Add --max-instances {limit} to use a seeded "
            "subsample, or leave this model out."
        )


def for_task(spec: Spec, dataset: Dataset) -> Spec | None:
    """The model with the options that the dataset's task needs, or None if it cannot run under it."""
    traits, model = spec.entry.traits, spec.entry.model_class
    if dataset.task == "classification":
        return spec
    if traits.needs_classes:
        return None
    if traits.without_classes is None and not (issubclass(model, PlainModel) and model.label_parameters()):
        return spec
    options = {**spec.options, **(traits.without_classes or {})}
    return replace(spec, options=options, info=replace(spec.info, reduced=True))


def distinct_under(task: str, specs: Iterable[Spec]) -> list[Spec]:
    """The specs with a task's recipe, once each: `abmil:epochs=10` is `abmil` where that is the default."""
    return list({spec.info.spec: spec for spec in (each.under(task) for each in specs)}.values())


def _value(name: str, text: str, default: Any) -> Any:
    """An option's text as the type of its default."""
    try:
        if isinstance(default, bool):
            return _WORDS[text.lower()]
        if isinstance(default, int | float):
            value = type(default)(text)
            if not math.isfinite(value):
                raise ValueError
            return value
    except (KeyError, ValueError):
        kind = {bool: "true or false", int: "a whole number"}.get(type(default), "a number")
        raise InputError(f"The option {name} takes {kind}, not {text!r}.") from None
    for read in () if isinstance(default, str) else (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return plain(json.loads(json.dumps(read(text), default=str)))
    return text


def _values(entry: registry.Entry, texts: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The options that these texts give. For a default of None, the value under `paper` may show the type."""
    examples = {**entry.traits.paper_options, **{key: value for key, value in defaults.items() if value is not None}}
    return {key: _value(key, text, examples.get(key)) for key, text in texts.items()}


def _storable(value: Any) -> Any:
    if isinstance(value := plain(value), list):
        return list(map(_storable, value))
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or value is None or isinstance(value, bool | int | str) else type(value).__name__


def _defaults(entry: registry.Entry, protocol: Protocol, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """All that may follow the model's colon."""
    recipe = asdict(protocol.recipe_for(entry.traits, overrides))
    return {**{key: recipe[key] for key in RECIPE_OPTIONS}, **entry.defaults, **protocol.options_for(entry.traits)}


def _texts(entry: registry.Entry, listed: str, defaults: Mapping[str, Any]) -> dict[str, str]:
    """Each option after the colon, with its text."""
    found = {}
    for item in filter(None, split_outside_brackets(listed, ",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key if key in defaults else key.lower().replace("-", "_")
        if key not in defaults:
            raise unknown(f"{entry.name} option", key, defaults, f"It takes {', '.join(defaults)}.")
        if not equals:
            raise InputError(f"Give {key} a value, as in {entry.name}:{key}={defaults[key]}.")
        found[key] = value
    return found


def _alternatives(entry: registry.Entry, key: str, text: str, default: Any) -> list[str]:
    """The values that `/` lists. In text, which may be a path, it lists only values that the model is known to take."""
    parts = [part.strip() for part in split_outside_brackets(text, "/")]
    if not any(isinstance(_value(key, part, default), str) for part in parts):
        return parts
    declared = entry.traits.search_space.get(key, ())
    return parts if not entry.code or default in parts or all(part in declared for part in parts) else [text]


def _info(entry: registry.Entry, given: dict[str, Any], defaults: Mapping[str, Any]) -> ModelInfo:
    traits = entry.traits
    return ModelInfo(
        entry.name,
        traits.display_name,
        given,
        entry.stored_revision,
        traits.graph,
        traits.transductive,
        bool(traits.variant_of),
        {key: _storable(defaults[key]) for key in entry.defaults if key not in given},
        groups=registry.groups_of(entry),
        variant_of=traits.variant_of and registry.find(traits.variant_of).name,
        focus=traits.focus,
        caveats=list(traits.caveats),
        search_space={key: _storable(values) for key, values in traits.search_space.items()},
        setup_follows_epochs=traits.setup_follows_epochs,
        training={key: defaults[key] for key in RECIPE_OPTIONS if key not in given and key not in entry.defaults},
        citation=traits.citation,
        meaning=traits.meaning,
    )


def _recipe(entry: registry.Entry, request: Request, of_user: Mapping[str, Any]) -> Recipe:
    protocol, traits = request.protocol, entry.traits
    return TASKS[request.task].recipe(protocol.recipe_for(traits, of_user), protocol.recipe_of_model(traits), of_user)


def _spec(entry: registry.Entry, request: Request) -> Spec:
    """A value that changes nothing is left out of the label. Under a task, one default may follow from other values."""
    training = {key: value for key, value in request.values.items() if key not in entry.defaults}
    recipe = _recipe(entry, request, {**request.flags, **training})
    of_protocol = request.protocol.options_for(entry.traits)
    defaults = {key: getattr(recipe, key) for key in RECIPE_OPTIONS}
    for key in training:
        others = {name: value for name, value in training.items() if name != key}
        defaults[key] = getattr(_recipe(entry, request, {**request.flags, **others}), key)
    defaults |= {**entry.defaults, **of_protocol}
    given = {key: value for key, value in request.values.items() if value != plain(defaults[key])}
    options = {
        key: tuple(value) if isinstance(value, list) and isinstance(entry.defaults[key], tuple) else value
        for key, value in {**of_protocol, **given}.items()
        if key in entry.defaults and plain(value) != plain(entry.defaults[key])
    }
    return Spec(entry, options, recipe, _info(entry, given, defaults), request)


def parse_spec(
    text: str | registry.Entry,
    protocol: Protocol,
    overrides: Mapping[str, Any],
    values: Mapping[str, Any] | None = None,
) -> Spec:
    """`overrides` are the run's recipe flags, which an option after the colon beats. `values` are more options."""
    if not isinstance(text, str | registry.Entry):
        raise InputError(f"A model is given by its name, not as {text!r}.")
    name, _, listed = text.partition(":") if isinstance(text, str) else ("", "", "")
    entry = registry.current(name) if isinstance(text, str) else text
    defaults = _defaults(entry, protocol, overrides)
    given = plain(values or {})
    for key, value in given.items():
        if key not in defaults:
            raise unknown(f"{entry.name} option", key, defaults)
        if key not in entry.defaults and not isinstance(defaults[key], bool):
            given[key] = (whole_number if isinstance(defaults[key], int) else number)(key, value)
    given |= _values(entry, _texts(entry, listed, defaults), defaults)
    spec = _spec(entry, Request(protocol, overrides, given))
    if spec.info.options.keys() & entry.defaults.keys() and (reason := refusal(entry, spec.options)):
        raise RefusedOptions(f"{entry.name} cannot be built with these options. {reason}")
    return spec


def _grid(text: str, protocol: Protocol, overrides: Mapping[str, Any]) -> list[Spec]:
    """Every combination of the values that `/` lists, less those that the model refuses."""
    name, _, listed = text.partition(":")
    entry = registry.current(name)
    defaults = _defaults(entry, protocol, overrides)
    axes = {
        key: _alternatives(entry, key, each, defaults[key]) for key, each in _texts(entry, listed, defaults).items()
    }
    if math.prod(map(len, axes.values())) > _MOST_SETTINGS:
        raise InputError(f"A grid can have at most {_MOST_SETTINGS:,} settings, and that of {entry.name} has more.")
    specs, refused = [], {}
    for point in (dict(zip(axes, each, strict=True)) for each in product(*axes.values())):
        try:
            specs.append(parse_spec(entry, protocol, overrides, _values(entry, point, defaults)))
        except RefusedOptions as error:
            refused[spec_text(entry.name, point)] = error
    for setting, reason in refused.items():
        if not specs:
            raise reason
        log.warning("%s is left out of the grid. %s", setting, reason)
    return specs


def _members(name: str) -> list[str]:
    """A group's members, or none if this names no group. A model goes before a group of the same name."""
    key = plain_name(name)
    if key not in map(plain_name, registry.list_models()):
        for group in registry.groups():
            if plain_name(group) == key:
                for member in registry.groups()[group]:
                    registry.current(member)  # an edit may have changed the group
                return registry.list_models(group)
        owner, _, kind = name.lower().replace("_", "-").rpartition("-")
        if kind in ("ablation", "grid") and owner:
            owner = registry.find(owner).name
            raise InputError(
                f"No model declares variant_of={owner!r}, so it has no ablation."
                if kind == "ablation"
                else f"{owner} declares no search_space. List the values yourself, as in {owner}:lr=3e-4/1e-3."
            )
    return []


def parse_specs(texts: Iterable[str], protocol: Protocol, overrides: Mapping[str, Any]) -> list[Spec]:
    """Specs once each, with groups and grids opened. Options after a group's name go to all its members.

    Two are both kept if any task tells them apart.
    """
    specs: dict[tuple[str, ...], Spec] = {}
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"A model is given by its name, not as {text!r}.")
        name, _, options = text.partition(":")
        members = _members(name)
        for member in members or [name]:
            for spec in _grid(member + ("," if ":" in member else ":") + options, protocol, overrides):
                labels = tuple(spec.under(task).info.spec for task in TASKS)
                first = specs.get(labels, replace(spec, named=False))
                specs[labels] = replace(first, named=first.named or not members)
    return list(specs.values())
