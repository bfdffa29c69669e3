"""What one reading of a feature file tells, and how that is kept for as long as the file stays as it is."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.cache import Entry, Fields
from mil_bench.data.dataset import bag_digest, outline_of
from mil_bench.data.offsets import Ranges, centred
from mil_bench.data.readers.arrays import (
    FEATURE_NAMES,
    HDF5,
    EmptyBag,
    coordinates_name,
    features_name,
    file_of,
    lies_elsewhere,
    opened,
    patch_labels_name,
    precision_of,
    read_labels,
    read_matrix,
)
from mil_bench.data.readers.checks import checked_bag, reading
from mil_bench.data.summaries import Moments, norms_of, sketch_of

_CLOCK_STEP_NS = 2 * 10**9  # a file system may give two writes this close together the same time

State = tuple[int, ...]  # a file's ctime, mtime, size and inode. No program can set the ctime back.


def state_of(path: Path) -> State:
    with reading(path, "a feature file"):
        status = file_of(path).stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def is_settled(state: State) -> bool:
    """Whether any write from now on would change this state. Ask before reading the file."""
    return time.time_ns() - state[0] > _CLOCK_STEP_NS


def read_coordinates(path: Path, position_columns: int = 0) -> np.ndarray:
    """From a feature file, or from a file that holds nothing else."""
    with opened(path, mapped=True) as arrays:
        if position_columns:
            return _positions(read_matrix(path, arrays[features_name(path, arrays)]), position_columns).copy()
        stored = arrays[coordinates_name(arrays) or next(iter(arrays))]
        try:
            return read_matrix(path, stored).copy()
        except InputError:  # no matrix, so these coordinates fit no bag
            return np.zeros((0, 2))


def _positions(features: np.ndarray, position_columns: int) -> np.ndarray:
    return features[:, position_columns - 2 : position_columns]


@dataclass(frozen=True)
class FileFacts:
    """What one reading of a sound feature file tells, whichever dataset the file is part of."""

    size: int  # its instances
    width: int
    precision: str
    digest: str
    outline: str
    ranges: Ranges
    norms: np.ndarray  # see `norms_of`
    array_name: str  # of its features, with "features" for all the usual names
    coordinates: str  # their digest, if it has any
    uses_beside: bool  # whether they are those of the file beside it
    misfit_coordinates: str  # the name of a file of coordinates whose shape is not the bag's
    patch_labels: np.ndarray | None  # those in the file, unchecked
    linked: bool  # whether other files hold some of its arrays, so that its own state tells nothing
    state: State | None = None  # in which the file is known to hold these values


@dataclass(frozen=True)
class Request:
    """A feature file, and all else that its facts depend on."""

    path: Path
    position_columns: int
    beside: Path | None = None  # a file of coordinates, which counts if this one has none
    offsets: tuple[float, ...] | None = None

    @property
    def key(self) -> str:
        return f"{self.path} {self.position_columns} {bool(self.offsets)}"

    def summary_entry(self, digest: str) -> Entry:
        """Apart from the facts, as it is large and few need it. It holds for those values, whatever the state."""
        return Entry(f"summary {self.key}", digest)


def summarised(bag: np.ndarray) -> Fields:
    return {"sketch": sketch_of(bag), **vars(Moments.of(bag))}


def file_facts(request: Request) -> tuple[FileFacts, Fields]:
    """Read and check one file, for its facts and its summary."""
    path, position_columns, beside = request.path, request.position_columns, request.beside
    coords = labels = None
    with opened(path, mapped=True) as arrays:
        name = features_name(path, arrays)
        stored = arrays[name]
        features = read_matrix(path, stored)
        precision = precision_of(stored)
        used = (name, coordinates_name(arrays), patch_labels_name(arrays)) if hasattr(stored, "chunks") else ()
        linked = any(lies_elsewhere(path, arrays[each]) for each in used if each)
        # A slide's one vector may come with the positions and the labels of the patches that it sums up.
        if len(getattr(stored, "shape", features.shape)) > 1:
            if found := coordinates_name(arrays):
                coords = read_matrix(path, arrays[found])
            if found := patch_labels_name(arrays):
                labels = read_labels(path, arrays[found])
                labels = labels.copy() if labels.dtype.kind in "biuf" else np.array(["not a number"])
    if position_columns:
        if features.shape[1] <= position_columns:
            raise InputError(f"{path} has {features.shape[1]} columns, so --position-columns leaves no feature.")
        coords = _positions(features, position_columns)
        features = features[:, position_columns:]
    if request.offsets and len(request.offsets) == features.shape[1]:
        features, precision = centred(features, np.array(request.offsets)), "float32"
    bag = checked_bag(str(path), features, None)
    size, width = bag.shape

    uses_beside, misfit = False, ""
    if coords is not None:
        if checked_bag(f"{path}, coords", coords, None).shape != (size, 2):
            raise InputError(f"{path} has {size} instances, but its coords have the shape {coords.shape}.")
    elif beside:
        coords = read_coordinates(beside)
        uses_beside = coords.shape == (size, 2) and coords.dtype.kind in "biuf"
        if not uses_beside:
            coords, misfit = None, beside.name
    summary = summarised(bag)
    facts = FileFacts(
        size=size,
        width=width,
        precision=precision,
        digest=bag_digest(bag),
        outline=outline_of(size, summary["sketch"]),
        ranges=Ranges.of(summary["sketch"] if np.can_cast(features.dtype, np.float32) else features),
        norms=norms_of(bag),
        array_name="features" if name in FEATURE_NAMES else str(name),
        coordinates="" if coords is None else bag_digest(coords),
        uses_beside=uses_beside,
        misfit_coordinates=misfit,
        patch_labels=labels,
        linked=linked,
    )
    return facts, summary


def _states(request: Request) -> list[State]:
    return [state_of(path) for path in (request.path, request.beside) if path]


def _entry(request: Request, states: list[State]) -> Entry:
    offsets = np.array(request.offsets).tobytes().hex() if request.offsets else ""
    return Entry(f"facts {request.key}", f"{states} {request.beside} {offsets}")


def cached_facts(request: Request) -> FileFacts | None:
    """Those of an earlier reading, if the file and the one beside it are as they were. It may raise EmptyBag."""
    states = _states(request)
    if (fields := _entry(request, states).load()) is None:
        return None
    if not fields:
        raise EmptyBag(f"{request.path} is empty.")
    ranges = Ranges(*fields.pop("ranges"))
    return FileFacts(**fields, ranges=ranges, state=states[0])


def fresh_facts(request: Request) -> FileFacts:
    """Read the file. What it tells is kept, unless the file might have changed meanwhile with no trace in its state."""
    states = _states(request)
    entry, settled = _entry(request, states), all(map(is_settled, states))
    try:
        facts, summary = file_facts(request)
    except EmptyBag:
        if settled and _states(request) == states and request.path.suffix.lower() not in HDF5:  # which may link
            entry.save({})
        raise
    if _states(request) != states:
        return facts
    request.summary_entry(facts.digest).save(summary)
    if facts.linked or not settled:
        return facts
    fields = {name: value for name, value in vars(facts).items() if name != "state"}
    entry.save(fields | {"ranges": np.stack([facts.ranges.low, facts.ranges.high])})
    return replace(facts, state=states[0])
