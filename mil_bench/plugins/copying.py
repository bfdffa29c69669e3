"""A copy of a user's code with all that it holds, so that nothing one model learns can reach the next.

`copy.deepcopy` stops at classes, functions and modules. Those are just where a layer that was built once lives: in a
class attribute, a default argument, a global variable, a closure or a cache. Here the user's own are copied too.
"""

import copy
import dis
import gc
import sys
from abc import ABCMeta
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial, partialmethod
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from torch import Tensor, nn

from mil_bench.common.sources import is_library
from mil_bench.plugins.imports import file_of, is_own

CachedFunction: Any = type(lru_cache(print))
_WRAPPERS = (staticmethod, classmethod, property, cached_property, partialmethod, MethodType, MappingProxyType)
_CODE = (ModuleType, type, FunctionType, CachedFunction, *_WRAPPERS)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, partial, SimpleNamespace, nn.Module)
_MADE_WITH_A_CLASS = ("__module__", "__qualname__", "__slots__", "__orig_bases__")


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Of a function and of the functions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _can_be_copied(value: object) -> bool:
    """False for a constant, and for what is tied to the process, such as an open file, a lock or a logger."""
    try:
        return type(value) is not object and copy.deepcopy(value) is not value
    except Exception:
        return False


@contextmanager
def _without_subclass_hooks(copies: list[type]) -> Iterator[None]:
    """`__init_subclass__` ran for the original class, and what it did is copied with the rest."""
    hooks = {each: vars(each)["__init_subclass__"] for each in copies if "__init_subclass__" in vars(each)}
    for each in hooks:
        delattr(each, "__init_subclass__")
    try:
        yield
    finally:
        for each, hook in hooks.items():
            setattr(each, "__init_subclass__", hook)  # noqa: B010


