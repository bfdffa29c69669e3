"""One registered model: its class, its options and what it declares."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from mil_bench.errors import InputError, unknown
from mil_bench.model import MILModel, Output
from mil_bench.registry import declarations
from mil_bench.registry.code_hash import Code
from mil_bench.registry.declarations import Declarations
from mil_bench.registry.imports import Imports
from mil_bench.registry.plain import PlainModel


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

    def create(self, in_dim: int, num_classes: int, **options: Any) -> MILModel:
        for name in options.keys() - self.defaults.keys():
            raise unknown(f"{self.name} option", name, self.defaults)
        build: Callable[..., MILModel] = self.model_class
        with self.active():
            return build(in_dim, num_classes, **{**self.defaults, **options})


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
    base = cls if issubclass(cls, MILModel) else PlainModel
    if base is not cls:
        own = {trait: getattr(cls, trait) for trait in MILModel.__annotations__ if hasattr(cls, trait)}
        traits = {**own, **traits, "module_class": cls}
    if imports := Imports.current:

        def call(model: MILModel, bags: Any) -> Output:  # for an import inside `forward`
            with imports.active():
                return base.__call__(model, bags)

        traits["__call__"] = call
    model_class = type(cls.__name__, (base,), traits) if traits else base
    arguments = (cls, name, preset, keywords, origin)
    return Entry(name.lower(), cls, model_class, {**defaults, **preset}, declared, origin, arguments, imports=imports)
