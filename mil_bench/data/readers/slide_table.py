"""`--slide-table`: labels by patient in one table, and each patient's slides in another."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import FILE_NAMES, ROLE_NAMES, SLIDE_PATH_NAMES, find_role, header_keys
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.labels import folded
from mil_bench.data.readers.table import Table, name_key
from mil_bench.settings.reading import ReadOptions


def _patients(table: Table, options: ReadOptions) -> int:
    if (column := find_role(table, "group", options)) is None:
        raise InputError(
            f"{table.path} has no column of patients to join on. Call it 'patient' in both tables, or name it with "
            f"--group-column. Its columns are {listing(table.names, 12)}."
        )
    return column


def join_slides(table: Table, options: ReadOptions) -> tuple[Table, dict[str, tuple[str, ...]]]:
    """A row for each slide, with its patient's columns, and for `Origin` the patients that each table names.

    A patient or a slide that only one table has is left out.
    """
    slides = read_table(Path(str(options.slide_table)).expanduser(), options, header_keys(options))
    own, theirs = _patients(table, options), _patients(slides, options)
    patients, rows = table.strings(own).to_pylist(), dict[str, int]()
    for row, patient in enumerate(patients):
        first = rows.setdefault(folded(patient), row)
        if not patient or (first != row and any(each[first] != each[row] for each in table.columns)):
            problem = f"{patient!r} is already on {table.place(first)}, with other values" if patient else "it is blank"
            raise InputError(f"{table.where(row, own)}: {problem}. With --slide-table, give each patient one row.")
    owners = slides.strings(theirs).to_pylist()
    found = np.array([rows.get(folded(patient), -1) for patient in owners])
    if found.max() < 0:
        raise InputError(
            f"{table.path} and {slides.path} share no patient: one has {listing(patients, 3)}, and the other "
            f"{listing(owners, 3)}."
        )
    lost = {
        "slides of patients that the table lacks": {owner for owner, row in zip(owners, found, strict=True) if row < 0},
        "patients with no slide": [patients[row] for row in sorted(set(rows.values()) - set(found))],
    }
    notes = [f"left out {what}: {listing(sorted(names))}" for what, names in lost.items() if names]
    # Slides come from the slide table, and any other column that both have from the table of patients.
    slide_keys = FILE_NAMES.union(SLIDE_PATH_NAMES, *ROLE_NAMES["bag"], [name_key(options.bag_column or "bag")])
    kept = [column for column, name in enumerate(table.names) if name_key(name) not in slide_keys]
    taken = {name_key(table.names[column]) for column in kept}
    added = [column for column, name in enumerate(slides.names) if column != theirs and name_key(name) not in taken]
    table, slides = table.rows(found[found >= 0]), slides.rows(np.flatnonzero(found >= 0))
    joined = replace(
        table,
        names=[*(table.names[at] for at in kept), *(slides.names[at] for at in added)],
        columns=[*(table.columns[at] for at in kept), *(slides.columns[at] for at in added)],
        notes=(*table.notes, f"joined to {len(slides)} slides of {slides.path.name}", *notes),
    )
    return joined, {"patients": tuple(patients), "slide_owners": tuple(owners)}
