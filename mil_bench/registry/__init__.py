"""Names to models: the built-in packages, entry points, plug-in files and classes registered by a program."""

import logging
import pkgutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from torch import nn

from mil_bench.catalogue.models import PACKAGES, pins
from mil_bench.common.errors import InputError, unknown
from mil_bench.common.sources import explain
from mil_bench.common.text import digest, plain_name
from mil_bench.metrics import METRICS
from mil_bench.model import MILModel
from mil_bench.plugins.code_hash import Code, file_digests
from mil_bench.plugins.imports import (
    Imports,
    built_in_package,
    file_of,
    files_run,
    fixed_draws,
    is_built_in,
    is_own,
)
from mil_bench.registry.entry import Entry, describe
from mil_bench.registry.grids import grid_specs

log = logging.getLogger(__name__)
ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])


class NameTaken(InputError):
    """Two models ask for one name."""

    key: str


@dataclass(frozen=True)
class Plugin:
    """A model file's text, which travels to workers that cannot see the file."""

    path: str
    source: bytes

    @property
    def module_name(self) -> str:
        return f"mil_bench_plugin_{digest(self.path, 8)}"


_entries: dict[str, Entry] = {}
_plugins: dict[Imports, Plugin] = {}


def _code(entry: Entry, ran: Iterable[Path] = ()) -> Code:
    return Code.of(entry.given_class, entry.module, not issubclass(entry.given_class, MILModel), ran)


def _hashed(entry: Entry, ran: Iterable[Path] = ()) -> Entry:
    """Code with no file gets a fresh hash each time that it is defined, so it is never served stale results."""
    code = _code(entry, ran)
    return replace(entry, code=code, revision="source:" + (code.hash if code.whole else uuid.uuid4().hex[:16]))


def _add(entry: Entry, module: str) -> None:
    """`module` is the one that registers the model."""
    key, origin, file = plain_name(entry.name), entry.origin, file_of(sys.modules.get(module))
    pinned, entry = key in map(plain_name, pins()), replace(entry, module=module)
    if not key or ":" in key:
        raise InputError(f"A model's name cannot be empty or hold a colon: {entry.name!r} ({origin}).")
    if not is_built_in(file):
        if not _entries.keys() >= set(map(plain_name, pins())):
            _import_built_in()
        if pinned or key in map(plain_name, groups(each for each in _entries.values() if not each.code)):
            raise InputError(
                f"The name {entry.name!r} ({origin}) belongs to a built-in model or group. Choose another."
            )
    entry = replace(entry, imports=entry.imports if is_own(file) else None)
    entry = replace(entry, revision=str(entry.declared.revision)) if pinned else _hashed(entry)
    earlier = _entries.get(key)  # the same class again, as when a notebook's cell is rerun, replaces itself
    if earlier and _identity(earlier) != _identity(entry):
        error = NameTaken(f"Two models are named {entry.name!r}: one in {earlier.origin}, and one in {origin}.")
        error.key = key
        raise error
    _entries[key] = entry


def _identity(entry: Entry) -> tuple[object, ...]:
    file = next(iter(entry.code.files), None) if entry.code and entry.code.whole else None
    return entry.module, entry.given_class.__qualname__, file


@overload
def register(name: ModuleClass) -> ModuleClass: ...
@overload
def register(
    name: str | None = None, *, options: Mapping[str, Any] | None = None, **traits: Any
) -> Callable[[ModuleClass], ModuleClass]: ...
def register(name: Any = None, *, options: Mapping[str, Any] | None = None, **traits: Any) -> Any:
    """Register a `MILModel`, or a plain one-bag `nn.Module`, under a name (by default its class's).

    `options` changes the defaults of constructor options, which makes a preset. `traits` sets class attributes of
    `MILModel`, such as `order_dependent=True`, or declarations, such as `variant_of`. The class is returned unchanged.
    """
    caller = sys._getframe(1)
    origin, module = f"{Path(caller.f_code.co_filename).name}, line {caller.f_lineno}", caller.f_globals["__name__"]

    def decorate(cls: ModuleClass) -> ModuleClass:
        _add(describe(cls, name if isinstance(name, str) else cls.__name__, options or {}, traits, origin), module)
        return cls

    return decorate if name is None or isinstance(name, str) else decorate(name)


def _import_built_in() -> None:
    for name in PACKAGES:
        package = built_in_package(name)
        for module in pkgutil.iter_modules(package.__path__):
            try:
                with fixed_draws():
                    import_module(f"{package.__name__}.{module.name}")
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"{name}/{module.name}.py does not load. {explain(error)}") from None


@cache
def _discover() -> None:
    _import_built_in()
    contested = set()
    for point in entry_points(group="mil_bench.models"):
        before = set(_entries)
        try:
            with fixed_draws():
                loaded = point.load()
            if isinstance(loaded, type) and all(entry.given_class is not loaded for entry in _entries.values()):
                _add(describe(loaded, point.name, {}, {}, f"the entry point {point.value}"), point.module)
        except Exception as error:  # another package's fault must not stop runs that do not use it
            log.warning("The entry point %s does not load. %s", point.name, explain(error))
            for key in _entries.keys() - before:  # the rest of its file has not run
                del _entries[key]
            if isinstance(error, NameTaken):
                contested.add(error.key)
    for key in contested:  # which of the two a run got would depend on the order of the packages
        _entries.pop(key, None)


