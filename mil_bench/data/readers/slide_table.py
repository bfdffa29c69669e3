"""`--slide-table`: labels by patient in one table, and each patient's slides in another."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import (
    FILE_NAMES,
    ROLE_NAMES,
    SLIDE_PATH_NAMES,
    find_role,
    has_column,
    header_keys,
    patient_columns,
)
from mil_bench.data.readers.conditions import rows_that_meet
from mil_bench.data.readers.formats import read_table
from mil_bench.data.readers.labels import folded
from mil_bench.data.readers.table import Table, Unjoined, name_key
from mil_bench.settings.reading import ReadOptions


def _patients(table: Table, options: ReadOptions) -> int:
    if (column := find_role(table, "group", options)) is None:
        raise InputError(
            f"{table.path} has no column of patients to join on. Call it 'patient' in both tables, or name it with "
            f"--group-column. Its columns are {listing(table.names, 12)}."
        )
    return column


def _join_columns(table: Table, slides: Table, options: ReadOptions) -> tuple[int, int]:
    """The column of patients in each table. The slide table may call it by any of the usual names."""
    own = _patients(table, options)
    if options.group_column and not has_column(slides, options.group_column):
        options = replace(options, group_column=None)
    theirs = _patients(slides, options)
    owners = set(map(folded, slides.coded(theirs)[0]))
    # GDC has both its own case_id and the barcode.
    for column in [own, *([] if options.group_column else patient_columns(table))]:
        if not owners.isdisjoint(map(folded, table.coded(column)[0])):
            return column, theirs
    raise InputError(
        f"{table.path} and {slides.path} share no patient: one has {listing(table.coded(own)[0], 3)}, and the other "
        f"{listing(slides.coded(theirs)[0], 3)}. Name the column of patients with --group-column."
    )


def _refuse_blanks(table: Table, column: int, options: ReadOptions) -> None:
    blank = np.array([not patient for patient in table.strings(column).to_pylist()])
    for condition in options.where if blank.any() else ():
        if found := rows_that_meet(table, condition, labelled=False):
            blank &= found[0]
    if len(rows := np.flatnonzero(blank)):
        raise InputError(
            f"{table.where(rows[0], column)}: it is blank.{table.tally(rows)} With --slide-table, each needs a patient."
        )


def join_slides(table: Table, options: ReadOptions) -> tuple[Table, dict[str, tuple[str, ...]]]:
    """Each row of a patient once for each of their slides, and for `Origin` the patients that each table names.

    A patient or a slide that only one table has is left out.
    """
    slides = read_table(Path(str(options.slide_table)).expanduser(), options, header_keys(options))
    own, theirs = _join_columns(table, slides, options)
    _refuse_blanks(table, own, options)
    patients = table.strings(own).to_pylist()
    owners = slides.strings(theirs).to_pylist()
    rows: dict[str, list[int]] = {}
    for row, patient in enumerate(patients):
        rows.setdefault(folded(patient), []).append(row)
    pairs = [(row, slide) for slide, owner in enumerate(owners) if owner for row in rows.get(folded(owner), [])]
    if not pairs:
        raise InputError(f"{table.path} and {slides.path} share no patient.")
    own_rows, slide_rows = np.array(pairs).T
    without_slide = [patients[row] for row in np.setdiff1d(np.arange(len(table)), own_rows)]
    strays = np.setdiff1d(np.arange(len(slides)), slide_rows)
    lost = {
        "slides of patients that the table lacks": sorted({owners[slide] for slide in strays}),
        "patients with no slide": sorted(set(without_slide)),
    }
    notes = [f"left out {what}: {listing(names)}" for what, names in lost.items() if names]
    # Slides come from the slide table, and any other column that both have from the table of patients.
    slide_keys = FILE_NAMES.union(SLIDE_PATH_NAMES, *ROLE_NAMES["bag"], [name_key(options.bag_column or "bag")])
    kept = [column for column, name in enumerate(table.names) if name_key(name) not in slide_keys]
    taken = {name_key(table.names[column]) for column in kept}
    added = [column for column, name in enumerate(slides.names) if column != theirs and name_key(name) not in taken]
    stray_names = [
        name for column in slides.named(slide_keys) for name in slides.strings(column).take(strays).to_pylist()
    ]
    count = len(slides) - len(strays)
    table, slides = table.rows(own_rows), slides.rows(slide_rows)
    joined = replace(
        table,
        names=[*(table.names[at] for at in kept), *(slides.names[at] for at in added)],
        columns=[*(table.columns[at] for at in kept), *(slides.columns[at] for at in added)],
        notes=(*table.notes, f"joined to {count} slides of {slides.path.name}", *notes),
        positions={"group": kept.index(own)} if own in kept else {},
        unjoined=Unjoined(len(without_slide), len(strays), (*chain(*lost.values()), *stray_names)),
    )
    return joined, {"patients": tuple(patients), "slide_owners": tuple(owners)}
