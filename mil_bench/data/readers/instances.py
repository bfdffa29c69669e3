"""Instance tables: one row for each instance, with its bag, the bag's label and the features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.offsets import Ranges, as_field, centred, choose_offsets
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.data.readers.columns import INSTANCE_LABEL_NAMES, SLIDE_NAMES, Roles, find_roles
from mil_bench.data.readers.labels import label_value, positive_is_known
from mil_bench.data.readers.numbers import holds_words, read_numbers
from mil_bench.data.readers.roster import Roster
from mil_bench.data.readers.selection import Selection
from mil_bench.data.readers.table import Table, name_key
from mil_bench.settings.reading import ReadOptions

_NO_FILES = "If it lists bags whose features are in files, give their folder with --features."
_TRUTH = {label_value(text): bool(position % 2) for position, text in enumerate(["0", "1", "false", "true", "-1"])}


def _refuse_unknown_header(table: Table, roles: Roles) -> None:
    """Names such as `y,molecule,400,410` pass for a row of data. Their label and bag then occur nowhere else."""
    if not table.positions or table.decimal or roles.label is None or len(table) < 3:
        return
    (labels, label_codes), (bags, bag_codes) = table.coded(roles.label), table.coded(roles.bag)
    if isinstance(label_value(labels[0]), str) and label_codes[1:].all() and bag_codes[1:].all():
        raise InputError(
            f"{table.where(0)} looks like a header, with {labels[0]!r} and {bags[0]!r} as names. "
            "Say which is which with --label-column and --bag-column."
        )


def _instance_labels(table: Table, roles: Roles, roster: Roster, rows: list[np.ndarray]) -> list[np.ndarray] | None:
    """The instance labels, if they are binary and more than copies of the bags' labels."""
    for column in table.named(INSTANCE_LABEL_NAMES):
        if column in roles.ignored and len(roster.classes) == 2:
            texts, codes = table.coded(column)
            truth = _TRUTH | {label_value(name): bool(position) for position, name in enumerate(roster.classes)}
            if all(label_value(text) in truth for text in texts):
                positive = np.array([truth[label_value(text)] for text in texts])[codes]
                labels = [positive[bag] for bag in rows]
                if any(bag.any() and not bag.all() for bag in labels):
                    return labels
    return None


def _numbers(table: Table, columns: list[int], options: ReadOptions) -> Any:
    """A matrix, which is sparse if the table's is."""
    if table.matrix is None:
        return read_numbers(table, columns, options)
    return table.matrix[:, np.array(columns) - table.matrix_start]


def _ranges(matrix: Any) -> Ranges:
    if sparse.issparse(matrix):
        return Ranges(matrix.min(0).toarray().ravel(), matrix.max(0).toarray().ravel())
    return Ranges.of(matrix)


def _bags(matrix: Any, rows: list[np.ndarray], offsets: np.ndarray) -> Iterator[np.ndarray]:
    for own in rows:
        yield centred(matrix[own].toarray() if sparse.issparse(matrix) else matrix[own], offsets)


def read_instances(table: Table, options: ReadOptions, labelled: bool) -> Dataset:
    if options.position_columns:
        raise InputError(f"--position-columns is for feature files. In {table.path}, call them coord_x and coord_y.")
    roles = find_roles(table, options, labelled)
    _refuse_unknown_header(table, roles)
    selection = Selection(table, roles, options, labelled, "bags")
    selection.drop_other_classes()
    selection.drop_unlabelled()
    roster = Roster(selection)
    table = roster.table
    axes = [column for key in ("coordx", "coordy") for column in table.named({key})[:1] if column in roles.rest]
    axes = axes if len(axes) == 2 else []
    words = [column for column in roles.rest if column not in axes and holds_words(table, column)]
    if nominal := [table.names[column] for column in words if column in table.nominal]:
        raise InputError(
            f"{table.path} has the nominal features {listing(nominal)}. Turn them into numbers with Weka's "
            "NominalToBinary filter, or leave them out with --ignore-columns."
        )
    features = [column for column in roles.rest if column not in axes + words]
    one_row_each = len(roster.ids) == len(table)
    if not features or (one_row_each and roles.bag in table.named(SLIDE_NAMES)):
        raise InputError(f"{table.path} has {'one row for each slide' if features else 'no features'}. {_NO_FILES}")
    check_limit(table.path, len(features), "features")
    sizes = np.bincount(roster.bag_of_row)
    check_limit(roster.where(int(sizes.argmax())), sizes.max(), "instances in a bag")
    try:
        numbers = _numbers(table, features + axes, options)
    except InputError as error:
        if one_row_each:
            raise InputError(f"{error}\nThe table has one row for each bag. {_NO_FILES}") from None
        raise

    matrix, positions = numbers[:, : len(features)], numbers[:, len(features) :]
    rows = np.split(np.argsort(roster.bag_of_row, kind="stable"), np.cumsum(sizes)[:-1])
    names = [table.names[column] for column in features]
    feature_names = None if all(name.startswith("column ") for name in names) else tuple(names)
    ranges = _ranges(matrix)
    offsets = choose_offsets(ranges, feature_names, options.like)
    instance_labels = _instance_labels(table, roles, roster, rows)
    notes = [f"features: {listing(names)}"]
    if axes:
        notes.append(f"coordinates: {listing(table.names[column] for column in axes)}")
    elif {"x", "y"} <= set(map(name_key, names)):
        notes.append("'x' and 'y' are features; if they are positions, call them coord_x and coord_y")
    if words:
        notes.append(f"ignored, as they hold words: {listing(table.names[column] for column in words)}")
    if instance_labels and not positive_is_known(roster.classes, options):
        instance_labels = None
    if instance_labels:
        notes.append("the instance labels are kept to judge instance scores, and are never a feature")
    return roster.dataset(
        MemoryBags(_bags(matrix, rows, offsets)),
        roles.ignored + words,
        notes,
        {"layout": "instances", "ranges": ranges},
        instance_labels=instance_labels,
        feature_names=feature_names,
        offsets=as_field(offsets),
        coordinates=[positions[bag].astype(np.float32) for bag in rows] if axes else None,
    )
