"""Imports of the user's own files that two models do not share, and that no edit outlives."""

import copy
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

from mil_bench.catalogue.models import HOME, PACKAGES
from mil_bench.common.sources import is_library


@cache
def is_built_in(file: str | Path) -> bool:
    return any(Path(file).is_relative_to(HOME / name) for name in PACKAGES)


def file_of(module: object) -> str:
    """Empty if it has none. Asking a lazily loaded module in the usual way would load it."""
    about = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    return str(about.get("__file__") or "")


def is_own(file: str) -> bool:
    return file.endswith(".py") and not is_library(file) and not is_built_in(file)


def own_modules(also: set[str]) -> dict[str, ModuleType]:
    """The user's modules, less any package with compiled code, which cannot be imported a second time."""
    modules = dict(sys.modules)
    files = {name: file_of(module) for name, module in modules.items() if "." not in name}
    packages: dict[str, list[str]] = {
        name: [] for name, file in files.items() if name in also or not file or is_own(file)
    }
    for name in modules:
        packages.get(name.partition(".")[0], []).append(name)
    own = {}
    for package, names in packages.items():
        found = [file for name in names if (file := file_of(modules[name]))]
        if package in also or (found and all(map(is_own, found)) and package not in ("__main__", "__mp_main__")):
            own.update({name: modules[name] for name in names})
    return own


def _is_users_file(name: str, module: ModuleType) -> bool:
    """False for the code that a library generates under a passing name, or downloads into its cache."""
    file = Path(file_of(module))
    return is_own(str(file)) and file.stem in (name.rpartition(".")[2], "__init__") and ".cache" not in file.parts


class Imports:
    """A `sys.path` and the user's modules in `sys.modules`, which hold only inside `with imports.active()`."""

    current: "Imports | None" = None

    def __init__(self, folders: list[str]) -> None:
        importlib.invalidate_caches()
        self.path = [*folders, *sys.path]
        self.modules: dict[str, ModuleType] = {}
        self.late: set[str] = set()  # the user's files that were imported since this was last cleared
        places = [Path(folder) for folder in folders if Path(folder).resolve() != HOME.resolve()]
        self.taken = {n for n in PACKAGES for p in places if (p / f"{n}.py").is_file() or (p / n).is_dir()}

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        leaving = own_modules(self.taken)
        for name in leaving:
            del sys.modules[name]
        sys.modules.update(modules)
        return leaving

    @contextmanager
    def active(self) -> Iterator[None]:
        if Imports.current is self:
            yield
            return
        outer = Imports.current
        outer_path = sys.path[:]
        no_bytecode = sys.dont_write_bytecode
        hidden = self._swap(self.modules)
        Imports.current = self
        sys.path[:] = self.path
        # Cached bytecode is judged by the file's size and its time in whole seconds, so it can miss an edit.
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            known = self.modules
            self.modules = self._swap(hidden)
            self.path = sys.path[:]
            new = {name: module for name, module in self.modules.items() if name not in known}
            self.late.update(file_of(module) for name, module in new.items() if _is_users_file(name, module))
            Imports.current = outer
            sys.path[:] = outer_path
            sys.dont_write_bytecode = no_bytecode

    def with_modules(self, modules: dict[str, ModuleType], packages: set[str]) -> "Imports":
        """The same path and `late`, with other modules. `packages` are installed ones that are among them."""
        other = copy.copy(self)
        other.modules = modules
        other.taken = self.taken | packages
        return other
