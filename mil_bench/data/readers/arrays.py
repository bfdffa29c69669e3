"""The arrays in a slide's file, and which of them are its features, its coordinates and its patch labels."""

import math
import pickle
import re
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import check_limit, check_shape, listing, reading
from mil_bench.data.readers.columns import INSTANCE_LABEL_NAMES
from mil_bench.data.readers.delimited import read_delimited
from mil_bench.data.readers.numbers import read_numbers
from mil_bench.data.readers.table import name_key, name_keys
from mil_bench.settings.reading import ReadOptions

HDF5 = (".h5", ".hdf5")
FEATURE_NAMES = ("features", "feats", "embeddings")
COORDINATE_NAMES = ("coords", "coordinates")
_PATCH_LABEL_NAMES = INSTANCE_LABEL_NAMES | name_keys("patch_labels tile_labels inst_labels y_inst")
_NO_FEATURES = re.compile(r"coord|position|location|label|annot|mask|target|^(pos|locs?|xy|y|yinst)$")
_LOADING = threading.Lock()  # torch keeps one list of safe types for all threads
_MAPPED_FROM_BYTES = 2**20
_CHUNKS_BELOW = 0.25  # the share of an HDF5 matrix from which it is quicker to read all of it

Arrays = Mapping[Any, Any]  # by name. Those of an .h5 or .npy file stay on disk until they are read.


class EmptyBag(InputError):
    """A slide in which no patch was found."""


def file_of(path: Path) -> Path:
    """The file on disk. The slide `a` of a file that holds a whole cohort has the path cohort.h5/a.h5."""
    return path.parent if path.parent.suffix.lower() in HDF5 and path.parent.is_file() else path


def open_hdf5(path: Path) -> Any:
    """Without a lock, which network drives refuse. HDF5 allows that unless this process has the file open with one."""
    import h5py

    try:
        return h5py.File(path, "r", locking=False)
    except OSError:
        return h5py.File(path, "r")


def lies_elsewhere(path: Path, stored: Any) -> bool:
    """Whether an HDF5 file only links to this array, whose values can then change while that file does not."""
    if not hasattr(stored, "is_virtual"):
        return False
    return bool(stored.is_virtual or stored.external or Path(stored.file.filename) != file_of(path))


def _numpy_types() -> list[Any]:
    """What unpickling arrays and scalars needs, as NumPy 1 and 2 name it. Arrays of objects stay refused."""
    builders = {"_reconstruct": np.zeros(0).__reduce__()[0], "scalar": np.float64(0).__reduce__()[0]}
    names = [(builders[name], f"numpy.{core}.multiarray.{name}") for name in builders for core in ("core", "_core")]
    return [*names, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bhilqBHILQefdSU"}]


def _can_be_mapped(path: Path) -> bool:
    """Whether a .pt file is large enough to gain by it, and is as torch now saves them: an uncompressed archive."""
    if path.stat().st_size < _MAPPED_FROM_BYTES or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())


def _load_torch(path: Path, mapped: bool) -> Any:
    import torch

    mapped = mapped and _can_be_mapped(path)
    try:
        with _LOADING, torch.serialization.safe_globals(_numpy_types()):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds more than tensors and arrays, and loading other objects could run code. "
            "Save the features as a tensor, as in torch.save(torch.as_tensor(features), path)."
        ) from None


def _load_csv(path: Path) -> np.ndarray:
    table = read_delimited(path, ReadOptions(), (), header=True)
    columns = [column for column, name in enumerate(table.names) if not name.startswith("Unnamed: ")]
    return read_numbers(table, columns, ReadOptions())


@contextmanager
def opened(path: Path, unnamed: str = "features", mapped: bool = False) -> Iterator[Arrays]:
    """A file's arrays. If it is just one array, that gets the name `unnamed`.

    With `mapped`, tensors stay on disk too. They would follow later changes to the file, so copy whatever is kept.
    """

    def named(content: Any) -> Arrays:
        return content if isinstance(content, Mapping) else {unnamed: content}

    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file"):
        if file_of(path) != path:
            with open_hdf5(path.parent) as cohort:
                yield named(cohort[path.stem])
            return
        check_limit(path, path.stat().st_size, "bytes in a feature file")
        if suffix in HDF5:
            with open_hdf5(path) as file:
                yield file
        elif suffix == ".npz":
            with path.open("rb") as packed:
                yield named(np.load(packed, allow_pickle=False))
        elif suffix == ".npy":
            yield named(np.load(path, mmap_mode="r", allow_pickle=False))
        else:
            yield named(_load_csv(path) if suffix == ".csv" else _load_torch(path, mapped))


def precision_of(stored: Any) -> str:
    """Either kind of half precision, if all its values are stored in that, and otherwise "float32"."""
    parts = stored if isinstance(stored, list | tuple) else [stored]
    names = {getattr(part.dtype, "name", str(part.dtype)).removeprefix("torch.") for part in parts}
    return names.pop() if names in ({"float16"}, {"bfloat16"}) else "float32"