class Copier:
    """Copies values, each once. The user's code is that of their own files, and of the modules and packages named."""

    def __init__(self, also: set[str]) -> None:
        self.also = also
        self.modules: dict[str, ModuleType] = {}  # the copies, by name
        self.imported_late: set[str] = set()  # the packages that a copied function imports as it runs
        self._copies: dict[int, Any] = {}  # by the original's id, as `deepcopy` keeps them
        self._met: dict[int, object] = {}  # held, so that no id is used again

    def copy(self, value: Any) -> Any:
        self._prepare(value)
        return copy.deepcopy(value, self._copies)

    def copy_late_imports(self, modules: dict[str, ModuleType]) -> None:
        """Copy those of `modules` that the copied functions import as they run."""
        done: set[str] = set()
        while packages := self.imported_late - done:
            done |= packages
            self.copy([module for name, module in modules.items() if name.partition(".")[0] in packages])

    def _prepare(self, value: Any) -> None:
        """Settle the copy of each thing inside `value` that `deepcopy` would share or fail on."""
        if id(value) in self._met and (id(value) in self._copies or not isinstance(value, _CODE)):
            return
        self._met[id(value)] = value
        if isinstance(value, _CODE):
            self._copies.setdefault(id(value), self._code(value))
        elif isinstance(value, Tensor):
            if not value.is_leaf:  # as `weight_norm` leaves behind
                self._copies[id(value)] = value.detach().clone()
        elif isinstance(value, np.ndarray) and not value.flags.writeable:  # perhaps a large file, mapped
            self._copies[id(value)] = value
        elif isinstance(value, _CONTAINERS) or self._owns_class(type(value)) or _can_be_copied(value):
            for part in gc.get_referents(value):
                self._prepare(part)
        else:
            self._copies[id(value)] = value

    def _owns(self, name: str, file: str) -> bool:
        named = file.endswith(".py") and bool({name, name.partition(".")[0]} & self.also)
        return name == "__main__" or named or is_own(file)

    def _owns_class(self, cls: type) -> bool:
        """Enumerations, named tuples and their like hold constants, and cannot be made again from their parts."""
        if issubclass(cls, tuple) or not (type(cls) in (type, ABCMeta) or issubclass(cls, nn.Module)):
            return False
        if cls.__module__ in sys.modules:
            return self._owns(cls.__module__, file_of(sys.modules[cls.__module__]))
        return any(isinstance(part, FunctionType) and self._owns_function(part) for part in vars(cls).values())

    def _owns_function(self, function: FunctionType) -> bool:
        file = function.__globals__.get("__file__") or function.__code__.co_filename
        return self._owns(function.__globals__.get("__name__", ""), str(file))

    def _wraps_own_function(self, value: Any) -> bool:
        inner = getattr(value, "__wrapped__", None)
        return inner is not None and (
            (isinstance(inner, FunctionType) and self._owns_function(inner)) or self._wraps_own_function(inner)
        )

    def _code(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value) if self._owns_class(value) else value
        if isinstance(value, FunctionType):
            return self._function(value) if self._owns_function(value) or self._wraps_own_function(value) else value
        if isinstance(value, MethodType):
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self.copy(value.__func__))
        if isinstance(value, property):
            return property(self.copy(value.fget), self.copy(value.fset), self.copy(value.fdel))
        if isinstance(value, cached_property | partialmethod):
            made = copy.copy(value)
            vars(made).update(self.copy(dict(vars(value))))
            return made
        if isinstance(value, MappingProxyType):
            return MappingProxyType(self.copy(dict(value)))
        if self._wraps_own_function(value):  # a cached function, whose copy starts empty
            return lru_cache(**value.cache_parameters())(self.copy(value.__wrapped__))
        return value

    def _variables(self, original: dict[str, Any]) -> dict[str, Any]:
        """The globals for copied functions. A variable is the original's until something that uses it is copied."""
        if id(original) not in self._copies:
            name = original.get("__name__", "")
            module = ModuleType(name)
            vars(module).update(original)
            self._met[id(original)] = original
            self._copies[id(original)] = vars(module)
            self._met[id(vars(module))] = module
            if getattr(sys.modules.get(name), "__dict__", None) is original:
                self.modules[name] = module
        return self._copies[id(original)]

    def _copy_variables(self, original: dict[str, Any], names: set[str]) -> None:
        variables = self._variables(original)
        for name in [name for name in original if name in names and not name.startswith("__")]:
            variables[name] = self.copy(original[name])

    def _module(self, module: ModuleType) -> ModuleType:
        about = object.__getattribute__(module, "__dict__")
        folders = [] if file_of(module) else list(about.get("__path__", ()))  # of a package with no __init__.py
        if not self._owns(about.get("__name__", ""), file_of(module)) and all(map(is_library, folders)):
            return module
        made: Any = self._met[id(self._variables(about))]
        self._copies[id(module)] = made
        self._copy_variables(about, set(about))
        return made

    def _class(self, cls: type) -> type:
        bases = tuple(map(self.copy, cls.__bases__))
        if id(cls) in self._copies:  # a base refers to it
            return self._copies[id(cls)]
        first = {name: value for name, value in vars(cls).items() if name in _MADE_WITH_A_CLASS}
        metaclass: Any = type(cls)
        copied_bases = [
            self._copies[id(base)] for base in cls.__mro__[1:] if self._copies.get(id(base), base) is not base
        ]
        with _without_subclass_hooks(copied_bases):
            made = self._copies[id(cls)] = metaclass(cls.__name__, bases, first | {"__qualname__": cls.__qualname__})
        for name, value in list(vars(cls).items()):
            if name not in (*first, "_abc_impl") and not isinstance(value, GetSetDescriptorType | MemberDescriptorType):
                setattr(made, name, self.copy(value))
        return made

    def _function(self, function: FunctionType) -> FunctionType:
        """Of a library's decorator, only the function inside is copied."""
        own = self._owns_function(function)
        cells = function.__closure__ or ()
        new_cells = [cell for cell in cells if id(cell) not in self._copies]
        for cell in new_cells:
            self._met[id(cell)] = cell
            self._copies[id(cell)] = CellType()
        variables = self._variables(function.__globals__) if own else function.__globals__
        closure = tuple(self._copies[id(cell)] for cell in cells)
        made = self._copies[id(function)] = FunctionType(function.__code__, variables, None, None, closure)
        for name in ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__"):
            setattr(made, name, getattr(function, name))
        for cell in new_cells:
            with suppress(ValueError):  # it is empty
                self._copies[id(cell)].cell_contents = cell.cell_contents
        for cell in new_cells:
            for held in gc.get_referents(cell):
                if own or isinstance(held, FunctionType):
                    self._copies[id(cell)].cell_contents = self.copy(held)
        made.__defaults__ = self.copy(function.__defaults__)
        made.__kwdefaults__ = self.copy(function.__kwdefaults__)
        for name, value in vars(function).items():
            setattr(made, name, self.copy(value) if own or name == "__wrapped__" else value)
        if own:
            self._copy_what_it_names(function)
        return made

    def _copy_what_it_names(self, function: FunctionType) -> None:
        steps = list(_instructions(function.__code__))
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self._copy_variables(function.__globals__, set(function.__globals__) if names & {"globals", "eval"} else names)
        imported = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
        if imported:  # which may be relative
            imported.add(function.__globals__.get("__package__") or "")
        if {"import_module", "__import__"} & {step.argval for step in steps if step.opcode in dis.hasname}:
            imported |= {step.argval for step in steps if isinstance(step.argval, str)}
        self.imported_late |= {name.partition(".")[0] for name in imported}
