"""Which column of a table is what."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.table import Table, name_key, name_keys
from mil_bench.settings.reading import ReadOptions

SLIDE_NAMES = name_keys("slide slide_id slide_name wsi")
# The names of each role, in ranks: a name of an earlier rank wins.
ROLE_NAMES = {
    "bag": [name_keys("bag bag_id bag_name"), SLIDE_NAMES],
    "label": [name_keys("bag_label slide_label"), name_keys("label labels"), name_keys("class target")],
    "group": [
        name_keys("case_id patient_id patient subject_id group group_id"),
        name_keys("submitter_id case_submitter_id cases.submitter_id bcr_patient_barcode patient_barcode")
        | name_keys("patient_name participant_id"),
        name_keys("case subject participant pid donor donor_id"),
    ],
}
INSTANCE_LABEL_NAMES = name_keys("instance_label instance_labels inst_label patch_label tile_label")
FILE_NAMES = name_keys("path file file_name file_path features embeddings feature_file feature_path features_path")
SLIDE_PATH_NAMES = name_keys("slide_path wsi_path h5_path pt_path")
SPLIT_NAMES = name_keys("split set subset partition")
_ROLE_KEYS = frozenset().union(*(rank for ranks in ROLE_NAMES.values() for rank in ranks))
_BOOKKEEPING = re.compile(
    r"unnamed\d+|(index)?level\d+|id|idx|index|row(id|number)?|fold|repeat|split"
    r"|(instance|inst|patch|tile)(id|idx|index|name|number|no|class)?"
)


@dataclass(frozen=True)
class Roles:
    bag: int
    label: int | None
    group: int | None
    ignored: list[int]  # by the user's wish, or because the name shows that it is no feature
    rest: list[int]
    event: int | None = None  # for survival, where `label` is the time


def _flags(options: ReadOptions) -> dict[str, str | None]:
    roles = {"bag": options.bag_column, "label": options.label_column, "group": options.group_column}
    return roles | {"time": options.time_column, "event": options.event_column, "censored": options.censored_column}


def time_names(options: ReadOptions) -> list[str]:
    return [name for name in (options.time_column or "").split(",") if name.strip()]


def header_keys(options: ReadOptions) -> frozenset[str]:
    """The names that mark a row as the header."""
    plain = _ROLE_KEYS - ROLE_NAMES["group"][-1]  # "case" may well be a label
    named = [*_flags(options).values(), *time_names(options)]
    return plain | FILE_NAMES | SLIDE_PATH_NAMES | {name_key(name) for name in named if name}


def _no_column(table: Table, problem: str) -> InputError:
    hint = " Separate columns with commas, semicolons or tabs." if len(table.names) == 1 else ""
    return InputError(f"{table.path} has {problem} Its columns are {listing(table.names, 12)}.{hint}")


def patient_columns(table: Table) -> list[int]:
    """All that have a name for patients, the likeliest first."""
    return [column for rank in ROLE_NAMES["group"] for column in table.named(rank)]


def has_column(table: Table, name: str) -> bool:
    return bool(table.named({name_key(name)})) or any(own.startswith(f"{name}[") for own in table.names)


def find_column(table: Table, name: str, flag: str) -> list[int]:
    """The columns that a flag names. The name of a Parquet column of vectors stands for all its entries."""
    exact = [column for column, own in enumerate(table.names) if name.strip() in (own, own.rpartition("[")[0] or own)]
    found = exact or table.named({name_key(name)})
    if not found:
        alike = get_close_matches(name, table.names) if len(table.names) > 12 else []
        hint = f" Did you mean {listing(alike)}?" if alike else ""
        raise _no_column(table, f"no column {name!r}, which {flag} names.{hint}")
    return found


def _one_of(table: Table, role: str, columns: list[int]) -> int:
    """The first of the candidates, provided that all of them divide the rows alike."""
    for other in columns[1:]:
        if not np.array_equal(table.coded(columns[0])[1], table.coded(other)[1]):
            raise InputError(
                f"{table.path}: the columns {listing(table.names[column] for column in columns)} could each be the "
                f"{role}, and they differ. Choose with --{role}-column, or rename one."
            )
    return columns[0]


def find_role(table: Table, role: str, options: ReadOptions, taken: Collection[int] = ()) -> int | None:
    """The column that a flag names, or else that the layout or its own name gives this role."""
    if name := _flags(options)[role]:
        return _one_of(table, role, find_column(table, name, f"--{role}-column"))
    candidates = [[table.positions[role]]] if role in table.positions else []
    for columns in candidates + [table.named(rank) for rank in ROLE_NAMES.get(role, [])]:
        if free := [column for column in columns if column not in taken]:
            return _one_of(table, role, free)
    return None


def find_roles(table: Table, options: ReadOptions, labelled: bool, default_bag: int | None = None) -> Roles:
    def sought(name: str) -> bool:  # new bags may lack the columns that the flags named for training
        return labelled or has_column(table, name)

    names = [name for name in (options.ignore_columns or "").split(",") if name.strip() and sought(name)]
    unwanted = {column for name in names for column in find_column(table, name, "--ignore-columns")}
    unwanted |= set(table.named(set(map(name_key, options.other_labels))))
    flags, found = _flags(options), dict[str, int]()
    if len(table.outputs) > 1 and labelled and not (flags["label"] or flags["time"]):
        labels = listing((table.names[column] for column in table.outputs), 12)
        raise InputError(f"{table.path} has {len(table.outputs)} labels: {labels}. Choose one with --label-column.")
    for role in sorted(flags, key=lambda role: not flags[role]):  # what a flag names is taken first
        name = flags[role]
        wanted = role == "bag" or (sought(name) if name else not (role == "label" and flags["time"]))
        if wanted and (column := find_role(table, role, options, unwanted | set(found.values()))) is not None:
            found[role] = column
    if default_bag is not None:
        found.setdefault("bag", default_bag)
    for role in ("bag", "label") if labelled and not flags["time"] else ("bag",):
        if role not in found:
            raise _no_column(table, f"no {role} column. Call it {role!r}, or name it with --{role}-column.")
    event = found.get("event", found.get("censored"))
    label = found.get("label") if not flags["time"] else None if event is None else found.get("time")
    unwanted |= {*table.outputs, *table.unwanted, *([found.pop("label")] if flags["time"] and "label" in found else [])}
    conditions = [condition.partition("=")[0] for condition in options.where]
    unwanted |= {column for name in conditions if sought(name) for column in find_column(table, name, "--where")}

    ignored, rest = list[int](), list[int]()
    for column, name in enumerate(table.names):
        if column not in found.values():
            key = name_key(name)
            no_feature = key in _ROLE_KEYS or key in INSTANCE_LABEL_NAMES or _BOOKKEEPING.fullmatch(key)
            (ignored if column in unwanted or no_feature else rest).append(column)
    return Roles(found["bag"], label, found.get("group"), ignored, rest, event)