def _forget(imports: Imports) -> None:
    del _plugins[imports]
    for key in [key for key, entry in _entries.items() if entry.imports is imports]:
        del _entries[key]


@contextmanager
def replacing() -> Iterator[None]:
    """Inside, the names of users' models are free. Those that are not taken anew are kept."""
    _discover()
    earlier = {key: _entries.pop(key) for key, entry in list(_entries.items()) if entry.code}
    try:
        yield
    finally:
        _entries.update({**earlier, **_entries})


def plugin_of(entry: Entry) -> Plugin | None:
    return _plugins.get(entry.imports) if entry.imports else None


def load_plugin(plugin: Plugin | str | Path, folders: Iterable[str] = ()) -> list[str]:
    """Run a model file, and return the names that it registered. It imports the user's files afresh, for itself alone.

    It looks for them beside itself first, then in `folders`, and then on `sys.path`.
    """
    if not isinstance(plugin, Plugin):
        path = Path(plugin).expanduser()
        if not path.is_file():
            raise InputError(f"There is no plug-in file {path}.")
        plugin = Plugin(str(path.resolve()), path.read_bytes())
    _discover()
    file, metrics = Path(plugin.path), dict(METRICS)
    for earlier in [imports for imports, each in _plugins.items() if each.path == plugin.path]:
        _forget(earlier)
    imports = Imports([str(file.parent), *folders])
    _plugins[imports] = plugin
    with imports.active():
        module = sys.modules[plugin.module_name] = ModuleType(plugin.module_name)
        vars(module).update(__file__=plugin.path, __plugin_source__=plugin.source)
        try:
            with fixed_draws(), files_run() as ran:
                exec(compile(plugin.source, plugin.path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            _forget(imports)
            message = f"{file.name} does not load. {explain(error)}"
            raise error if isinstance(error, InputError) else InputError(message) from None
        others = sorted({Path(name).absolute() for name in ran if is_own(name)} - {file})
        loaded = {key: _hashed(entry, others) for key, entry in _entries.items() if entry.imports is imports}
    if not loaded and metrics == METRICS:
        raise InputError(f'{file.name} registers no model. Put @mil_bench.register("a_name") above its class.')
    _entries.update(loaded)
    return [entry.name for entry in loaded.values()]


def find(name: str) -> Entry:
    _discover()
    if plain_name(name) not in _entries:
        hint = "`list models` shows them all, and --plugin loads your own."
        raise unknown("model", name, [*list_models(), *groups()], hint)
    return _entries[plain_name(name)]


def current(name: str) -> Entry:
    """`find`, allowing for edits of the model's files since it was registered."""
    entry = find(name)
    if not entry.code:
        return entry
    if plugin := plugin_of(entry):
        if file_digests(entry.code.files) != entry.code.files:
            load_plugin(plugin.path if Path(plugin.path).is_file() else plugin)
        return find(name)
    # The program still holds the class as it was, while workers import its files as they are now.
    now = _code(entry)
    return replace(entry, code=now, revision=entry.revision + f"+{now.hash}" * (now.hash != entry.code.hash))


def entry_of(cls: type[nn.Module]) -> Entry:
    """The entry of a class, or a passing one if it is not registered."""
    known = [entry for entry in _entries.values() if entry.given_class is cls]
    return known[0] if known else describe(cls, getattr(cls, "__name__", ""), {}, {}, "pass the class itself")


def _in_order() -> list[Entry]:
    return [_entries[key] for key in dict.fromkeys([*map(plain_name, pins()), *_entries]) if key in _entries]


def groups(among: Iterable[Entry] | None = None) -> dict[str, list[str]]:
    """The models in each group. In a group that ends in -grid, each stands for all the settings of that grid."""
    if among is None:
        _discover()
    entries = _in_order() if among is None else list(among)
    found: dict[str, list[str]] = {}
    for entry in entries:
        for name in groups_of(entry, entries):
            found.setdefault(name, []).append(entry.name)
    return {"all": [], **found}


def groups_of(entry: Entry, entries: list[Entry] | None = None) -> list[str]:
    declared, key = entry.declared, plain_name(entry.name)
    names = [name.lower() for name in declared.groups] + ["all"] * (not entry.model_class.variant)
    if any(plain_name(other.declared.variant_of) == key for other in entries or _entries.values()):
        names.append(f"{entry.name}-ablation")
    if base := _entries.get(plain_name(declared.variant_of)):
        names.append(f"{base.name}-ablation")
    if declared.search_space and not declared.variant_of:
        names.append(f"{entry.name}-grid")
    return list(dict.fromkeys(names))


def list_models(group: str | None = None) -> list[str]:
    """The names of all registered models, built-in ones first, or the members of a group."""
    _discover()
    if group is None:
        return [entry.name for entry in _in_order()]
    if group not in groups():
        raise unknown("group", group, groups())
    members, owner = groups()[group], _entries.get(plain_name(group.removesuffix("-grid")))
    if owner and group.endswith("-grid"):
        return [spec for name in members for spec in grid_specs(find(name), owner)]
    return members


def create_model(name: str, in_dim: int, num_classes: int, **options: Any) -> MILModel:
    """A fresh model. Call it on a `Batch`, on a list of n×d tensors or on one."""
    return find(name).create(in_dim, num_classes, **options)
