"""Bags that stay on disk, one .pt, .npy, .h5 or .csv file each."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.dataset import Bags, bag_digest
from mil_bench.data.offsets import Ranges, centred, choose_offsets
from mil_bench.data.readers.checks import (
    as_float32,
    check_limit,
    check_shape,
    checked_bag,
    listing,
    reading,
)
from mil_bench.data.readers.delimited import read_delimited
from mil_bench.data.readers.numbers import read_numbers
from mil_bench.settings.reading import ReadOptions

_LOADING = threading.Lock()  # torch keeps one list of safe types for all threads, and bags are read ahead by a second
_CLOCK_STEP_NS = 2 * 10**9  # a file system may give two writes this close together the same time
_KEYS = {"features": ("features", "feats", "embeddings"), "coords": ("coords", "coordinates")}


class EmptyBag(InputError):
    """A slide in which no patch was found."""


def _numpy_types() -> list[Any]:
    """What unpickling an array of numbers needs, as NumPy 1 and 2 name it. Arrays of objects stay refused."""
    rebuild = np.zeros(0).__reduce__()[0]
    names = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    return [*names, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bhilqBHILQefd"}]


def _csv_bag(path: Path) -> np.ndarray:
    table = read_delimited(path, ReadOptions(), (), header=True)
    columns = [column for column, name in enumerate(table.names) if not name.startswith("Unnamed: ")]
    return read_numbers(table, columns, ReadOptions())


def _matrix(path: Path, stored: Any) -> np.ndarray:
    """Read an array or tensor, once its shape is sound. A vector is one row, and a batch axis is dropped."""
    shape = tuple(stored.shape)
    shape = shape[1:] if len(shape) == 3 and shape[0] == 1 else (1, *shape) if len(shape) == 1 else shape
    if 0 in shape:
        raise EmptyBag(f"{path} is empty: its shape is {tuple(stored.shape)}.")
    check_shape(str(path), shape)
    if hasattr(stored, "detach"):
        stored = stored.detach().to_dense()
        stored = (stored.float() if stored.is_floating_point() and stored.element_size() < 4 else stored).numpy()
    return (np.array(stored) if isinstance(stored, np.memmap) else np.asarray(stored)).reshape(shape)


def _parts(path: Path, content: Any, wanted: Sequence[str]) -> dict[str, np.ndarray]:
    if not isinstance(content, Mapping):
        content = {"features": content}
    keys = {part: next((key for key in _KEYS[part] if key in content), None) for part in _KEYS}
    if keys["features"] is None:
        raise InputError(f"{path} has no 'features'. It holds {listing(content) or 'nothing'}.")
    if len(getattr(content[keys["features"]], "shape", ())) == 1:
        keys["coords"] = None  # a slide's vector may come with the positions of the patches that it sums up
    stored = {part: content[keys[part]] for part in wanted if keys[part] is not None}
    for part, value in stored.items():
        if not hasattr(value, "shape"):
            raise InputError(f"{path} holds a {type(value).__name__} where a matrix of {part} should be.")
    return {part: _matrix(path, value) for part, value in stored.items()}


def _read(path: Path, *wanted: str) -> dict[str, np.ndarray]:
    """Those of `features` and `coords` that are wanted and that the file has."""
    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file"):
        check_limit(path, path.stat().st_size, "bytes in a feature file")
        if suffix == ".csv":
            return _parts(path, _csv_bag(path), wanted)
        if suffix == ".npy":
            return _parts(path, np.load(path, mmap_mode="r", allow_pickle=False), wanted)
        if suffix in (".h5", ".hdf5"):
            import h5py

            with h5py.File(path, "r", locking=False) as file:
                return _parts(path, file, wanted)
        import torch

        try:
            with _LOADING, torch.serialization.safe_globals(_numpy_types()):
                return _parts(path, torch.load(path, map_location="cpu", weights_only=True), wanted)
        except pickle.UnpicklingError:
            raise InputError(
                f"{path} is damaged or holds more than tensors and arrays, and loading other objects could run code. "
                "Save the features as a tensor, as in torch.save(torch.as_tensor(features), path)."
            ) from None


def _coordinates_beside(path: Path) -> Path | None:
    """Slideflow's <id>.index.npz, or torchmil's coords/<id>.npy near the folder of features."""
    places = [f"{path.parent}/{path.stem}.index.npz", *(f"{up}/coords/{path.stem}.npy" for up in path.parents[:3])]
    return next((Path(place) for place in places if os.path.isfile(place) and Path(place) != path), None)


def _read_beside(path: Path) -> np.ndarray:
    with reading(path, "coordinates"):
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            return stored[stored.files[0]]


def _read_bag(path: Path, position_columns: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A file's features as it stores them, and the coordinates that it holds."""
    parts = _read(path, "features", "coords")
    features = parts["features"]
    if not position_columns:
        return features, parts.get("coords")
    if features.shape[1] <= position_columns:
        raise InputError(f"{path} has {features.shape[1]} columns, so --position-columns leaves no feature.")
    return features[:, position_columns:], features[:, position_columns - 2 : position_columns]


