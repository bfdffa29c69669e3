"""A pickle names the module of its class. Estimators pickled by the first release name one that has since moved."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


def _moved_class(name: str) -> Any:
    if name != "MILClassifier":
        raise AttributeError(name)
    return import_module("mil_bench").MILClassifier


def add_former_modules() -> None:
    """Let `pickle` find the class under its former name. The class, and with it torch, loads only when asked for."""
    for name in ("mil_bench.apply", "mil_bench.apply.estimator"):
        sys.modules[name] = ModuleType(name)
    vars(sys.modules["mil_bench.apply.estimator"])["__getattr__"] = _moved_class
