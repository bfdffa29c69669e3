"""Tables of bags: one row for each bag, whose features are in a file of its own."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from mil_bench.data.dataset import Bags, Dataset, MemoryBags
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import check_limit, listing, reading
from mil_bench.data.readers.columns import FILE_NAMES, SLIDE_PATH_NAMES, find_roles, header_keys
from mil_bench.data.readers.feature_files import FileBags
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.names import SUFFIXES, bare_name
from mil_bench.data.readers.roster import Roster
from mil_bench.data.readers.table import Table, name_key, text_column
from mil_bench.errors import InputError

_FILE_ENDINGS = (*SUFFIXES, ".csv")


def file_column(table: Table) -> int | None:
    """The column that names the feature files, if there is one. DSMIL's has no name, in a table of two."""
    for column in table.named(FILE_NAMES):
        if any(text.lower().endswith(SUFFIXES) for text in table.coded(column)[0]):
            return column
    for column in [*table.named(FILE_NAMES | SLIDE_PATH_NAMES), *(range(2) if len(table.names) == 2 else ())]:
        texts = table.coded(column)[0]
        if len(texts) == len(table) and all(text.lower().endswith(_FILE_ENDINGS) for text in texts):
            return column
    return None


def _feature_files(folder: Path, endings: tuple[str, ...] = SUFFIXES) -> dict[str, list[Path]]:
    """The files of a folder by their stem. CLAM keeps them one level down, with the coordinates in h5_files."""
    files: defaultdict[str, list[Path]] = defaultdict(list)
    with reading(folder, "a folder of feature files"):
        for place in (folder, folder / "h5_files", folder / "pt_files"):
            if place is folder or place.is_dir():
                known = set(files)
                for path in sorted(place.iterdir()):
                    if path.suffix.lower() in endings and not path.name.startswith(".") and path.stem not in known:
                        files[path.stem].append(path)
    return dict(files)


def _files_by_id(folder: Path) -> dict[str, list[Path]]:
    return _feature_files(folder) or _feature_files(folder, (".csv",))


def with_first_row(table: Table, options: ReadOptions) -> Table:
    """The table again, with no header, if what stands there is the id of a feature file."""
    if not options.features or table.unit != "line" or table.decimal or table.named(header_keys(ReadOptions())):
        return table
    files = _files_by_id(Path(options.features).expanduser())
    plain = read_table(table.path, options, (), header=False)
    for bag in (1, 0)[len(plain.names) < 2 :]:
        texts = plain.coded(bag)[0]
        if len(texts) == len(plain) and bare_name(texts[0]) in files and all(bare_name(t) in files for t in texts[1:2]):
            for role, name in {"bag": options.bag_column, "label": options.label_column}.items():
                if name and not plain.named({name_key(name)}):
                    raise InputError(f"{table.path} has no header: {texts[0]!r} is a bag. Leave out --{role}-column.")
            positions = {"bag": bag, **({"label": 1 - bag} if len(plain.names) == 2 or bag else {})}
            return replace(plain, positions=positions, notes=("no column names: the first row is a bag",))
    return table


def _only(where: str, paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(
            f"{where} has more than one feature file: {listing(path.name for path in paths)}. "
            "Keep one in the folder, or name the files in a 'path' column."
        )
    return paths[0]


def _locate(roster: Roster, names: list[str], folder: Path) -> list[Path]:
    """A path counts from the folder of features, or else from the table's. One from another machine gives an id."""
    files = _files_by_id(folder)
    paths: dict[Path, int] = {}
    missing = []
    for bag, name in enumerate(names):
        found = []
        if name.lower().endswith(_FILE_ENDINGS):
            places = [base / name.replace("\\", "/") for base in (folder, roster.table.path.parent)]
            with reading(places[0], "a feature file"):
                found = [path for path in [*places, folder / places[0].name] if path.is_file()][:1]
        found = found or files.get(name) or files.get(bare_name(name), [])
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


def _opened(paths: list[Path], options: ReadOptions) -> tuple[FileBags, Bags]:
    """Text is too slow to parse for each epoch, so it is held in memory."""
    files = FileBags(paths, options.drop_empty)
    return files, MemoryBags(list(files)) if any(path.suffix.lower() == ".csv" for path in paths) else files


def read_bag_table(table: Table, options: ReadOptions, labelled: bool) -> Dataset:
    column = file_column(table)
    by_file = [column] if column is not None else table.named(FILE_NAMES | SLIDE_PATH_NAMES)
    roles = find_roles(table, options, labelled, default_bag=next(iter(by_file), None))
    if roles.bag in by_file and roles.bag not in table.named(FILE_NAMES):  # the path gives the id
        ids = [bare_name(text) for text in table.strings(roles.bag).to_pylist()]
        if len(set(ids)) == len(ids):
            column, roles = roles.bag, replace(roles, bag=len(table.names))
            table = replace(
                table, names=[*table.names, table.names[column]], columns=[*table.columns, text_column(ids)]
            )
    roster = Roster(table, roles, options, labelled)
    for row in np.flatnonzero(roster.bag_of_row != np.arange(len(roster.table)))[:1]:
        raise InputError(
            f"{roster.where(roster.bag_of_row[row])} is listed again on {roster.table.place(row)}. "
            "A table that points at feature files has one row for each bag."
        )
    folder = Path(options.features).expanduser() if options.features else table.path.parent
    names = roster.ids if column is None else roster.table.strings(column).to_pylist()
    files, bags = _opened(_locate(roster, names, folder), options)
    if files.empty:
        roster = Roster(table, roles, options, labelled, without=[roster.ids[bag] for bag in files.empty])
    ignored = [other for other in roles.ignored + roles.rest if other != column]
    kinds = ", ".join(sorted({path.suffix for path in files.paths}))
    notes = [f"features: {kinds} files{' with coordinates' if files.coordinates else ''}", *files.notes]
    notes[0] += ", read from disk as needed" * (bags is files)
    notes += roster.likely_groups([other for other in roles.rest if other != column])
    return roster.dataset(bags, ignored, notes, coordinates=files.coordinates)


def read_folder(folder: Path, options: ReadOptions, labelled: bool) -> Dataset:
    """Every feature file of a folder as a bag without a label."""
    if labelled:
        raise InputError(f"{folder} is a folder. Give a table of bags and labels, and the folder with --features.")
    listed = _feature_files(folder)
    if not listed:
        raise InputError(f"{folder} holds no .pt, .npy or .h5 file.")
    check_limit(folder, len(listed), "bags")
    files, bags = _opened([_only(f"{folder}: bag {name!r}", paths) for name, paths in listed.items()], options)
    ids = tuple(path.stem for path in files.paths)
    return Dataset(folder.resolve().name, bags, np.full(len(ids), -1), (), ids, coordinates=files.coordinates)