def as_array(stored: Any, keep_half: bool = False) -> np.ndarray:
    """A tensor of fewer bits comes in float32. With `keep_half`, one in float16 does not."""
    if hasattr(stored, "detach"):
        stored = stored.detach().to_dense()
        is_narrow = stored.is_floating_point() and stored.element_size() < 4
        if is_narrow and not (keep_half and precision_of(stored) == "float16"):
            stored = stored.float()
        stored = stored.numpy()
    return np.array(stored) if isinstance(stored, np.memmap) else np.asarray(stored)


def _stacked(path: Path, rows: list[Any] | tuple[Any, ...]) -> np.ndarray:
    """A list of vectors. One of matrices is refused, as they may be batches, augmented copies or other things."""
    if not rows:
        raise EmptyBag(f"{path} is empty.")
    shapes = {tuple(getattr(row, "shape", ())) for row in rows}
    if len(shapes) > 1 or not all(shape and math.prod(shape[:-1]) == 1 for shape in shapes):
        raise InputError(
            f"{path} holds a list whose items have the shapes {listing(sorted(shapes))}. A list is a bag if its items "
            "are vectors of one length. Save one matrix, with a row for each instance."
        )
    return np.stack([as_array(row).ravel() for row in rows])


def _hdf5_rows(stored: Any, rows: np.ndarray) -> np.ndarray:
    """By a memory map if the values lie in one piece. Otherwise by chunks, if that leaves most of them unread."""
    import h5py

    size, width = stored.shape[-2:]
    start = stored.id.get_offset()
    if start is not None and stored.id.get_type() == h5py.h5t.py_create(stored.dtype):
        return np.asarray(np.memmap(stored.file.filename, stored.dtype, "r", start, (size, width))[rows])
    height = stored.chunks[-2] if stored.chunks else size
    if not 0 < len(rows) * height < _CHUNKS_BELOW * size:
        return np.asarray(stored).reshape(size, width)[rows]
    # Given a list of rows, HDF5 takes three times as long.
    return np.stack([stored[(0, row) if stored.ndim == 3 else row] for row in rows.tolist()])


def _rows_of(stored: Any, rows: np.ndarray) -> Any:
    """A copy of these rows of a matrix, which may have a batch axis. As little else as possible is read."""
    if hasattr(stored, "chunks"):
        return _hdf5_rows(stored, rows)
    matrix = stored.detach().to_dense() if hasattr(stored, "detach") else np.asarray(stored)
    return matrix[0, rows] if matrix.ndim == 3 else matrix[rows]


def read_matrix(path: Path, stored: Any, rows: np.ndarray | None = None, keep_half: bool = False) -> np.ndarray:
    """Read a matrix, or some `rows`, once its shape is sound. A vector is one row, and a batch axis is dropped."""
    if isinstance(stored, list | tuple):
        stored = _stacked(path, stored)
    if not hasattr(stored, "shape"):
        raise InputError(f"{path} holds a {type(stored).__name__} where a matrix should be.")
    shape = tuple(stored.shape)
    shape = shape[1:] if len(shape) == 3 and shape[0] == 1 else (1, *shape) if len(shape) == 1 else shape
    if 0 in shape:
        raise EmptyBag(f"{path} is empty: its shape is {tuple(stored.shape)}.")
    check_shape(str(path), shape)
    if rows is None:
        return as_array(stored, keep_half).reshape(shape)
    if len(stored.shape) == 1:
        return as_array(stored, keep_half).reshape(shape)[rows]
    return as_array(_rows_of(stored, rows), keep_half)


def _may_be_features(name: Any, arrays: Arrays) -> bool:
    """Whether an array is a matrix, and neither its name nor its few columns of integers mark it as something else."""
    if _NO_FEATURES.search(name_key(str(name))):
        return False
    stored = arrays[name]
    if isinstance(stored, list | tuple):
        return bool(stored) and len(getattr(stored[0], "shape", ())) > 0
    shape = list(getattr(stored, "shape", None) or ())
    is_matrix = len(shape) == 2 or (len(shape) == 3 and shape[0] == 1)
    return is_matrix and (shape[-1] > 4 or "float" in str(stored.dtype))


def feature_names(arrays: Arrays) -> list[Any]:
    """The array with a usual name for features, or else all that could be them."""
    usual = [name for name in FEATURE_NAMES if name in arrays]
    return usual[:1] or [name for name in arrays if _may_be_features(name, arrays)]


def features_name(path: Path, arrays: Arrays) -> Any:
    names = feature_names(arrays)
    if not names:
        raise InputError(f"{path} has no matrix of features. It holds {listing(arrays, 12) or 'nothing'}.")
    if len(names) > 1:
        raise InputError(
            f"{path} has {len(names)} matrices that could be its features: {listing(names, 12)}. "
            "Save the one to use under the name 'features'."
        )
    return names[0]


def coordinates_name(arrays: Arrays) -> str | None:
    return next((name for name in COORDINATE_NAMES if name in arrays), None)


def patch_labels_name(arrays: Arrays) -> Any:
    """A plain `labels` does not count, as it may be the slide's label or a clustering."""
    return next((name for name in arrays if name_key(str(name)) in _PATCH_LABEL_NAMES), None)


def read_labels(path: Path, stored: Any) -> np.ndarray:
    """Labels as they are stored, without axes of length one."""
    check_limit(path, math.prod(getattr(stored, "shape", ())), "values in a bag")
    return np.atleast_1d(as_array(stored).squeeze())
