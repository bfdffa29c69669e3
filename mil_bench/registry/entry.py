"""One registered model: its class, its options, its traits and its revision."""

import inspect
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from mil_bench.common.errors import InputError, unknown
from mil_bench.model import MILModel
from mil_bench.model.adapters import TorchMIL
from mil_bench.model.plain import as_model_class
from mil_bench.model.traits import Traits, give_traits
from mil_bench.plugins.code_hash import Code
from mil_bench.plugins.imports import Imports
from mil_bench.plugins.isolation import copy_code, imports_of, refuse_shared_weights
from mil_bench.plugins.loading import Plugin


@dataclass(frozen=True)
class Entry:
    name: str
    given_class: type[nn.Module]
    model_class: type[MILModel]  # the same, unless that is a plain module
    defaults: Mapping[str, Any]  # every option of the constructor
    traits: Traits
    origin: str  # file and line, for messages
    arguments: tuple[Any, ...] = field(repr=False)  # of `describe`, with which a worker makes this entry again
    module: str = ""  # the one that registered it
    revision: str = ""  # the declared number for a built-in model, else "source:" and a hash
    code: Code | None = None  # None for a built-in model
    plugin: Plugin | None = None  # the file that it came from, if that is a plug-in
    imports: Imports | None = None  # those of its plug-in

    @property
    def built_in(self) -> bool:
        """Whether it is one of the suite's pinned models, which are known by a number and not by their code."""
        return self.revision.isdecimal()

    @property
    def stored_revision(self) -> str:
        """That of its records. It is marked where an earlier release stored unsound folds under `revision` itself."""
        held = any(isinstance(value, nn.Module) and value.state_dict() for value in self.defaults.values())
        adapted = issubclass(self.model_class, TorchMIL) and self.model_class.needs_more_than_forward()
        return f"{self.revision}.2" if self.code and (self.code.shares_state or held or adapted) else self.revision

    def hashed(self, ran: Iterable[Path] = ()) -> "Entry":
        """With its code as it is now. Code with no file gets a fresh revision, so it is never served stale results."""
        code = Code.of(self.given_class, self.module, ran)
        return replace(self, code=code, revision="source:" + (code.hash if code.whole else uuid.uuid4().hex[:16]))

    def active(self) -> AbstractContextManager[None]:
        """While this lasts, `import` finds the model's own files."""
        return self.imports.active() if self.imports else nullcontext()

    def create(self, in_dim: int, num_classes: int, **options: Any) -> MILModel:
        """A model that shares nothing with any other. A user's is built from its own copy of their code."""
        if mistyped := sorted(options.keys() - self.defaults.keys()):
            raise unknown(f"{self.name} option", mistyped[0], self.defaults)
        options = {**self.defaults, **options}
        build: Callable[..., MILModel] = self.model_class
        if self.built_in:
            model = build(in_dim, num_classes, **options)
        else:
            with self.active():
                build, options = copy_code(self.name, self.given_class, options, self.module, self.imports)
            with imports_of(build):
                model = build(in_dim, num_classes, **options)
            refuse_shared_weights(model, self.name)
        give_traits(model, self.traits)
        return model


def describe(
    cls: type[nn.Module], name: str, preset: Mapping[str, Any], keywords: dict[str, Any], origin: str
) -> Entry:
    """The entry for a class, with no revision yet. `preset` and `keywords` are the options and traits of `register`."""
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(f"A model must be a subclass of torch.nn.Module ({origin}).")
    parameters = list(inspect.signature(cls).parameters.values())[2:]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    traits = Traits.of(cls, keywords, origin)
    return Entry(
        name=name.lower(),
        given_class=cls,
        model_class=as_model_class(cls),
        defaults={**defaults, **preset},
        traits=replace(traits, display_name=traits.display_name or name),
        origin=origin,
        arguments=(cls, name, preset, keywords, origin),
        imports=Imports.current,
    )
