"""One registered model: its class, its options and what it declares."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from mil_bench.common.errors import InputError, unknown
from mil_bench.common.sources import explain, is_library
from mil_bench.model import MILModel
from mil_bench.model.adapters import TorchMIL
from mil_bench.plugins.code_hash import Code
from mil_bench.plugins.copying import Copier
from mil_bench.plugins.imports import Imports, file_of, is_built_in, own_modules
from mil_bench.registry import declarations
from mil_bench.registry.declarations import Declarations
from mil_bench.registry.plain import PlainModel

_CALLED_BY_THE_HARNESS = (
    "__call__",
    "fit",
    "parameter_groups",
    "plan_epoch",
    "accumulate",
    "predict",
    "finish",
    "restore",
)
_given_out = WeakIdKeyDictionary()  # the tensors of users' models, each with its count of changes when it was built


@dataclass(frozen=True)
class Entry:
    name: str
    given_class: type[nn.Module]
    model_class: type[MILModel]
    defaults: Mapping[str, Any]  # every option of the constructor
    declared: Declarations
    origin: str  # file and line, for messages
    arguments: tuple[Any, ...] = field(repr=False)  # of `describe`, with which a worker makes this entry again
    module: str = ""  # the one that registered it
    revision: str = ""  # the declared number for a built-in model, else "source:" and a hash
    code: Code | None = None  # None for a built-in model
    imports: Imports | None = None  # those of its plug-in

    def active(self) -> AbstractContextManager[None]:
        """While this lasts, `import` finds the model's own files."""
        return self.imports.active() if self.imports else nullcontext()

    @property
    def stored_revision(self) -> str:
        """That of its records. It is marked where an earlier release stored unsound folds under `revision` itself."""
        held = any(isinstance(value, nn.Module) and value.state_dict() for value in self.defaults.values())
        adapted = issubclass(self.model_class, TorchMIL) and self.model_class.needs_more_than_forward()
        return f"{self.revision}.2" if self.code and (self.code.shares_state or held or adapted) else self.revision

    def create(self, in_dim: int, num_classes: int, **options: Any) -> MILModel:
        """A model that shares nothing with any other. A user's is built from its own copy of their code."""
        for name in options.keys() - self.defaults.keys():
            raise unknown(f"{self.name} option", name, self.defaults)
        build: Callable[..., MILModel] = self.model_class
        if self.revision.isdecimal():
            return build(in_dim, num_classes, **{**self.defaults, **options})
        with self.active():
            build, options, imports = self._copied({**self.defaults, **options})
        with imports.active() if imports else nullcontext():
            model = build(in_dim, num_classes, **options)
        _refuse_shared_weights(model, self.name)
        return model

    def _copied(self, options: dict[str, Any]) -> tuple[type[MILModel], dict[str, Any], Imports | None]:
        """Copies of the model's class and options, and the imports under which their code finds the copies."""
        homes = {self.given_class.__module__, self.module}
        installed = {name.partition(".")[0] for name in homes if is_library(file_of(sys.modules.get(name)))}
        installed -= {"torch", "mil_bench", *sys.stdlib_module_names}
        copier = Copier(installed | ({self.module} if is_built_in(file_of(sys.modules.get(self.module))) else set()))
        try:
            arguments, options = copier.copy((self.arguments, options))
            modules = own_modules(installed | (self.imports.taken if self.imports else set()))
            copier.copy(list(modules.values()) if self.imports else [])
            copier.copy_late_imports(modules)
        except Exception as error:
            raise InputError(
                f"{self.name} holds something that cannot be copied for each fold. Build it in __init__. "
                + explain(error)
            ) from None
        model_class = describe(*arguments).model_class
        if not self.imports and not copier.imported_late:
            return model_class, options, None
        modules = {name: copier.modules.get(name, module) for name, module in modules.items()}
        imports = (self.imports or Imports([])).with_modules(modules, installed)
        methods = {name: _under(imports, getattr(model_class, name)) for name in _CALLED_BY_THE_HARNESS}
        return type(model_class.__name__, (model_class,), {**methods, "_imports": imports}), options, imports


def _under(imports: Imports, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        with imports.active():
            return method(*arguments, **keywords)

    return call


def imports_of(model: MILModel) -> AbstractContextManager[None]:
    """Each call of a user's model switches to its own imports. Inside this, that is done once for them all."""
    imports: Imports | None = getattr(type(model), "_imports", None)
    return imports.active() if imports else nullcontext()


def _refuse_shared_weights(model: MILModel, name: str) -> None:
    """Libraries are not copied, so one of them may still hand the same layer to every model."""
    for place, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if not is_lazy(tensor) and tensor.is_inference():  # it cannot learn, and counts no changes
            continue
        if tensor in _given_out and (tensor.requires_grad or tensor._version != _given_out[tensor]):
            raise InputError(
                f"{name} shares {place} with an earlier model, so it would learn from the test bags of other folds. "
                "An installed package keeps that layer. Take copy.deepcopy of it in __init__."
            )
        _given_out[tensor] = tensor._version


def describe(
    cls: type[nn.Module], name: str, preset: Mapping[str, Any], keywords: dict[str, Any], origin: str
) -> Entry:
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(f"A model must be a subclass of torch.nn.Module ({origin}).")
    known = [*MILModel.__annotations__, *declarations.NAMES]
    for keyword in keywords.keys() - known:
        raise unknown("trait", keyword, known, f"({origin})")
    parameters = list(inspect.signature(cls).parameters.values())[2:]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    traits = {trait: value for trait, value in keywords.items() if trait in MILModel.__annotations__}
    if not vars(cls).get("display_name"):
        traits.setdefault("display_name", name)
    declared = Declarations.of(cls, keywords, origin)
    if declared.variant_of:
        traits["variant"] = True
    if declared.without_classes is not None:
        traits["without_classes"] = declared.without_classes
    base = cls if issubclass(cls, MILModel) else PlainModel
    if base is not cls:
        own = {trait: getattr(cls, trait) for trait in MILModel.__annotations__ if hasattr(cls, trait)}
        traits = {**own, **traits, "module_class": cls}
    model_class = type(cls.__name__, (base,), traits) if traits else base
    arguments = (cls, name, preset, keywords, origin)
    return Entry(
        name.lower(), cls, model_class, {**defaults, **preset}, declared, origin, arguments, imports=Imports.current
    )
