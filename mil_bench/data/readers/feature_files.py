"""Bags that stay on disk, one feature file each."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.dataset import Bags, bag_digest
from mil_bench.data.offsets import Ranges, centred, choose_offsets
from mil_bench.data.readers.arrays import (
    FEATURE_NAMES,
    EmptyBag,
    coordinates_name,
    features_name,
    file_of,
    opened,
    patch_labels_name,
    read_labels,
    read_matrix,
)
from mil_bench.data.readers.checks import as_float32, checked_bag, listing, reading, refuse_files
from mil_bench.data.readers.feature_folders import coordinates_beside
from mil_bench.data.readers.patch_labels import read_patch_labels
from mil_bench.settings.reading import ReadOptions

_CLOCK_STEP_NS = 2 * 10**9  # a file system may give two writes this close together the same time


def _read_features(path: Path) -> np.ndarray:
    with opened(path) as arrays:
        return read_matrix(path, arrays[features_name(path, arrays)])


def _read_coordinates(path: Path) -> np.ndarray:
    """From a feature file, or from a file that holds nothing else."""
    with opened(path) as arrays:
        stored = arrays[coordinates_name(arrays) or next(iter(arrays))]
        try:
            return read_matrix(path, stored)
        except InputError:  # no matrix, so these coordinates fit no bag
            return np.zeros((0, 2))


def _positions(features: np.ndarray, position_columns: int) -> np.ndarray:
    return features[:, position_columns - 2 : position_columns]


@dataclass(frozen=True)
class FileCoordinates:
    paths: tuple[Path | None, ...]  # None for a bag without coordinates
    position_columns: int = 0

    def __getitem__(self, index: int) -> np.ndarray | None:
        if (path := self.paths[index]) is None:
            return None
        if self.position_columns:
            return _positions(_read_features(path), self.position_columns)
        return _read_coordinates(path)


def _state(path: Path) -> tuple[int, ...]:
    with reading(path, "a feature file"):
        status = file_of(path).stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


@dataclass(frozen=True)
class FileFacts:
    """What one reading of a sound feature file tells, whichever dataset the file is part of."""

    size: int  # its instances
    width: int
    digest: str
    ranges: Ranges
    array_name: str  # of its features, with "features" for all the usual names
    coordinates: Path | None  # the file that holds them: this one, or one beside it
    misfit_coordinates: str  # the name of a file of coordinates whose shape is not the bag's
    patch_labels: np.ndarray | None  # those in the file, unchecked


def file_facts(path: Path, position_columns: int, beside: Path | None) -> FileFacts:
    """Read and check one file. `beside` is a file of coordinates, which counts if this one has none."""
    coords = labels = None
    with opened(path) as arrays:
        name = features_name(path, arrays)
        stored = arrays[name]
        features = read_matrix(path, stored)
        # A slide's one vector may come with the positions and the labels of the patches that it sums up.
        if len(getattr(stored, "shape", features.shape)) > 1:
            if found := coordinates_name(arrays):
                coords = read_matrix(path, arrays[found])
            if found := patch_labels_name(arrays):
                labels = read_labels(path, arrays[found])
    if position_columns:
        if features.shape[1] <= position_columns:
            raise InputError(f"{path} has {features.shape[1]} columns, so --position-columns leaves no feature.")
        coords = _positions(features, position_columns)
        features = features[:, position_columns:]
    bag = checked_bag(str(path), features, None)
    size, width = bag.shape

    located, misfit = beside, ""
    if coords is not None:
        if checked_bag(f"{path}, coords", coords, None).shape != (size, 2):
            raise InputError(f"{path} has {size} instances, but its coords have the shape {coords.shape}.")
        located = path
    elif beside and _read_coordinates(beside).shape != (size, 2):
        located, misfit = None, beside.name
    array_name = "features" if name in FEATURE_NAMES else str(name)
    return FileFacts(size, width, bag_digest(bag), Ranges.of(features), array_name, located, misfit, labels)


_REMEMBERED: ContextVar[Callable[..., FileFacts] | None] = ContextVar("remembered", default=None)


@contextmanager
def read_once() -> Iterator[None]:
    """Inside it, datasets that share feature files read each of them once. It may be nested."""
    token = _REMEMBERED.set(_REMEMBERED.get() or cache(file_facts))
    try:
        yield
    finally:
        _REMEMBERED.reset(token)


def _odd_ones(sound: dict[Path, FileFacts]) -> dict[Path, str]:
    """The faults of files that differ from most, in their width or in which array was taken for the features."""
    widths = Counter(facts.width for facts in sound.values())
    names = Counter(facts.array_name for facts in sound.values())
    width, with_width = widths.most_common(1)[0]
    name, with_name = names.most_common(1)[0]
    faults = {}
    for path, facts in sound.items():
        if facts.width != width:
            faults[path] = f"{path} has {facts.width} features, not {width} like {with_width:,} of the files."
        elif facts.array_name != name:
            faults[path] = (
                f"{path} calls its matrix {facts.array_name!r}, not {name!r} like {with_name:,} of the files. "
                "If one encoder made them all, save them under one name."
            )
    return faults


def _survey(paths: Sequence[Path], options: ReadOptions) -> dict[Path, FileFacts]:
    """The facts of the files that are not empty. One refusal names all the bad files."""
    facts_of = _REMEMBERED.get() or file_facts
    folder = Path(options.features).expanduser().absolute() if options.features else None
    sound, faults, empty = {}, {}, []
    for path in paths:
        try:
            sound[path] = facts_of(path, options.position_columns, coordinates_beside(path, folder))
        except EmptyBag:
            empty.append(path)
        except InputError as error:
            faults[path] = str(error)
    if sound:
        faults |= _odd_ones(sound)
    count = len(faults)
    if empty and not (options.drop_empty and sound):
        count += len(empty)
        names = listing((path.name for path in empty), 12)
        advice = " --drop-empty leaves them out." if sound else ""
        problem = f"{empty[0]} is empty. So are {len(empty):,} of {len(paths):,} files in all: {names}.{advice}"
        faults = {empty[0]: problem, **faults}
    refuse_files(faults, f"{count:,} of {len(paths):,} feature files cannot be used")
    return sound


class FileBags(Bags):
    """Reads a bag from its file each time it is asked for. Building it checks every file, one at a time."""

    in_files = True

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        paths = [path.absolute() for path in paths]
        sound = _survey(paths, options)
        self.position_columns = options.position_columns
        self.empty = [position for position, path in enumerate(paths) if path not in sound]
        self.paths = tuple(path for path in paths if path in sound)
        files = [sound[path] for path in self.paths]
        self.sizes = np.array([file.size for file in files])
        self.width = files[0].width
        self.ranges = Ranges.joined(file.ranges for file in files)
        # Equal for bags with the same instances in any order, so that only those are read again to find copies.
        self.outlines = [(file.size, bag_digest(np.stack([file.ranges.low, file.ranges.high]))) for file in files]
        self.offsets = choose_offsets(self.ranges, None, options.like)
        self.digests = [file.digest for file in files]
        if self.offsets.any():
            self.digests = [bag_digest(self._values(path)) for path in self.paths]
        self.fingerprint = digest(self.digests)
        self._checked: dict[int, tuple[int, ...]] = {}  # how each file stood when its values last matched

        located = tuple(file.coordinates for file in files)
        self.coordinates = FileCoordinates(located, self.position_columns) if any(located) else None
        self.misfit_coordinates = [file.misfit_coordinates for file in files if file.misfit_coordinates]
        self.instance_labels: list[np.ndarray] | None = None
        try:
            inside = [file.patch_labels for file in files]
            self.instance_labels = read_patch_labels(self.paths, self.sizes.tolist(), inside, options)
        except InputError:
            if options.like is None:  # new bags are read with the flags of training, whose labels may not be theirs
                raise

    def __getstate__(self) -> dict[str, object]:
        """Workers get the patch labels with the dataset, where they take a quarter of the space."""
        return {**self.__dict__, "instance_labels": None}

    def identity(self, index: int) -> str:
        return f"{self.digests[index]} {self.precision}"

    def _values(self, path: Path) -> np.ndarray:
        features = _read_features(path)[:, self.position_columns :]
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
