"""MATLAB files in the catalogue's layout: `data`, a cell array with a row of bag and label for each bag."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags, RowCount
from mil_bench.data.offsets import Ranges, as_field, centred, choose_offsets
from mil_bench.data.origin import Origin
from mil_bench.data.readers.checks import as_float32, check_limit, check_shape, checked_bag, listing, reading
from mil_bench.data.readers.conditions import of_other_classes, skipped_where
from mil_bench.data.readers.instances import read_instances
from mil_bench.data.readers.labelled_rows import read_prtools
from mil_bench.data.readers.labels import (
    NO_LABEL,
    OTHER_CLASS,
    drops_unlabelled,
    encode_labels,
    positive_is_known,
    unlabelled_texts,
)
from mil_bench.data.readers.table import Table
from mil_bench.settings.reading import ReadOptions

_MOST_INSTANCE_CLASSES = 20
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


def _looks_like_labels(column: list[np.ndarray], classes: int) -> bool:
    """Whether a column, given bag by bag, has only -1 and the first few whole numbers."""
    values = np.concatenate(column)
    values = values[~np.isnan(values)]  # an instance whose label is not known
    return bool(np.isin(values, np.arange(-1, max(classes, _MOST_INSTANCE_CLASSES) + 1)).all())


def read_matlab(path: Path, options: ReadOptions, *, labelled: bool = True, instance_labels: bool = False) -> Dataset:
    """With `instance_labels`, the dropped last column is kept as the labels of the instances."""
    if isinstance(cells := _cells(path), Table):
        return read_instances(cells, options, labelled)
    if options.task_name != "classification" and labelled:
        raise InputError(f"{path} holds classes in this layout. For {options.task_name}, use a table.")

    def where(bag: int) -> str:
        return f"{path}: bag {bag} (row {bag + 1} of 'data')"

    texts = [_label(where(bag), row[1]) if len(row) == 2 else "" for bag, row in enumerate(cells)]
    unlabelled = unlabelled_texts(texts, options) if drops_unlabelled(options, labelled) else []
    reasons = {bag: NO_LABEL for bag, text in enumerate(texts) if text in unlabelled}
    if options.classes is not None:
        others = of_other_classes(path, texts, options, labelled)
        reasons |= dict.fromkeys(np.flatnonzero(others).tolist(), OTHER_CLASS)
    kept = [bag for bag in range(len(texts)) if bag not in reasons]
    if not kept:
        raise InputError(f"{path} has no bag with a label.")
    labels, classes, notes = encode_labels(
        path, [texts[bag] for bag in kept], lambda at: where(kept[at]), options, labelled
    )
    if unlabelled:
        notes.append(f"left out as unlabelled: the bags with {listing(unlabelled)}")
    if options.where:
        notes.append(skipped_where(str(path), options, labelled))

    def matrices() -> Iterator[np.ndarray]:
        for index in kept:
            values = _dense(where(index), cells[index, 0])
            check_shape(where(index), values.shape)
            as_float32(where(index), values[:0])  # refuses text
            yield values

    last = [values[:, -1].astype(float) for values in matrices()]
    dropped = not options.keep_last_column and _looks_like_labels(
        last, len(set(texts)) if options.classes else len(classes)
    )
    if dropped:
        notes.insert(0, "the last column is dropped, as it holds instance labels; --keep-last-column keeps it")
    else:
        notes.insert(0, "the last column is a feature")

    def features() -> Iterator[np.ndarray]:
        width = None
        faults = {}
        for index, values in zip(kept, matrices(), strict=True):
            if dropped and values.shape[1] == 1:
                raise InputError(f"{where(index)} has one column, and the last is dropped. Give --keep-last-column.")
            bag = values[:, :-1] if dropped else values
            try:
                width = checked_bag(where(index), bag, width).shape[1]
                yield bag
            except InputError as error:
                faults[index] = str(error)
        if faults:
            others = f" In all, {len(faults):,} bags have faults: {listing(faults)}." if len(faults) > 1 else ""
            raise InputError(next(iter(faults.values())) + others)

    ranges = Ranges.joined(map(Ranges.of, features()))
    offsets = choose_offsets(ranges, None, options.like)
    return Dataset(
        name=path.stem,
        bags=MemoryBags(centred(bag, offsets) for bag in features()),
        labels=labels,
        classes=classes,
        ids=tuple(map(str, kept)),
        instance_labels=[column > 0 for column in last] if instance_labels else None,
        notes=tuple(notes),
        dropped=tuple(map(str, sorted(reasons))),
        rows=RowCount("bags", len(texts), dict(Counter(reasons.values()))),
        order_given=options.classes is not None,
        positive_known=positive_is_known(classes, options),
        offsets=as_field(offsets),
        origin=Origin(layout="matlab", ranges=ranges, dropped_column=last if dropped else None),
    )
