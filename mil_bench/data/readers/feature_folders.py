"""Which feature files a folder holds, and under which ids."""

from collections import defaultdict
from pathlib import Path

from mil_bench.data.readers.checks import reading
from mil_bench.data.readers.names import FILE_IN_FOLDER, SUFFIXES, bare_name


def feature_files(folder: Path, endings: tuple[str, ...] = SUFFIXES) -> dict[str, list[Path]]:
    """The files of a folder by their stem. CLAM keeps them one level down, and Owkin as <slide>/features.npy."""
    files: defaultdict[str, list[Path]] = defaultdict(list)
    with reading(folder, "a folder of feature files"):
        for place in (folder, folder / "h5_files", folder / "pt_files"):
            if place is folder or place.is_dir():
                known = set(files)
                for path in sorted(place.iterdir()):
                    if path.suffix.lower() in endings and not path.name.startswith(".") and path.stem not in known:
                        files[path.stem].append(path)
        if not files:
            for path in sorted(path for stem in FILE_IN_FOLDER for path in folder.glob(f"*/{stem}.*")):
                if path.suffix.lower() in endings:
                    files[bare_name(path.parent.name)].append(path)
    return dict(files)


def files_by_id(folder: Path) -> dict[str, list[Path]]:
    return feature_files(folder) or feature_files(folder, (".csv",))
