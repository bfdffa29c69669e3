"""Bags that stay on disk, one .pt, .npy or .h5 file each."""

import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.data.dataset import bag_digest
from mil_bench.data.readers.checks import as_float32, check_limit, check_shape, checked_bag, listing, reading
from mil_bench.errors import InputError
from mil_bench.text import digest

SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")
_CLOCK_STEP_NS = 2 * 10**9  # a file system may give two writes this close together the same time
_KEYS = {"features": ("features", "feats", "embeddings"), "coords": ("coords", "coordinates")}


def _matrix(path: Path, stored: Any) -> np.ndarray:
    """Read an array or tensor, once its shape is known to be sound. A leading axis of length one is dropped."""
    shape = tuple(stored.shape)
    shape = shape[1:] if len(shape) == 3 and shape[0] == 1 else shape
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
        if suffix == ".npy":
            return _parts(path, np.load(path, mmap_mode="r", allow_pickle=False), wanted)
        if suffix in (".h5", ".hdf5"):
            import h5py

            with h5py.File(path, "r", locking=False) as file:
                return _parts(path, file, wanted)
        import torch

        try:
            return _parts(path, torch.load(path, map_location="cpu", weights_only=True), wanted)
        except pickle.UnpicklingError:
            raise InputError(
                f"{path} is damaged or holds more than tensors, and loading other objects could run code. "
                "Save the features as a tensor, as in torch.save(torch.as_tensor(features), path)."
            ) from None


@dataclass(frozen=True)
class FileCoordinates:
    paths: tuple[Path | None, ...]  # None for a file without coordinates

    def __getitem__(self, index: int) -> np.ndarray | None:
        path = self.paths[index]
        return None if path is None else _read(path, "coords").get("coords")


def _state(path: Path) -> tuple[int, ...]:
    with reading(path, "a feature file"):
        status = path.stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


class FileBags:
    """Reads a bag from its file each time it is asked for. Building it checks every file, one at a time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = tuple(path.absolute() for path in paths)
        sizes, digests, located, width = [], [], [], None
        for path in self.paths:
            parts = _read(path, "features", "coords")
            bag = checked_bag(str(path), parts["features"], width)
            coords = parts.get("coords")
            if coords is not None and checked_bag(f"{path}, coords", coords, None).shape != (len(bag), 2):
                raise InputError(f"{path} has {len(bag)} instances, but its coords have the shape {coords.shape}.")
            width = bag.shape[1]
            sizes.append(len(bag))
            digests.append(bag_digest(bag))
            located.append(None if coords is None else path)
        self.sizes = np.array(sizes)
        self.width: int = bag.shape[1]
        self.fingerprint, self._digests = digest(digests), digests
        self._checked: dict[int, tuple[int, ...]] = {}  # how each file stood when its values last matched
        self.coordinates = FileCoordinates(tuple(located)) if any(located) else None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        path = self.paths[index]
        before = _state(path)
        bag = as_float32(str(path), _read(path, "features")["features"])
        if not self._checked.get(index) == before == _state(path):
            if bag_digest(bag) != self._digests[index]:
                raise InputError(
                    f"{path} has changed since the dataset was opened. Start again to use it as it is now."
                )
            if time.time_ns() - before[0] > _CLOCK_STEP_NS:
                self._checked[index] = before
        return bag

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))
