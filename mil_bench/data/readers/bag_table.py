"""Tables of bags: one row for each bag, whose features are in a file of its own."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Bags, Dataset, MemoryBags
from mil_bench.data.offsets import as_field
from mil_bench.data.origin import Origin
from mil_bench.data.patients import JoinedBags, JoinedCoordinates
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.data.readers.columns import (
    FILE_NAMES,
    ROLE_NAMES,
    SLIDE_NAMES,
    SLIDE_PATH_NAMES,
    Roles,
    find_column,
    find_roles,
    has_column,
    header_keys,
    patient_columns,
)
from mil_bench.data.readers.conditions import skipped_where
from mil_bench.data.readers.feature_files import FileBags
from mil_bench.data.readers.feature_folders import feature_files
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.locating import FILE_ENDINGS, Finder, Located, Slides, beginnings, finders_for, locate
from mil_bench.data.readers.names import SUFFIXES, bare_name, listed_slides
from mil_bench.data.readers.roster import Roster
from mil_bench.data.readers.selection import Selection
from mil_bench.data.readers.short_ids import only_normal, unsure_files
from mil_bench.data.readers.sides import FOLD_NAMES, side_columns
from mil_bench.data.readers.table import Table, name_key, text_column
from mil_bench.settings.reading import ReadOptions

NO_FILE = "with no feature file"  # two of the reasons for which a row or a slide is left out
EMPTY_FILE = "with an empty feature file"


def file_column(table: Table) -> int | None:
    """The column that names the feature files, if there is one. DSMIL's has no name, in a table of two."""
    for column in table.named(FILE_NAMES):
        if any(text.lower().endswith(SUFFIXES) for text in table.coded(column)[0]):
            return column
    for column in [*table.named(FILE_NAMES | SLIDE_PATH_NAMES), *(range(2) if len(table.names) == 2 else ())]:
        texts = table.coded(column)[0]
        if len(texts) == len(table) and all(text.lower().endswith(FILE_ENDINGS) for text in texts):
            return column
    return None


def with_first_row(table: Table, options: ReadOptions) -> Table:
    """The table again, with no header, if what stands there is the id of a feature file."""
    if not options.features or table.unit != "line" or table.decimal or table.named(header_keys(ReadOptions())):
        return table
    plain = read_table(table.path, options, (), header=False)
    for bag in (1, 0)[len(plain.names) < 2 :]:
        texts = plain.coded(bag)[0]
        if len(texts) < len(plain):
            continue
        finder = Finder(Path(options.features).expanduser(), texts)
        if finder.find(texts[0]) and (len(texts) == 1 or any(map(finder.find, texts[1:]))):
            for role, name in {"bag": options.bag_column, "label": options.label_column}.items():
                if name and not plain.named({name_key(name)}):
                    raise InputError(f"{table.path} has no header: {texts[0]!r} is a bag. Leave out --{role}-column.")
            positions = {"bag": bag, **({"label": 1 - bag} if len(plain.names) == 2 or bag else {})}
            return replace(plain, positions=positions, notes=("no column names: the first row is a bag",))
    return table


def _only_files(where: Callable[[int], str], bags: list[Slides]) -> list[dict[str, Path]]:
    """The one file of each slide of each bag."""
    if unclear := [(bag, paths) for bag, slides in enumerate(bags) for paths in slides.values() if len(paths) > 1]:
        bag, paths = unclear[0]
        others = f" That holds for {len(unclear):,} slides." if len(unclear) > 1 else ""
        raise InputError(
            f"{where(bag)} has more than one feature file: {listing(path.name for path in paths)}.{others} "
            "Keep one in the folder, or name the files in a 'path' column."
        )
    return [{slide: paths[0] for slide, paths in slides.items()} for slides in bags]


def _refuse_repeats(roster: Roster) -> None:
    """Rows of one bag are still apart only if they differ in their file or their split."""
    if len(again := np.setdiff1d(np.arange(len(roster.table)), roster.first_rows)):
        raise InputError(
            f"{roster.where(roster.bag_of_row[again[0]])} is listed again on {roster.table.place(again[0])}, with "
            f"another file or split.{roster.table.tally(again)} A table that points at feature files has one row for "
            "each bag. Give the slides ids of their own, or choose rows with --where."
        )


def _refuse_missing(roster: Roster, located: list[Located]) -> None:
    if not (bags := [bag for bag, own in enumerate(located) if own.missing]):
        return
    missing = {slide: finder for bag in bags for slide, finder in located[bag].missing.items()}
    finder = next(iter(missing.values()))
    advice = " Leave them out with --drop-missing." if any(own.slides for own in located) else ""
    if near := _near_files(located):
        slide, file = next(iter(near.items()))
        advice = f" Ids are text, so {slide!r} is not {file!r}. Write them as the files have them."
    raise InputError(
        f"{roster.where(bags[0])} has no feature file in {finder.folder}. Files are missing for {len(bags):,} of "
        f"{len(located):,} bags: {listing(missing)}. The folder holds {finder.describe()}.{advice}"
    )


