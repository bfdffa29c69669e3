"""Formats that label instances and not bags, as instance tables: SVMlight text, and PRTools datasets."""

import io
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import as_float32, check_limit, fault, listing, reading
from mil_bench.data.readers.delimited import text_lines
from mil_bench.data.readers.labels import label_value, ordered
from mil_bench.data.readers.table import Table, text_column
from mil_bench.settings.reading import ReadOptions

_HEAD = re.compile(r"([^\s:]+):([^\s:]+):([^\s:]+)(.*)")


def _table(path: Path, bags: Sequence[str], labels: Sequence[str], matrix: Any, lines: Any, unit: str) -> Table:
    """A bag is positive if any of its instances is."""
    order, told = ordered({value for label in labels if (value := label_value(label)) is not None})
    told = told or (len(order) == 2 and all(isinstance(value, Decimal) for value in order))
    positive = {
        bag: label for bag, label in zip(bags, labels, strict=True) if [label_value(label)] == order[1:] and told
    }
    columns = {"bag": bags, "label": [positive.get(*pair) for pair in zip(bags, labels, strict=True)]}
    columns["instance_label"] = labels
    names = [*columns, *(f"column {number + 1}" for number in range(matrix.shape[1]))]
    cells = [*map(text_column, columns.values()), *[pa.array([], pa.float64())] * matrix.shape[1]]
    values = sparse.csr_array(matrix)
    table = Table(path, names, cells, np.array(lines), unit, matrix=values)
    finite = np.isfinite(as_float32(str(path), values.data))
    if not finite.all():
        first = int(finite.argmin())
        row = int(np.searchsorted(values.indptr, first, side="right")) - 1
        raise InputError(f"{table.where(row, len(columns) + values.indices[first])}: {fault(values.data[first])}.")
    return table


def read_svm(path: Path, options: ReadOptions) -> Table:
    """A line is `instance:bag:label`, and then `index:value` for each feature that is not zero."""
    from sklearn.datasets import load_svmlight_file

    lines, bags, labels, rest = [], [], [], []
    for line, text in enumerate(text_lines(path, options), start=1):
        if text := text.partition("#")[0].strip():
            if not (found := _HEAD.fullmatch(text)):
                raise InputError(f"{path}, line {line} must start with instance:bag:label, not with {text[:30]!r}.")
            lines.append(line)
            bags.append(found[2])
            labels.append(found[3])
            rest.append(f"0 {found[4]}\n")
    with reading(path, "index:value pairs"):
        matrix = load_svmlight_file(io.BytesIO("".join(rest).encode()))[0]
    check_limit(path, matrix.shape[1], "features")
    check_limit(path, matrix.shape[0] * matrix.shape[1], "values in a table")
    return _table(path, bags, labels, matrix, lines, "line")


def _fields(value: Any) -> Mapping[str, Any]:
    """Of a MATLAB struct or object, as scipy gives them."""
    value = value.item() if isinstance(value, np.ndarray) and value.dtype == object and value.size == 1 else value
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _texts(values: Any) -> list[str]:
    return [
        str(int(each)) if isinstance(each, float) and each.is_integer() else str(each).strip()
        for each in np.ravel(values).tolist()
    ]


def read_prtools(path: Path, variables: Mapping[str, Any]) -> Table | None:
    """None if no variable is such a dataset."""
    found = {name: own for name, value in variables.items() if {"data", "nlab"} <= (own := _fields(value)).keys()}
    if not found:
        return None
    if len(found) > 1:
        raise InputError(f"{path} holds several datasets: {listing(found)}. Save each in a file of its own.")
    (dataset,) = found.values()
    if "milbag" not in (ident := _fields(dataset.get("ident"))):
        raise InputError(f"{path} is a PRTools dataset with no bags: it lacks ident.milbag.")
    with reading(path, "a PRTools dataset"):
        names, numbers = dataset["lablist"], np.ravel(dataset["nlab"]).astype(int)
        if np.asarray(names, dtype=object).size > max(numbers.max(), 2):  # PRTools 4 keeps priors beside the names
            names = first if np.size(first := np.ravel(np.asarray(names, dtype=object))[0]) > 1 else names
        labels, bags = np.array(["", *_texts(names)])[numbers].tolist(), _texts(ident["milbag"])
        matrix = dataset["data"].toarray() if hasattr(dataset["data"], "toarray") else np.asarray(dataset["data"])
        matrix = matrix.reshape(len(matrix), -1).astype(float)
    if not len(matrix) == len(labels) == len(bags):
        raise InputError(f"{path} has {len(matrix)} rows of data, {len(labels)} labels and {len(bags)} bag ids.")
    return _table(path, bags, labels, matrix, range(1, len(bags) + 1), "row")
