"""Names to models: the built-in packages, entry points, plug-in files and classes registered by a program."""

import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from torch import nn

from mil_bench.errors import InputError, unknown
from mil_bench.model import MILModel, PlainModel
from mil_bench.sources import explain, source_hash
from mil_bench.text import digest, plain_name

# Every module of these is imported. Each package declares REVISIONS (name -> number) and GROUPS (name -> models).
PACKAGES = ("baselines", "gdfmil")

log = logging.getLogger(__name__)
ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])


@dataclass(frozen=True)
class Plugin:
    """A model file's text, which travels to workers that cannot see the file."""

    path: str
    source: bytes

    @property
    def module_name(self) -> str:
        return f"mil_bench_plugin_{digest(self.path, 8)}"


@dataclass(frozen=True)
class Entry:
    name: str
    given_class: type[nn.Module]
    model_class: type[MILModel]
    defaults: Mapping[str, Any]  # every option of the constructor
    origin: str  # file and line, for messages
    module: str = ""
    revision: str = ""

    def create(self, in_dim: int, num_classes: int, **options: Any) -> MILModel:
        for name in options.keys() - self.defaults.keys():
            raise unknown(f"{self.name} option", name, self.defaults)
        build: Callable[..., MILModel] = self.model_class
        return build(in_dim, num_classes, **{**self.defaults, **options})


_entries: dict[str, Entry] = {}
_plugins: dict[str, Plugin] = {}


def _revisions() -> dict[str, int]:
    return {plain_name(name): number for p in PACKAGES for name, number in import_module(p).REVISIONS.items()}


def _describe(cls: type[nn.Module], name: str, preset: Mapping[str, Any], traits: dict[str, Any], origin: str) -> Entry:
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(f"A model must be a subclass of torch.nn.Module ({origin}).")
    for trait in traits.keys() - MILModel.__annotations__.keys():
        raise unknown("trait", trait, MILModel.__annotations__, f"({origin})")
    parameters = list(inspect.signature(cls).parameters.values())[2:]
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    traits = traits if vars(cls).get("display_name") else {"display_name": name, **traits}
    if issubclass(cls, MILModel):
        model_class = type(cls.__name__, (cls,), traits) if traits else cls
    else:
        own = {trait: getattr(cls, trait) for trait in MILModel.__annotations__ if hasattr(cls, trait)}
        model_class = type(cls.__name__, (PlainModel,), {**own, **traits, "module_class": cls})
    return Entry(name.lower(), cls, model_class, {**defaults, **preset}, origin)


def _add(entry: Entry, module: str) -> None:
    """`module` is the one that registers the model."""
    key, origin = plain_name(entry.name), entry.origin
    built_in = key in _revisions() and module.split(".")[0] in PACKAGES
    if not key or ":" in key:
        raise InputError(f"A model's name cannot be empty or hold a colon: {entry.name!r} ({origin}).")
    if key in map(plain_name, ["all", *_declared_groups()]) or (key in _revisions() and not built_in):
        raise InputError(f"The name {entry.name!r} ({origin}) belongs to a built-in model or group. Choose another.")
    earlier = _entries.get(key)  # the same class again, as when a notebook's cell is rerun, replaces itself
    if earlier and (earlier.module, earlier.given_class.__qualname__) != (module, entry.given_class.__qualname__):
        raise InputError(f"Two models are named {entry.name!r}: one in {earlier.origin}, and one in {origin}.")
    revision = str(_revisions()[key]) if built_in else "source:" + source_hash(entry.given_class, module)
    _entries[key] = replace(entry, module=module, revision=revision)


@overload
def register(name: ModuleClass) -> ModuleClass: ...
@overload
def register(
    name: str | None = None, *, options: Mapping[str, Any] | None = None, **traits: Any
) -> Callable[[ModuleClass], ModuleClass]: ...
def register(name: Any = None, *, options: Mapping[str, Any] | None = None, **traits: Any) -> Any:
    """Register a `MILModel`, or a plain one-bag `nn.Module`, under a name (by default its class's).

    `options` changes the defaults of constructor options, which makes a preset. `traits` sets class attributes of
    `MILModel`, such as `order_dependent=True`. The class itself is returned unchanged.
    """
    caller = sys._getframe(1)
    origin, module = f"{Path(caller.f_code.co_filename).name}, line {caller.f_lineno}", caller.f_globals["__name__"]

    def decorate(cls: ModuleClass) -> ModuleClass:
        _add(_describe(cls, name if isinstance(name, str) else cls.__name__, options or {}, traits, origin), module)
        return cls

    return decorate if name is None or isinstance(name, str) else decorate(name)


