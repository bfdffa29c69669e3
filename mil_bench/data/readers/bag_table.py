"""Tables of bags: one row for each bag, whose features are in a file of its own."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import check_limit, listing, reading
from mil_bench.data.readers.columns import FILE_NAMES, find_roles
from mil_bench.data.readers.feature_files import SUFFIXES, FileBags
from mil_bench.data.readers.roster import Roster
from mil_bench.data.readers.table import Table
from mil_bench.errors import InputError

# Ids contain dots, so only an ending that is known to be a slide's comes off.
_SLIDE_ENDING = re.compile(r"\.(svs|ndpi|tiff?|mrxs|scn|vms|vmu|bif|czi|dcm|isyntax|sdpc|png|jpe?g)$", re.IGNORECASE)


def file_column(table: Table) -> int | None:
    """The column that names the feature files, if there is one."""
    for column in table.named(FILE_NAMES):
        if any(text.lower().endswith(SUFFIXES) for text in table.coded(column)[0]):
            return column
    return None


def _feature_files(folder: Path) -> dict[str, list[Path]]:
    """The files of a folder by their stem. CLAM keeps them one level down, with the coordinates in h5_files."""
    files: defaultdict[str, list[Path]] = defaultdict(list)
    with reading(folder, "a folder of feature files"):
        for place in (folder, folder / "h5_files", folder / "pt_files"):
            if place is folder or place.is_dir():
                known = set(files)
                for path in sorted(place.iterdir()):
                    if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.stem not in known:
                        files[path.stem].append(path)
    return dict(files)


def _only(where: str, paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(
            f"{where} has more than one feature file: {listing(path.name for path in paths)}. "
            "Keep one in the folder, or name the files in a 'path' column."
        )
    return paths[0]


def _locate(roster: Roster, names: list[str], folder: Path) -> list[Path]:
    files = _feature_files(folder)
    paths: dict[Path, int] = {}
    missing = []
    for bag, name in enumerate(names):
        if name.lower().endswith(SUFFIXES):
            with reading(folder / name, "a feature file"):
                found = [path for path in [folder / name.replace("\\", "/")] if path.is_file()]
        else:
            found = files.get(name) or files.get(_SLIDE_ENDING.sub("", name), [])
        if not found:
            missing.append(bag)
        elif (first := paths.setdefault(_only(roster.where(bag), found), bag)) != bag:
            raise InputError(f"{roster.where(bag)} has the same file as bag {roster.ids[first]!r}: {found[0]}.")
    if missing:
        held = listing((found[0].name for found in files.values()), 3) or "no .pt, .npy or .h5 file"
        raise InputError(
            f"{roster.where(missing[0])} has no feature file in {folder}. Files are missing for {len(missing):,} of "
            f"{len(names):,} bags: {listing(names[bag] for bag in missing)}. The folder holds {held}."
        )
    return list(paths)


def read_bag_table(table: Table, options: ReadOptions, labelled: bool) -> Dataset:
    column = file_column(table)
    roles = find_roles(table, options, labelled, default_bag=column)
    roster = Roster(table, roles, options, labelled)
    for row in np.flatnonzero(roster.bag_of_row != np.arange(len(table)))[:1]:
        raise InputError(
            f"{roster.where(roster.bag_of_row[row])} is listed again on {table.place(row)}. "
            "A table that points at feature files has one row for each bag."
        )
    folder = Path(options.features).expanduser() if options.features else table.path.parent
    names = roster.ids if column is None else table.strings(column).to_pylist()
    bags = FileBags(_locate(roster, names, folder))
    ignored = [other for other in roles.ignored + roles.rest if other != column]
    kinds = ", ".join(sorted({path.suffix for path in bags.paths}))
    notes = [f"features: {kinds} files{' with coordinates' if bags.coordinates else ''}, read from disk as needed"]
    return roster.dataset(bags, ignored, notes, coordinates=bags.coordinates)


def read_folder(folder: Path, labelled: bool) -> Dataset:
    """Every feature file of a folder as a bag without a label."""
    if labelled:
        raise InputError(f"{folder} is a folder. Give a table of bags and labels, and the folder with --features.")
    files = _feature_files(folder)
    if not files:
        raise InputError(f"{folder} holds no .pt, .npy or .h5 file.")
    check_limit(folder, len(files), "bags")
    bags = FileBags([_only(f"{folder}: bag {name!r}", paths) for name, paths in files.items()])
    return Dataset(folder.resolve().name, bags, np.full(len(bags), -1), (), tuple(files), coordinates=bags.coordinates)
