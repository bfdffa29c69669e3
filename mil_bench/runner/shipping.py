"""A model on its way to a worker, which may be on another machine and may hold older code from an earlier run."""

import gc
import io
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from mil_bench import registry
from mil_bench.common.errors import InputError
from mil_bench.common.sources import explain
from mil_bench.plugins.code_hash import file_digests, own_folders
from mil_bench.plugins.copying import CachedFunction
from mil_bench.plugins.imports import Imports, file_of, is_built_in
from mil_bench.plugins.loading import Plugin, fixed_draws
from mil_bench.registry.entry import Entry, describe
from mil_bench.registry.names import users_names_free
from mil_bench.registry.sources import discover


@dataclass(frozen=True)
class Shipment:
    name: str
    version: str
    model: Plugin | bytes | None  # a file, a class that the program itself pickled, or None if built in
    files: dict[str, str | None]  # the digests of the user's files that the worker reads for itself
    folders: list[str]  # where the run would look for those
    run: str = ""  # a worker loads a user's model anew for each run, as it may read files that no hash covers


def _version(entry: Entry) -> str:
    return entry.code.hash if entry.code else entry.revision


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A script's cached function would go by its name, which a worker does not have."""
        if isinstance(value, CachedFunction) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _pickled(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def ship(entry: Entry) -> Shipment:
    plugin = entry.plugin
    if not entry.code or is_built_in(file_of(sys.modules.get(entry.module))):
        return Shipment(entry.name, _version(entry), None, {}, [])
    try:
        model = plugin or _pickled(entry.arguments)
    except Exception as error:
        raise InputError(f"{entry.name} cannot be sent to a worker. {explain(error)}") from None
    carried = plugin.path if plugin else str(Path(file_of(sys.modules["__main__"])).absolute())
    files = {path: content for path, content in entry.code.files.items() if path != carried}
    return Shipment(entry.name, entry.revision, model, files, list(map(str, own_folders())), uuid.uuid4().hex)


_received: dict[str, tuple[Shipment, Entry]] = {}


def _refuse_edits(shipment: Shipment, files: set[str]) -> None:
    for path, content in file_digests(files & shipment.files.keys()).items():
        if content not in (None, shipment.files[path]):
            raise RuntimeError(f"{Path(path).name} has been edited since the run began, or differs on this worker")


def _open(shipment: Shipment) -> Entry:
    if shipment.model is None:
        entry = registry.find(shipment.name)
        if _version(entry) != shipment.version:
            raise RuntimeError(f"this worker has another version of {entry.name} than the run has")
        return entry
    discover()
    with users_names_free():  # an earlier run's models may hold them
        if isinstance(shipment.model, Plugin):
            registry.load_plugin(shipment.model, shipment.folders)
            entry = registry.find(shipment.name)
        else:
            with Imports(shipment.folders).active(), fixed_draws():
                entry = replace(describe(*pickle.loads(shipment.model)), revision=shipment.version)
    _refuse_edits(shipment, set(shipment.files))
    return entry


@contextmanager
def received(shipment: Shipment) -> Iterator[Entry]:
    """The entry, with its imports active. Raises if the code that ran is not the code in the run's key."""
    if shipment.name in _received and _received[shipment.name][0] != shipment:
        del _received[shipment.name]
        gc.collect()  # or cloudpickle would hand back the old class
    if shipment.name not in _received:
        _received[shipment.name] = shipment, _open(shipment)
    entry = _received[shipment.name][1]
    late = entry.imports.late if entry.imports else set()
    late.clear()
    with entry.active():
        yield entry
    try:
        _refuse_edits(shipment, late)
    except RuntimeError:
        del _received[shipment.name]
        raise
    if unseen := sorted(Path(path).name for path in late - shipment.files.keys()):
        raise RuntimeError(
            f"{entry.name} finds {', '.join(unseen)} only as it runs, so stored folds would outlive an edit there. "
            "Import it at the top of the model's file"
        )
