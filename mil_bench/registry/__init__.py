"""From names to models: registering a class, finding a model or a group, and building one."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from torch import nn

from mil_bench.catalogue.models import pins as pins
from mil_bench.common.errors import unknown
from mil_bench.common.text import plain_name
from mil_bench.model import MILModel
from mil_bench.plugins.code_hash import Code, file_digests
from mil_bench.registry import names
from mil_bench.registry.entry import Entry, describe
from mil_bench.registry.grids import grid_specs
from mil_bench.registry.grouping import groups_among, members_by_group
from mil_bench.registry.sources import discover, load_plugin

ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])


@overload
def register(name: ModuleClass) -> ModuleClass: ...
@overload
def register(
    name: str | None = None, *, options: Mapping[str, Any] | None = None, **traits: Any
) -> Callable[[ModuleClass], ModuleClass]: ...
def register(name: Any = None, *, options: Mapping[str, Any] | None = None, **traits: Any) -> Any:
    """Register a `MILModel`, or a plain one-bag `nn.Module`, under a name (by default its class's).

    `options` changes the defaults of constructor options, which makes a preset. `traits`, such as
    `order_dependent=True` or `variant_of="mine"`, go before those that the class sets. The class is returned unchanged.
    """
    caller = sys._getframe(1)
    origin = f"{Path(caller.f_code.co_filename).name}, line {caller.f_lineno}"
    module = caller.f_globals["__name__"]

    def decorate(cls: ModuleClass) -> ModuleClass:
        entry = describe(cls, name if isinstance(name, str) else cls.__name__, options or {}, traits, origin)
        names.add(entry, module)
        return cls

    return decorate if name is None or isinstance(name, str) else decorate(name)


def find(name: str) -> Entry:
    discover()
    if plain_name(name) not in names.entries:
        hint = "`list models` shows them all, and --plugin loads your own."
        raise unknown("model", name, [*list_models(), *groups()], hint)
    return names.entries[plain_name(name)]


def current(name: str) -> Entry:
    """`find`, allowing for edits of the model's files since it was registered."""
    entry = find(name)
    if not entry.code:
        return entry
    if entry.plugin:
        if file_digests(entry.code.files) != entry.code.files:
            load_plugin(entry.plugin.path if Path(entry.plugin.path).is_file() else entry.plugin)
        return find(name)
    # The program still holds the class as it was, while workers import its files as they are now.
    now = Code.of(entry.given_class, entry.module)
    revision = entry.revision if now.hash == entry.code.hash else f"{entry.revision}+{now.hash}"
    return replace(entry, code=now, revision=revision)


def entry_of(cls: type[nn.Module]) -> Entry:
    """The entry of a class, or a passing one if it is not registered."""
    known = [entry for entry in names.entries.values() if entry.given_class is cls]
    return known[0] if known else describe(cls, getattr(cls, "__name__", ""), {}, {}, "pass the class itself")


def groups() -> dict[str, list[str]]:
    """The models in each group. In a group that ends in -grid, each stands for all the settings of that grid."""
    discover()
    return members_by_group(names.in_order())


def groups_of(entry: Entry) -> list[str]:
    return groups_among(entry, names.in_order())


def list_models(group: str | None = None) -> list[str]:
    """The names of all registered models, built-in ones first, or the members of a group."""
    discover()
    if group is None:
        return [entry.name for entry in names.in_order()]
    if group not in groups():
        raise unknown("group", group, groups())
    owner = names.entries.get(plain_name(group.removesuffix("-grid")))
    if owner and group.endswith("-grid"):
        return [spec for name in groups()[group] for spec in grid_specs(find(name), owner)]
    return groups()[group]


def create_model(name: str, in_dim: int, num_classes: int, **options: Any) -> MILModel:
    """A fresh model. Call it on a `Batch`, on a list of n×d tensors or on one."""
    return find(name).create(in_dim, num_classes, **options)
