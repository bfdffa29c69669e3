"""Parquet files as tables."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import check_limit, reading
from mil_bench.data.readers.table import Table


def _spread(path: Path, name: str, vectors: pa.Array) -> list[tuple[str, pa.Array]]:
    """A column of vectors as one column for each entry."""
    lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
    width = int(lengths[0])
    check_limit(path, width, "features")
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise InputError(f"{path}, row {row + 1}: {name!r} has {lengths[row]} values, but in row 1 it has {width}.")
    values = vectors.flatten()
    return [(f"{name}[{entry}]", values.take(np.arange(entry, len(values), width))) for entry in range(width)]


def read_parquet(path: Path) -> Table:
    with reading(path, "Parquet"), pq.ParquetFile(path) as file:
        blocks = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        values = sum(block.column(index).num_values for block in blocks for index in range(block.num_columns))
        check_limit(path, values, "values in a table")
        data = file.read()
    columns = []
    for name, chunks in zip(data.column_names, data.columns, strict=True):
        column = chunks.combine_chunks()
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and len(column):
            columns += _spread(path, name, column)
        else:
            columns.append((name.strip(), column))
    rows = np.arange(1, len(data) + 1)
    return Table(path, [name for name, _ in columns], [column for _, column in columns], rows, unit="row")
