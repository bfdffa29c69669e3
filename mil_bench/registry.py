"""Names to models: the built-in packages, entry points, plug-in files and classes registered by a program."""

import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    model_class: type[MILModel]
    defaults: Mapping[str, Any]  # every option of the constructor
    revision: str
    module: str
    class_name: str
    origin: str  # file and line, for messages

    def create(self, in_dim: int, num_classes: int, **options: Any) -> MILModel:
        for name in options.keys() - self.defaults.keys():
            raise unknown(f"{self.name} option", name, self.defaults)
        build: Callable[..., MILModel] = self.model_class
        return build(in_dim, num_classes, **{**self.defaults, **options})


_entries: dict[str, Entry] = {}
_plugins: dict[str, Plugin] = {}


def _revisions() -> dict[str, int]:
    return {plain_name(name): number for p in PACKAGES for name, number in import_module(p).REVISIONS.items()}


def _add(cls: type[nn.Module], name: str | None, preset: Mapping[str, Any], traits: dict[str, Any]) -> None:
    caller = next(frame for frame in inspect.stack(0) if frame.filename != __file__)
    origin = f"{Path(caller.filename).name}, line {caller.lineno}"
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(f"register takes a subclass of torch.nn.Module ({origin}).")
    given = name or cls.__name__
    key, earlier = plain_name(given), _entries.get(plain_name(given))
    built_in = key in _revisions() and cls.__module__.split(".")[0] in PACKAGES
    if not key or ":" in key:
        raise InputError(f"A model's name cannot be empty or hold a colon: {given!r} ({origin}).")
    if key in map(plain_name, ["all", *_declared_groups()]) or (key in _revisions() and not built_in):
        raise InputError(f"The name {given!r} ({origin}) belongs to a built-in model or group. Choose another.")
    if earlier and (earlier.module, earlier.class_name) != (cls.__module__, cls.__qualname__):
        raise InputError(f"Two models are named {given!r}: one in {earlier.origin}, and one in {origin}.")
    for trait in traits.keys() - MILModel.__annotations__.keys():
        raise unknown("trait", trait, MILModel.__annotations__, f"({origin})")
    _, _, *parameters = [*inspect.signature(cls).parameters.values(), None, None]
    defaults = {p.name: p.default for p in parameters if p and p.default is not p.empty}
    traits = {"display_name": vars(cls).get("display_name") or given, **traits}
    if issubclass(cls, MILModel):
        model_class = type(cls.__name__, (cls,), traits)
    else:
        own = {trait: getattr(cls, trait) for trait in MILModel.__annotations__ if hasattr(cls, trait)}
        model_class = type(cls.__name__, (PlainModel,), {**own, **traits, "module_class": cls})
    revision = str(_revisions()[key]) if built_in else f"source:{source_hash(cls)}"
    _entries[key] = Entry(
        given.lower(), model_class, {**defaults, **preset}, revision, cls.__module__, cls.__qualname__, origin
    )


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

    def decorate(cls: ModuleClass) -> ModuleClass:
        _add(cls, name if isinstance(name, str) else None, options or {}, traits)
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
            known = {(entry.module, entry.class_name) for entry in _entries.values()}
            if isinstance(loaded, type) and (loaded.__module__, loaded.__qualname__) not in known:
                register(point.name)(loaded)
            found.add(point.module)
        except Exception as error:  # another package's fault must not stop runs that do not use it
            log.warning("The entry point %s does not load. %s", point.name, explain(error))
    return frozenset(found)


def load_plugin(plugin: Plugin | str | Path) -> list[str]:
    """Run a model file, and return the names that it registered. It may import the files beside it."""
    if not isinstance(plugin, Plugin):
        path = Path(plugin).expanduser()
        if not path.is_file():
            raise InputError(f"There is no plug-in file {path}.")
        plugin = Plugin(str(path.absolute()), path.read_bytes())
    name, file = plugin.module_name, Path(plugin.path)
    if _plugins.get(name) != plugin:
        for key in [key for key, entry in _entries.items() if entry.module == name]:
            del _entries[key]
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
    names = [entry.name for entry in _entries.values() if entry.module == name]
    if not names:
        raise InputError(f'{file.name} registers no model. Put @mil_bench.register("a_name") above its class.')
    return names


def find(name: str) -> Entry:
    _discover()
    if plain_name(name) not in _entries:
        hint = "`list models` shows them all, and --plugin loads your own."
        raise unknown("model", name, [*list_models(), *groups()], hint)
    return _entries[plain_name(name)]


def portable(entry: Entry) -> tuple[str, Plugin | Entry | None]:
    """What `receive` needs to get this entry in another process, perhaps on another machine."""
    return entry.name, None if entry.module in _discover() else _plugins.get(entry.module, entry)


def receive(name: str, carried: Plugin | Entry | None) -> Entry:
    if isinstance(carried, Entry):
        return carried
    if carried:
        # A cluster's worker outlives the run, so it may hold this name from another run's file.
        if name in list_models() and find(name).module != carried.module_name:
            stale = find(name).module
            _plugins.pop(stale, None)
            for key in [key for key, entry in _entries.items() if entry.module == stale]:
                del _entries[key]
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