@cache
def _discover() -> frozenset[str]:
    """Import the models that any worker can find for itself, and return their modules."""
    for package in PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            try:
                import_module(f"{package}.{module.name}")
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"{package}/{module.name}.py does not load. {explain(error)}") from None
    found = {entry.module for entry in _entries.values() if entry.module.split(".")[0] in PACKAGES}
    for point in entry_points(group="mil_bench.models"):
        try:
            loaded = point.load()
            if isinstance(loaded, type) and all(entry.given_class is not loaded for entry in _entries.values()):
                _add(_describe(loaded, point.name, {}, {}, f"the entry point {point.value}"), point.module)
            found.add(point.module)
        except Exception as error:  # another package's fault must not stop runs that do not use it
            log.warning("The entry point %s does not load. %s", point.name, explain(error))
    return frozenset(found)


def _forget(module: str) -> None:
    _plugins.pop(module, None)
    for key in [key for key, entry in _entries.items() if entry.module == module]:
        del _entries[key]


def load_plugin(plugin: Plugin | str | Path) -> list[str]:
    """Run a model file, and return the names that it registered. It may import the files beside it."""
    if not isinstance(plugin, Plugin):
        path = Path(plugin).expanduser()
        if not path.is_file():
            raise InputError(f"There is no plug-in file {path}.")
        plugin = Plugin(str(path.absolute()), path.read_bytes())
    name, file = plugin.module_name, Path(plugin.path)
    if _plugins.get(name) != plugin:
        _forget(name)
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__file__=plugin.path, __plugin_source__=plugin.source)
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        try:
            exec(compile(plugin.source, plugin.path, "exec", dont_inherit=True), vars(module))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"{file.name} does not load. {explain(error)}") from None
        _plugins[name] = plugin
    beside = {path.stem for path in file.parent.glob("*.py")} - set(PACKAGES)  # it may import models from these
    names = [entry.name for entry in _entries.values() if entry.module == name or entry.module in beside]
    if not names:
        raise InputError(f'{file.name} registers no model. Put @mil_bench.register("a_name") above its class.')
    return names


def find(name: str) -> Entry:
    _discover()
    if plain_name(name) not in _entries:
        hint = "`list models` shows them all, and --plugin loads your own."
        raise unknown("model", name, [*list_models(), *groups()], hint)
    return _entries[plain_name(name)]


def entry_of(cls: type[nn.Module]) -> Entry:
    """The entry of a class, or a passing one if it is not registered."""
    known = [entry for entry in _entries.values() if entry.given_class is cls]
    return known[0] if known else _describe(cls, getattr(cls, "__name__", ""), {}, {}, "pass the class itself")


def portable(entry: Entry) -> tuple[str, Plugin | Entry | None]:
    """What `receive` needs to get this entry in another process, perhaps on another machine."""
    return entry.name, None if entry.module in _discover() else _plugins.get(entry.module, entry)


def receive(name: str, carried: Plugin | Entry | None) -> Entry:
    if isinstance(carried, Entry):
        return carried
    if carried:
        # A cluster's worker outlives the run, so it may hold this name from another run's file.
        if name in list_models() and find(name).module != carried.module_name:
            _forget(find(name).module)
        load_plugin(carried)
    return find(name)


def _declared_groups() -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for package in PACKAGES:
        for name, members in import_module(package).GROUPS.items():
            merged.setdefault(name, []).extend(members)
    return merged


def groups() -> dict[str, list[str]]:
    return {**_declared_groups(), "all": [name for name in list_models() if not find(name).model_class.variant]}


def list_models(group: str | None = None) -> list[str]:
    """The names of all registered models, built-in ones first, or the members of a group."""
    _discover()
    if group is not None:
        if group not in groups():
            raise unknown("group", group, groups())
        return groups()[group]
    return [_entries[key].name for key in dict.fromkeys([*_revisions(), *_entries]) if key in _entries]


def create_model(name: str, *, in_dim: int, num_classes: int, **options: Any) -> MILModel:
    """A fresh model. Call it on a `Batch`, on a list of n×d tensors or on one."""
    return find(name).create(in_dim, num_classes, **options)
