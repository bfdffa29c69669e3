"""Tables of bags: one row for each bag, whose features are in a file of its own."""

import os
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Bags, Dataset, MemoryBags
from mil_bench.data.offsets import as_field
from mil_bench.data.origin import Origin
from mil_bench.data.patients import JoinedBags, JoinedCoordinates
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.data.readers.columns import FILE_NAMES, SLIDE_PATH_NAMES, Roles, find_roles, header_keys
from mil_bench.data.readers.feature_files import FileBags
from mil_bench.data.readers.feature_folders import feature_files, files_by_id
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.names import SUFFIXES, bare_name, listed_slides
from mil_bench.data.readers.roster import Roster
from mil_bench.data.readers.table import Table, name_key, text_column
from mil_bench.settings.reading import ReadOptions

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


def with_first_row(table: Table, options: ReadOptions) -> Table:
    """The table again, with no header, if what stands there is the id of a feature file."""
    if not options.features or table.unit != "line" or table.decimal or table.named(header_keys(ReadOptions())):
        return table
    files = files_by_id(Path(options.features).expanduser())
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


def _find(name: str, folder: Path, table: Table, files: dict[str, list[Path]]) -> list[Path]:
    """A path counts from the folder of features, or else from the table's. One from another machine gives an id."""
    if name.lower().endswith(_FILE_ENDINGS):
        places = [base / name.replace("\\", "/") for base in (folder, table.path.parent)]
        for path in [*places, folder / places[0].name]:
            if os.path.isfile(path):
                return [path]
    return files.get(name) or files.get(bare_name(name), [])


def _locate(roster: Roster, cells: list[str], folder: Path) -> list[dict[str, Path]]:
    """For each bag, the file of each slide that its cell lists."""
    files = files_by_id(folder)
    located: list[dict[str, Path]] = []
    owners: dict[Path, int] = {}
    missing: dict[int, list[str]] = defaultdict(list)
    for bag, cell in enumerate(cells):
        is_one_name = cell in files or os.path.isfile(folder / cell)
        located.append({})
        for name in [cell] if is_one_name else listed_slides(cell):
            if not (found := _find(name, folder, roster.table, files)):
                missing[bag].append(name)
                continue
            path = _only(roster.where(bag), found)
            if (first := owners.setdefault(path, bag)) != bag:
                raise InputError(f"{roster.where(bag)} has the same file as bag {roster.ids[first]!r}: {path}.")
            if path not in located[bag].values():
                located[bag][name if bare_name(name) in located[bag] else bare_name(name)] = path
    if missing:
        held = listing((found[0].name for found in files.values()), 3) or "no .pt, .npy or .h5 file"
        raise InputError(
            f"{roster.where(min(missing))} has no feature file in {folder}. Files are missing for {len(missing):,} of "
            f"{len(cells):,} bags: {listing(chain(*missing.values()))}. The folder holds {held}."
        )
    return located


def _opened(paths: list[Path], options: ReadOptions) -> tuple[FileBags, Bags]:
    """Text is too slow to parse for each epoch, so it is held in memory."""
    files = FileBags(paths, options)
    return files, MemoryBags(files) if any(path.suffix.lower() == ".csv" for path in paths) else files


def _evidence(files: FileBags) -> dict[str, Any]:
    return {"layout": "files", "ranges": files.ranges, "misfit_coordinates": tuple(files.misfit_coordinates)}


def _with_slides_joined(dataset: Dataset, files: FileBags, located: list[dict[str, Path]]) -> Dataset:
    """From a dataset whose `bags` are still single slides, one whose bags hold all the slides of their cell."""
    place = {path: index for index, path in enumerate(files.paths)}
    slides = [{name: place[path.absolute()] for name, path in own.items()} for own in located]
    members = [np.array(list(own.values())) for own in slides]
    truth = files.instance_labels
    return replace(
        dataset,
        bags=JoinedBags(dataset.bags, members),
        coordinates=files.coordinates and JoinedCoordinates(files.coordinates, members),
        instance_labels=truth and [np.concatenate([truth[member] for member in own]) for own in members],
        slides=tuple({name: int(files.sizes[index]) for name, index in own.items()} for own in slides),
        slide_digests=tuple(tuple(files.digests[index] for index in own) for own in members),
        notes=(*dataset.notes, f"a cell lists a bag's slides: {len(files):,} slides in all"),
    )


