"""MIL Bench: multi-instance learning models compared in one harness.

The public names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import Any

from mil_bench.store.pickles import add_former_modules

__version__ = "0.1.0"

_HOMES = {
    "Batch": "batches.batch",
    "BagSet": "batches.bagset",
    "Dataset": "data.dataset",
    "InputError": "common.errors",
    "InputLinear": "layers.basic",
    "MILClassifier": "prediction.estimator",
    "MILRegressor": "prediction.estimator",
    "MILModel": "model",
    "Output": "model",
    "Record": "store.record",
    "TorchMIL": "model.adapters",
    "TrainingFold": "model",
    "check_model": "checks.contract",
    "create_model": "registry",
    "list_models": "registry",
    "load_dataset": "data.loading",
    "load_results": "store.folder",
    "register": "registry",
    "register_metric": "metrics",
    "run": "runner.run",
    "scores": "report.exports",
}
__all__ = list(_HOMES)

add_former_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mil_bench' has no attribute {name!r}")
    return getattr(import_module(f"mil_bench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