@dataclass(frozen=True)
class FileCoordinates:
    paths: tuple[Path | None, ...]  # None for a bag without coordinates
    position_columns: int = 0

    def __getitem__(self, index: int) -> np.ndarray | None:
        if (path := self.paths[index]) is None:
            return None
        if self.position_columns:
            return _read_bag(path, self.position_columns)[1]
        return _read_beside(path) if path.suffix in (".npy", ".npz") else _read(path, "coords").get("coords")


def _state(path: Path) -> tuple[int, ...]:
    with reading(path, "a feature file"):
        status = path.stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


@dataclass(frozen=True)
class FileFacts:
    """What one reading of a sound feature file tells, whichever dataset the file is part of."""

    size: int  # its instances
    width: int
    digest: str
    ranges: Ranges
    coordinates: Path | None = None  # the file that holds them: this one, or one beside it
    misfit_coordinates: str = ""  # the name of a file of coordinates whose shape is not the bag's


def file_facts(path: Path, position_columns: int) -> FileFacts:
    """Read and check one file."""
    features, coords = _read_bag(path, position_columns)
    bag = checked_bag(str(path), features, None)
    facts = FileFacts(len(bag), bag.shape[1], bag_digest(bag), Ranges.of(features))
    if coords is not None:
        if checked_bag(f"{path}, coords", coords, None).shape != (len(bag), 2):
            raise InputError(f"{path} has {len(bag)} instances, but its coords have the shape {coords.shape}.")
        return replace(facts, coordinates=path)
    beside = _coordinates_beside(path)
    if beside and _read_beside(beside).shape != (len(bag), 2):
        return replace(facts, misfit_coordinates=beside.name)
    return replace(facts, coordinates=beside)


_REMEMBERED: ContextVar[Callable[[Path, int], FileFacts] | None] = ContextVar("remembered", default=None)


@contextmanager
def read_once() -> Iterator[None]:
    """Inside it, datasets that share feature files read each of them once. It may be nested."""
    token = _REMEMBERED.set(_REMEMBERED.get() or cache(file_facts))
    try:
        yield
    finally:
        _REMEMBERED.reset(token)


class FileBags(Bags):
    """Reads a bag from its file each time it is asked for. Building it checks every file, one at a time."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self.position_columns = options.position_columns
        kept: list[Path] = []
        sizes, located, width = [], [], None
        self.digests: list[str] = []
        self.empty: list[int] = []  # positions among the given paths
        self.misfit_coordinates: list[str] = []
        self.instance_labels: list[np.ndarray] | None = None
        facts_of = _REMEMBERED.get() or file_facts
        for position, path in enumerate(path.absolute() for path in paths):
            try:
                facts = facts_of(path, self.position_columns)
            except EmptyBag:
                self.empty.append(position)
                continue
            if width not in (None, facts.width):
                raise InputError(f"{path} has {facts.width} features, but the bags before it have {width}.")
            self.ranges: Ranges = Ranges.joined([self.ranges, facts.ranges]) if kept else facts.ranges
            width = facts.width
            kept.append(path)
            sizes.append(facts.size)
            self.digests.append(facts.digest)
            located.append(facts.coordinates)
            if facts.misfit_coordinates:
                self.misfit_coordinates.append(facts.misfit_coordinates)
        if width is None or (self.empty and not options.drop_empty):
            advice = " --drop-empty leaves them out." if width else ""
            raise InputError(
                f"{paths[self.empty[0]]} is empty. So are {len(self.empty):,} of {len(paths):,} files in all: "
                f"{listing((paths[at].name for at in self.empty), 12)}.{advice}"
            )
        self.paths, self.sizes = tuple(kept), np.array(sizes)
        self.width: int = width
        self.offsets = choose_offsets(self.ranges, None, options.like)
        if self.offsets.any():
            self.digests = [bag_digest(self._values(path)) for path in self.paths]
        self.fingerprint = digest(self.digests)
        self._checked: dict[int, tuple[int, ...]] = {}  # how each file stood when its values last matched
        self.coordinates = FileCoordinates(tuple(located), self.position_columns) if any(located) else None

    def _values(self, path: Path) -> np.ndarray:
        features = _read(path, "features")["features"][:, self.position_columns :]
        fits = features.shape[1] == self.width  # unless the file has changed
        return as_float32(str(path), centred(features, self.offsets) if fits else features)

    def __getitem__(self, index: int) -> np.ndarray:
        path = self.paths[index]
        before = _state(path)
        bag = self._values(path)
        if not self._checked.get(index) == before == _state(path):
            if bag_digest(bag) != self.digests[index]:
                raise InputError(
                    f"{path} has changed since the dataset was opened. Start again to use it as it is now."
                )
            if time.time_ns() - before[0] > _CLOCK_STEP_NS:
                self._checked[index] = before
        return bag