def _near_files(located: Iterable[Located]) -> dict[str, str]:
    near = {slide: finder.in_another_form(slide) for own in located for slide, finder in own.missing.items()}
    return {slide: file for slide, file in near.items() if file}


def _refuse_shared(roster: Roster, files: list[dict[str, Path]]) -> None:
    owners: dict[Path, int] = {}
    shared = [
        (bag, path) for bag, own in enumerate(files) for path in own.values() if owners.setdefault(path, bag) != bag
    ]
    if shared:
        bag, path = shared[0]
        others = roster.table.tally(np.array([bag for bag, _ in shared]))
        raise InputError(f"{roster.where(bag)} has the same file as bag {roster.ids[owners[path]]!r}: {path}.{others}")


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
        notes=(*dataset.notes, f"the bags are made of {len(files):,} slides"),
    )


def _with_bare_ids(table: Table, roles: Roles) -> tuple[Table, Roles]:
    """With a new column of ids, made from the paths in the bag's column, if those ids all differ."""
    ids = [";".join(map(bare_name, listed_slides(text))) for text in table.strings(roles.bag).to_pylist()]
    if len(set(ids)) < len(table.coded(roles.bag)[0]):
        return table, roles
    names, columns = [*table.names, table.names[roles.bag]], [*table.columns, text_column(ids)]
    return replace(table, names=names, columns=columns), replace(roles, bag=len(table.names))


def _patients_as_bags(table: Table, options: ReadOptions) -> int | None:
    """For a table with no column of slides, the column of patients whose ids begin the files' names."""
    if not options.features or options.bag_column or table.named(frozenset().union(*ROLE_NAMES["bag"])):
        return None
    columns = patient_columns(table)
    if options.group_column and has_column(table, options.group_column):
        columns.insert(0, find_column(table, options.group_column, "--group-column")[0])
    for column in columns:
        patients = table.coded(column)[0]
        finder = Finder(Path(options.features).expanduser(), patients)
        if any(map(finder.find, patients)):
            _refuse_unnamed_slides(table, set(patients), finder)
            return column
    return None


def _refuse_unnamed_slides(table: Table, patients: set[str], finder: Finder) -> None:
    """A patient would take all their files, although a column with an unusual name lists those that count."""
    names = {name for patient in patients for slide in finder.find(patient) for name in beginnings(slide)} - patients
    for column in filter(table.is_text, range(len(table.names))):
        texts = table.coded(column)[0]
        if len(texts) >= len(patients) and 2 * sum(bare_name(text) in names for text in texts) > len(texts):
            name = table.names[column]
            raise InputError(f"{table.path} has no bag column, and {name!r} names slides. Give it to --bag-column.")


def _selection(table: Table, options: ReadOptions, labelled: bool) -> tuple[Selection, int]:
    """The rows that the table alone decides on, and the column whose cells name their files."""
    column = file_column(table)
    by_file = [column] if column is not None else table.named(FILE_NAMES | SLIDE_PATH_NAMES)
    default_bag = by_file[0] if by_file else _patients_as_bags(table, options)
    if default_bag is not None and not by_file:
        table = replace(table, positions={**table.positions, "group": default_bag})
    roles = find_roles(table, options, labelled, default_bag)
    column = roles.bag if column is None else column
    lists_slides = any(len(listed_slides(text)) > 1 for text in table.coded(roles.bag)[0])
    if lists_slides or (roles.bag in by_file and roles.bag not in table.named(FILE_NAMES)):
        table, roles = _with_bare_ids(table, roles)
    selection = Selection(table, roles, options, labelled, "rows")
    if len(selection.ids) < len(table):
        unused = roles.ignored + roles.rest
        splits = [*side_columns(table, unused), *table.named(FOLD_NAMES)]
        selection.drop_repeats([column, *splits, *([] if roles.group is None else [roles.group])])
    selection.drop_other_classes()
    return selection, column


def _empty_elsewhere(located: list[Located], options: ReadOptions) -> set[Path]:
    """The files of the slides that are empty for another encoder."""
    empty = set()
    for encoder, folder in enumerate(options.other_features if options.drop_empty else ()):
        ours = {path: own.slides[slide][0] for own in located for path, slide in own.elsewhere[encoder].items()}
        paths = list(ours)
        empty |= {ours[paths[position]] for position in FileBags(paths, replace(options, features=folder)).empty}
    return empty


def _locate_rows(table: Table, column: int, options: ReadOptions, of_patients: bool) -> list[Located]:
    listed = {text for each in (column, *table.named(SLIDE_NAMES)) for text in table.coded(each)[0]}
    finders = finders_for(table.path, listed, options, of_patients)
    cells, codes = table.coded(column)
    located = [locate(cell, finders) for cell in cells]
    return [located[code] for code in codes]


