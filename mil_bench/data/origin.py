"""What a reader saw besides the bags. It is the evidence for doubts, and never reaches a worker or a record."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from mil_bench.data.offsets import Ranges
from mil_bench.settings.reading import ReadOptions

if TYPE_CHECKING:
    from mil_bench.data.dataset import Dataset
    from mil_bench.data.readers.table import Table


@dataclass(frozen=True, eq=False)
class Origin:
    options: ReadOptions = field(default_factory=ReadOptions)
    for_training: bool = False  # whether it is a user's file, read with its labels
    layout: str = ""  # "instances" for an instance table, "files" for a table of bags, or "matlab"
    ranges: Ranges | None = None  # of the features, as the file has them
    unused_columns: dict[str, list[str]] = field(default_factory=dict)  # each bag's text, where a bag has one
    event_column: str = ""  # under survival, unless its values are words, which mean the same under both flags
    dropped_events: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of the bags left out for want of a time
    dropped_ids: tuple[str, ...] = ()  # and their ids
    other_times: str = ""  # a value for --time-column that gives those bags a time
    overruled_times: int = 0  # rows in which a later column of --time-column has another time than the first
    patients: tuple[str, ...] = ()  # with --slide-table, those of the dataset's table
    slide_owners: tuple[str, ...] = ()  # and those of the slide table
    near_files: dict[str, str] = field(default_factory=dict)  # for a slide with no file, one named nearly like it
    unsure_files: dict[str, list[str]] = field(default_factory=dict)  # slides that an id begins, and may not mean
    only_normal: tuple[str, ...] = ()  # the barcodes of patients whose only files are of normal tissue
    entries: dict[str, int] = field(default_factory=dict)  # for each bag, the entry of the table that it is counted as
    dropped_column: list[np.ndarray] | None = None  # the last one of a MATLAB file, bag by bag
    misfit_coordinates: tuple[str, ...] = ()  # files of coordinates whose shape is not their bag's
    unjoined: "Dataset | None" = None  # with a bag for each slide, if they were joined by patient
    own_split: "Table | None" = None  # the ids and sides, if the table holds a split