def _with_bare_ids(table: Table, roles: Roles) -> tuple[Table, Roles]:
    """With a new column of ids, made from the paths in the bag's column, if those ids all differ."""
    ids = [";".join(map(bare_name, listed_slides(text))) for text in table.strings(roles.bag).to_pylist()]
    if len(set(ids)) < len(ids):
        return table, roles
    names, columns = [*table.names, table.names[roles.bag]], [*table.columns, text_column(ids)]
    return replace(table, names=names, columns=columns), replace(roles, bag=len(table.names))


def read_bag_table(table: Table, options: ReadOptions, labelled: bool) -> Dataset:
    column = file_column(table)
    by_file = [column] if column is not None else table.named(FILE_NAMES | SLIDE_PATH_NAMES)
    roles = find_roles(table, options, labelled, default_bag=next(iter(by_file), None))
    lists_slides = any(len(listed_slides(text)) > 1 for text in table.coded(roles.bag)[0])
    if lists_slides or (roles.bag in by_file and roles.bag not in table.named(FILE_NAMES)):
        column = roles.bag if column is None else column
        table, roles = _with_bare_ids(table, roles)
    roster = Roster(table, roles, options, labelled)
    again = np.flatnonzero(roster.bag_of_row != np.arange(len(roster.table)))
    if len(again):
        raise InputError(
            f"{roster.where(roster.bag_of_row[again[0]])} is listed again on {roster.table.place(again[0])}. "
            "A table that points at feature files has one row for each bag."
        )
    folder = Path(options.features).expanduser() if options.features else table.path.parent
    located = _locate(roster, roster.ids if column is None else roster.table.strings(column).to_pylist(), folder)
    paths = [path for own in located for path in own.values()]
    files, bags = _opened(paths, options)
    kinds = ", ".join(sorted({path.suffix for path in files.paths}))
    notes = [f"features: {kinds} files{' with coordinates' if files.coordinates else ''}"]
    if bags is files:
        notes[0] += ", read from disk as needed"
    if empty := {paths[position] for position in files.empty}:
        located = [{name: path for name, path in own.items() if path not in empty} for own in located]
        without = [name for name, own in zip(roster.ids, located, strict=True) if not own]
        roster, located = Roster(table, roles, options, labelled, without), list(filter(None, located))
        if len(empty) > len(without):
            notes.append(f"left out, as they are empty: {listing(sorted(path.name for path in empty))}")
    unused = [other for other in roles.ignored + roles.rest if other != column]
    fields = {
        "coordinates": files.coordinates,
        "instance_labels": files.instance_labels,
        "offsets": as_field(files.offsets),
    }
    dataset = roster.dataset(bags, unused, notes, _evidence(files), **fields)
    return _with_slides_joined(dataset, files, located) if len(files) > len(located) else dataset


def read_folder(folder: Path, options: ReadOptions, labelled: bool) -> Dataset:
    """Every feature file of a folder as a bag without a label."""
    if labelled:
        raise InputError(f"{folder} is a folder. Give a table of bags and labels, and the folder with --features.")
    listed = feature_files(folder)
    if not listed:
        raise InputError(f"{folder} holds no .pt, .npy or .h5 file.")
    check_limit(folder, len(listed), "bags")
    files, bags = _opened([_only(f"{folder}: bag {name!r}", paths) for name, paths in listed.items()], options)
    ids = tuple(name for position, name in enumerate(listed) if position not in files.empty)
    return Dataset(
        folder.resolve().name,
        bags,
        np.full(len(ids), -1),
        (),
        ids,
        coordinates=files.coordinates,
        instance_labels=files.instance_labels,
        offsets=as_field(files.offsets),
        origin=Origin(**_evidence(files)),
    )
