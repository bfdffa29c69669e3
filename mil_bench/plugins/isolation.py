"""Each of a user's models is built from its own copy of their code, and runs under imports that find that copy."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from mil_bench.common.errors import InputError
from mil_bench.common.sources import explain, is_library
from mil_bench.model import MILModel
from mil_bench.model.plain import as_model_class
from mil_bench.plugins.copying import Copier
from mil_bench.plugins.imports import Imports, file_of, is_built_in, own_modules

# What the harness calls: the model itself, and its hooks.
_METHODS = ("__call__", "fit", "parameter_groups", "plan_epoch", "accumulate", "predict", "finish", "restore")
_given_out = WeakIdKeyDictionary()  # the tensors of users' models, each with its count of changes when it was built


def _under(imports: Imports, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        with imports.active():
            return method(*arguments, **keywords)

    return call


def copy_code(
    name: str, cls: type[nn.Module], options: dict[str, Any], registered_in: str, imports: Imports | None
) -> tuple[type[MILModel], dict[str, Any]]:
    """Copies of a model's class and options. `imports` are those of its plug-in, if it has one, and are active."""
    homes = {cls.__module__, registered_in}
    installed = {home.partition(".")[0] for home in homes if is_library(file_of(sys.modules.get(home)))}
    installed -= {"torch", "mil_bench", *sys.stdlib_module_names}
    in_baselines = is_built_in(file_of(sys.modules.get(registered_in)))
    copier = Copier(installed | {registered_in} if in_baselines else installed)
    try:
        cls, options = copier.copy((cls, options))
        modules = own_modules(installed | imports.taken if imports else installed)
        if imports:
            copier.copy(list(modules.values()))
        copier.copy_late_imports(modules)
    except Exception as error:
        raise InputError(
            f"{name} holds something that cannot be copied for each fold. Build it in __init__. {explain(error)}"
        ) from None
    model_class = as_model_class(cls)
    if not imports and not copier.imported_late:
        return model_class, options
    copies = {key: copier.modules.get(key, module) for key, module in modules.items()}
    imports = (imports or Imports([])).with_modules(copies, installed)
    methods = {method: _under(imports, getattr(model_class, method)) for method in _METHODS}
    return type(model_class.__name__, (model_class,), {**methods, "_imports": imports}), options


def imports_of(model: MILModel | type[MILModel]) -> AbstractContextManager[None]:
    """Each call of a user's model switches to its own imports. Inside this, that is done once for them all."""
    imports: Imports | None = getattr(model if isinstance(model, type) else type(model), "_imports", None)
    return imports.active() if imports else nullcontext()


def refuse_shared_weights(model: MILModel, name: str) -> None:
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
