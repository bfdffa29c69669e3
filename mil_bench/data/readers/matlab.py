"""MATLAB files in the catalogue's layout: `data`, a cell array with a row of bag and label for each bag."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat

from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import check_limit, check_shape, checked_bag, float32_doubts, listing, reading
from mil_bench.data.readers.instances import read_instances
from mil_bench.data.readers.labelled_rows import read_prtools
from mil_bench.data.readers.labels import encode_labels, is_missing
from mil_bench.data.readers.leaks import gives_label_away
from mil_bench.data.readers.table import Table
from mil_bench.errors import InputError

_LAYOUT = "It must be an N×2 cell array, with each bag's matrix in the first column and its label in the second."


def _cells(path: Path) -> np.ndarray | Table:
    with reading(path, "a MATLAB file"):
        check_limit(path, path.stat().st_size, "bytes in a dataset file")
        try:
            cells = loadmat(str(path), variable_names=["data"]).get("data")
        except NotImplementedError:
            raise InputError(f"{path} is in MATLAB's v7.3 format. Save it with save(file, 'data', '-v7').") from None
        if cells is None or cells.dtype.names:
            variables = loadmat(str(path), squeeze_me=True, struct_as_record=False)
            if table := read_prtools(path, variables):
                return table
            if "__function_workspace__" in variables:
                raise InputError(
                    f"{path} holds a MATLAB object that only MATLAB can open. For a PRTools dataset x, export it with "
                    "x = struct(x); save(file, 'x', '-v7')."
                )
        if cells is None:
            held = listing(name for name, _, _ in whosmat(str(path))) or "nothing"
            raise InputError(f"{path} has no variable 'data', but holds {held}. {_LAYOUT}")
    if cells.dtype != object or cells.ndim != 2 or cells.shape[1] not in (1, 2) or not len(cells):
        raise InputError(f"{path}: 'data' has the shape {cells.shape} and the type {cells.dtype}. {_LAYOUT}")
    check_limit(path, len(cells), "bags")
    return cells


def _dense(where: str, cell: Any) -> np.ndarray:
    if sparse.issparse(cell):
        check_shape(where, cell.shape)
        return cell.toarray()
    return np.asarray(cell)


def _label(where: str, cell: Any) -> str:
    label = _dense(where, cell)
    if label.size > 1 or label.dtype.kind not in "biufU":
        raise InputError(f"{where} has a label of shape {label.shape} and type {label.dtype}. Give one number or word.")
    return str(label.item()).strip() if label.size else ""


def _last_column_note(last: list[np.ndarray], labels: np.ndarray, classes: int, kept: bool) -> str:
    if kept:
        leak = gives_label_away(last, labels)
        return f"{'WARNING: ' * leak}the last column is kept as a feature{', and it gives the label away' * leak}"
    if len(np.unique(np.concatenate(last))) > max(classes, 2):
        return "WARNING: the last column is dropped, but does not look like labels; --keep-last-column keeps it"
    return "the last column is dropped, as it holds instance labels in this layout; --keep-last-column keeps it"


def read_matlab(path: Path, options: ReadOptions, *, labelled: bool = True, instance_labels: bool = False) -> Dataset:
    """With `instance_labels`, the dropped last column is kept as the labels of the instances."""
    if isinstance(cells := _cells(path), Table):
        return read_instances(cells, options, labelled)
    if options.task_name != "classification" and labelled:
        raise InputError(f"{path} holds classes in this layout. For {options.task_name}, use a table.")

    def where(bag: int) -> str:
        return f"{path}: bag {bag} (row {bag + 1} of 'data')"

    texts = [_label(where(bag), row[1]) if len(row) == 2 else "" for bag, row in enumerate(cells)]
    kept = [bag for bag, text in enumerate(texts) if not (options.drop_unlabelled and is_missing(text))]
    labels, classes, notes = encode_labels(
        path, [texts[bag] for bag in kept], lambda at: where(kept[at]), options, labelled
    )
    bags: list[np.ndarray] = []
    last = []
    doubts: list[str] = []
    for index in kept:
        values = _dense(where(index), cells[index, 0])
        check_shape(where(index), values.shape)
        if values.shape[1] == 1 and not options.keep_last_column:
            raise InputError(f"{where(index)} has one column, and the last is dropped. Give --keep-last-column.")
        features = values if options.keep_last_column else values[:, :-1]
        bags.append(checked_bag(where(index), features, bags[0].shape[1] if bags else None))
        doubts = doubts or float32_doubts(where(index), features)
        last.append(values[:, -1].copy())
    return Dataset(
        name=path.stem,
        bags=MemoryBags(bags),
        labels=labels,
        classes=classes,
        ids=tuple(map(str, kept)),
        instance_labels=[column > 0 for column in last] if instance_labels else None,
        notes=(_last_column_note(last, labels, len(classes), options.keep_last_column), *notes, *doubts),
    )
