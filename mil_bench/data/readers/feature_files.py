"""Bags that stay on disk, one feature file each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.cache import Entry, Fields
from mil_bench.data.dataset import Bags, bag_digest
from mil_bench.data.offsets import Ranges, as_field, centred, choose_offsets
from mil_bench.data.readers.arrays import features_name, opened, read_matrix
from mil_bench.data.readers.checks import as_float32
from mil_bench.data.readers.feature_folders import coordinates_beside
from mil_bench.data.readers.file_facts import Request, is_settled, read_coordinates, state_of, summarised
from mil_bench.data.readers.patch_labels import read_patch_labels
from mil_bench.data.readers.survey import read_once, survey
from mil_bench.data.summaries import Moments
from mil_bench.settings.reading import ReadOptions

__all__ = ["FileBags", "FileCoordinates", "read_once"]


def _changed(path: Path) -> InputError:
    return InputError(f"{path} has changed since the dataset was opened. Start again to use it as it is now.")


def _source(paths: Sequence[Path | None], position_columns: int, digests: Sequence[str | None]) -> Entry:
    return Entry(digest([list(map(str, paths)), position_columns], 32), digest(digests, 32))


@dataclass(frozen=True)
class FileCoordinates:
    paths: tuple[Path | None, ...]  # None for a bag without coordinates
    digests: tuple[str | None, ...]
    position_columns: int = 0

    @property
    def source(self) -> Entry:
        return _source(self.paths, self.position_columns, self.digests)

    def __getitem__(self, index: int) -> np.ndarray | None:
        if (path := self.paths[index]) is None:
            return None
        spots = read_coordinates(path, self.position_columns)
        if bag_digest(spots) != self.digests[index]:
            raise _changed(path)
        return spots


class FileBags(Bags):
    """Reads a bag from its file each time it is asked for. Building it checks each file that the cache does not know.

    The files' moments stay in the cache, where a worker finds them: they are too large to send with every fold.
    """

    in_files = True

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        paths = [path.absolute() for path in paths]
        folder = Path(options.features).expanduser().absolute() if options.features else None
        self.position_columns = options.position_columns
        requests = [Request(path, self.position_columns, coordinates_beside(path, folder)) for path in paths]
        sound = survey(requests, options.drop_empty)
        self.empty = [position for position, path in enumerate(paths) if path not in sound]
        requests = [request for request in requests if request.path in sound]
        self.paths = tuple(request.path for request in requests)
        files = [sound[path] for path in self.paths]
        self.ranges = Ranges.joined(file.ranges for file in files)
        self.offsets = choose_offsets(self.ranges, None, options.like)
        self._offsets = as_field(self.offsets)
        if self._offsets:  # they follow from all the files, whose values are only now known
            again = survey(
                [Request(each.path, self.position_columns, each.beside, self._offsets) for each in requests], False
            )
            files = [again[path] for path in self.paths]

        self.sizes = np.array([file.size for file in files])
        self.width = files[0].width
        if len({file.precision for file in files}) == 1:
            self.precision = files[0].precision
        self.digests = [file.digest for file in files]
        self.fingerprint = digest(self.digests)
        self.source = _source(self.paths, self.position_columns, self.digests)
        self._outlines = [file.outline for file in files]
        self._norms = np.array([file.norms for file in files])
        self._checked = [file.state for file in files]  # how each file stood when its values last matched
        self._linked = [file.linked for file in files]  # whose state says nothing of their values

        self.coordinates = None
        if any(file.coordinates for file in files):
            located = tuple(
                request.beside if file.uses_beside else request.path if file.coordinates else None
                for request, file in zip(requests, files, strict=True)
            )
            digests = tuple(file.coordinates or None for file in files)
            self.coordinates = FileCoordinates(located, digests, self.position_columns)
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

    def outline(self, index: int) -> str:
        return self._outlines[index]

    def norms(self, index: int) -> np.ndarray:
        return np.asarray(self._norms[index])

    def _summary(self, index: int) -> Fields:
        entry = Request(self.paths[index], self.position_columns, None, self._offsets).summary_entry(
            self.digests[index]
        )
        if (summary := entry.load()) is None:
            summary = summarised(self[index])
            entry.save(summary)
        return summary

    def sketch(self, index: int) -> np.ndarray:
        return np.asarray(self._summary(index)["sketch"])

    def moments(self, index: int) -> Moments:
        summary = self._summary(index)
        return Moments(summary["count"], summary["mean"], summary["deviations"], summary["nonzeros"])

    def _values(self, path: Path, rows: np.ndarray | None, keep_half: bool) -> np.ndarray:
        with opened(path, mapped=rows is not None) as arrays:
            features = read_matrix(path, arrays[features_name(path, arrays)], rows, keep_half)
        features = features[:, self.position_columns :]
        if features.shape[1] == self.width:  # unless the file has changed
            features = centred(features, self.offsets)
        if keep_half and features.dtype.name == "float16":
            return np.ascontiguousarray(features, dtype=np.float16)
        return as_float32(str(path), features)

    def _read(self, index: int, rows: np.ndarray | None, keep_half: bool) -> np.ndarray:
        """A file that is not as it stood when its values last matched is read whole, and hashed."""
        path = self.paths[index]
        state = state_of(path)
        if state == self._checked[index]:
            values = self._values(path, rows, keep_half)
            if state_of(path) == state:
                return values
        settled = is_settled(state)
        bag = self._values(path, None, keep_half)
        if bag_digest(bag) != self.digests[index]:
            raise _changed(path)
        if settled and not self._linked[index]:
            self._checked[index] = state
        return bag if rows is None else bag[rows]

    def stored(self, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        return self._read(index, rows, keep_half=True)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._read(index, None, keep_half=False)