def _notes_on_matching(ids: list[str], found: list[Located]) -> list[str]:
    notes = []
    if short := [name for name, own in zip(ids, found, strict=True) if own.by_beginning]:
        notes.append(f"{len(short):,} ids take the files whose names they begin: {listing(short, 3)}")
    if missing := [slide for own in found for slide in own.missing]:
        notes.append(f"left out {len(missing):,} slides with no feature file, of bags that stay: {listing(missing)}")
    if normal := [slide for own in found for slide in own.normal]:
        notes.append(f"left out {len(normal):,} slides of normal tissue, by their barcodes: {listing(normal, 3)}")
    return notes


def _evidence_on_matching(roster: Roster, column: int, found: list[Located]) -> dict[str, Any]:
    of_patients = column == roster.table.positions.get("group") or column in patient_columns(roster.table)
    rows = dict(zip(roster.table.strings(column).to_pylist(), found, strict=True))
    return {"unsure_files": unsure_files(rows, of_patients), "only_normal": only_normal(rows)}


def _slides_left_out(found: list[Located], located: list[dict[str, Path]]) -> dict[str, int]:
    """Of the bags that stay. `located` has the slides that are not empty."""
    return {
        NO_FILE: sum(len(own.missing) for own in found),
        EMPTY_FILE: sum(len(own.slides) for own in found) - sum(map(len, located)),
        "of normal tissue": sum(len(own.normal) for own in found),
    }


def read_bag_table(table: Table, options: ReadOptions, labelled: bool) -> Dataset:
    selection, column = _selection(table, options, labelled)
    by_row = _locate_rows(table, column, options, of_patients=selection.whole.positions.get("group") == column)
    sought = list(compress(by_row, selection.kept))
    drops_missing = options.drop_missing and any(own.slides for own in sought)
    if drops_missing:
        selection.leave_out(np.array([not own.slides for own in by_row]), NO_FILE)
    selection.drop_unlabelled()
    roster = Roster(selection)
    _refuse_repeats(roster)
    found = list(compress(by_row, selection.kept))
    if not drops_missing:
        _refuse_missing(roster, found)
    located = _only_files(roster.where, [own.slides for own in found])
    _refuse_shared(roster, located)

    empty = _empty_elsewhere(found, options)
    paths = [path for own in located for path in own.values() if path not in empty]
    if not paths:
        raise InputError(f"{table.path} has no bag left: every slide is empty for one of the encoders.")
    files, bags = _opened(paths, options)
    kinds = ", ".join(sorted({path.suffix for path in files.paths}))
    notes = [f"features: {kinds} files{' with coordinates' if files.coordinates else ''}"]
    if bags is files:
        notes[0] += ", read from disk as needed"
    notes += _notes_on_matching(roster.ids, found)
    if empty := empty | {paths[position] for position in files.empty}:
        notes.append(f"{len(empty):,} files are empty, and left out: {listing(sorted(path.name for path in empty))}")
        located = [{name: path for name, path in own.items() if path not in empty} for own in located]
        without = np.zeros(len(table), bool)
        without[selection.kept] = [not own for own in located]
        selection.leave_out(without, EMPTY_FILE)
        roster, located = Roster(selection), list(filter(None, located))
        found = list(compress(by_row, selection.kept))
    selection.count_slides(_slides_left_out(found, located))
    used = {slide for own in located for slide in own}
    lost = [slide for own in by_row for slide in (*own.slides, *own.missing, *own.normal) if slide not in used]
    unused = [other for other in selection.roles.ignored + selection.roles.rest if other != column]
    evidence = _evidence(files) | {"near_files": _near_files(sought) if drops_missing else {}}
    evidence |= _evidence_on_matching(roster, column, found)
    fields = {
        "coordinates": files.coordinates,
        "instance_labels": files.instance_labels,
        "offsets": as_field(files.offsets),
    }
    dataset = roster.dataset(bags, unused, notes, evidence, lost, **fields)
    if len(files) > len(located) or any(own.by_beginning for own in found):
        return _with_slides_joined(dataset, files, located)
    return dataset


def read_folder(folder: Path, options: ReadOptions, labelled: bool) -> Dataset:
    """Every feature file of a folder as a bag without a label."""
    if labelled:
        raise InputError(f"{folder} is a folder. Give a table of bags and labels, and the folder with --features.")
    listed = feature_files(folder)
    if not listed:
        raise InputError(f"{folder} holds no .pt, .npy or .h5 file.")
    check_limit(folder, len(listed), "bags")
    names = list(listed)
    located = _only_files(lambda bag: f"{folder}: bag {names[bag]!r}", [{name: listed[name]} for name in names])
    files, bags = _opened([path for own in located for path in own.values()], options)
    ids = tuple(name for position, name in enumerate(listed) if position not in files.empty)
    return Dataset(
        folder.resolve().name,
        bags,
        np.full(len(ids), -1),
        (),
        ids,
        notes=(skipped_where(str(folder), options, labelled),) if options.where else (),
        coordinates=files.coordinates,
        instance_labels=files.instance_labels,
        offsets=as_field(files.offsets),
        origin=Origin(**_evidence(files)),
    )
