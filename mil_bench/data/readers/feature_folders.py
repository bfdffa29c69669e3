"""Which feature files a folder holds, under which ids, and the files of coordinates that go with them."""

import os
from collections import defaultdict
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.data.readers.arrays import COORDINATE_NAMES, FEATURE_NAMES, HDF5, feature_names, open_hdf5, opened
from mil_bench.data.readers.checks import listing, reading
from mil_bench.data.readers.names import FILE_IN_FOLDER, SUFFIXES, bare_name

_SLIDEFLOW_COORDINATES = ".index.npz"


def _slides_in(cohort: Path) -> dict[str, list[Path]]:
    """The groups or arrays of one .h5 file, each as if it were a file in a folder."""
    with reading(cohort, "an .h5 file"), open_hdf5(cohort) as file:
        names = list(file)
    if set(names) & {*FEATURE_NAMES, *COORDINATE_NAMES}:
        raise InputError(
            f"{cohort} holds {listing(names)}, so it is one slide, not a group for each. Give the folder that it is in."
        )
    return {name: [cohort / f"{name}.h5"] for name in names}


def _holds_only_coordinates(folder: Path) -> bool:
    """Whether a folder's .h5 files have no features. One step wrote them all, so the first sound one tells."""
    for path in sorted(folder.glob("[!.]*.h5")):
        try:
            with opened(path) as arrays:
                if len(arrays):
                    return not feature_names(arrays)
        except InputError:
            continue  # named later, with all other bad files
    return False


def _with_endings(folder: Path, endings: set[str]) -> dict[str, list[Path]]:
    """CLAM keeps the files one level down, and Owkin as <slide>/features.npy."""

    def counts(path: Path) -> bool:
        hidden = path.name.startswith(".")
        return path.suffix.lower() in endings and not hidden and not path.name.endswith(_SLIDEFLOW_COORDINATES)

    below = [place for place in (folder / "h5_files", folder / "pt_files") if place.is_dir()]
    if len(below) == 2 and _holds_only_coordinates(below[0]):
        del below[0]
    files: defaultdict[str, list[Path]] = defaultdict(list)
    for place in (folder, *below):
        known = set(files)
        for path in filter(counts, sorted(place.iterdir())):
            if path.stem not in known:
                files[path.stem].append(path)
    if not files:
        for path in filter(counts, sorted(path for stem in FILE_IN_FOLDER for path in folder.glob(f"*/{stem}.*"))):
            files[bare_name(path.parent.name)].append(path)
    return dict(files)


def feature_files(folder: Path) -> dict[str, list[Path]]:
    """The files of a folder by their stem, or the slides of one .h5 file. Beside others, .npz files are extras."""
    if folder.suffix.lower() in HDF5 and folder.is_file():
        return _slides_in(folder)
    with reading(folder, "a folder of feature files"):
        return _with_endings(folder, set(SUFFIXES) - {".npz"}) or _with_endings(folder, {".npz"})


def files_by_id(folder: Path) -> dict[str, list[Path]]:
    """Also .csv files, if there are no others."""
    with reading(folder, "a folder of feature files"):
        return feature_files(folder) or _with_endings(folder, {".csv"})


def coordinates_beside(path: Path, folder: Path | None) -> Path | None:
    """Slideflow's <id>.index.npz, torchmil's coords/<id>.npy, or CLAM's h5_files/<id>.h5 in the given `folder`."""
    places = [f"{path.parent}/{path.stem}{_SLIDEFLOW_COORDINATES}"]
    places += [f"{up}/coords/{path.stem}.npy" for up in path.parents[:3]]
    if folder and path.parent == folder / "pt_files":
        places.append(f"{folder}/h5_files/{path.stem}.h5")
    return next((Path(place) for place in places if os.path.isfile(place) and Path(place) != path), None)
