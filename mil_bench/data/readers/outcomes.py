"""Labels that are numbers: a target for regression, or a time and an event for survival."""

import numpy as np

from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.labels import folded, is_missing, label_value
from mil_bench.data.readers.numbers import read_column
from mil_bench.data.readers.table import Table
from mil_bench.errors import InputError

# These words say what happened, whichever flag names their column.
_SEEN = {
    **dict.fromkeys(["dead", "deceased", "died", "death", "event", "uncensored", "observed", "progressed"], True),
    **dict.fromkeys(["progression", "recurred", "recurred/progressed", "recurrence", "relapse", "relapsed"], True),
    **dict.fromkeys(["alive", "living", "censored", "no event", "diseasefree", "disease free"], False),
}
_SET = {label_value(text): bool(place % 2) for place, text in enumerate(["0", "1", "false", "true", "no", "yes"])}


def missing_rows(table: Table, column: int) -> np.ndarray:
    texts, codes = table.coded(column)
    return np.array([is_missing(text) for text in texts])[codes]


def read_targets(table: Table, column: int, options: ReadOptions) -> np.ndarray:
    """A number for each row, or NaN where it is missing."""
    values, present = np.full(len(table), np.nan), np.flatnonzero(~missing_rows(table, column))
    if len(present):
        values[present] = read_column(table.rows(present), column, options)
    return values


def _event(where: str, text: str, options: ReadOptions) -> float:
    number, _, word = folded(text).partition(":")  # cBioPortal writes 1:DECEASED
    if is_missing(text):
        return np.nan
    if (seen := _SEEN.get(word.strip() or number)) is not None:
        return seen
    if (flagged := _SET.get(label_value(number))) is None:
        raise InputError(f"{where}: {text!r} does not say whether there was an event. Use 0 and 1, or Alive and Dead.")
    return flagged == bool(options.event_column)


def read_survival(table: Table, time: int, event: int, options: ReadOptions) -> np.ndarray:
    """[rows, 2] the time, and 1 where the event was seen."""
    times, (texts, codes) = read_targets(table, time, options), table.coded(event)
    for row in np.flatnonzero(times < 0)[:1]:
        raise InputError(
            f"{table.where(row, time)}: the time {times[row]:g} is negative. Correct it or remove the row."
        )
    events = [
        _event(table.where(int(np.argmax(codes == code)), event), text, options) for code, text in enumerate(texts)
    ]
    return np.column_stack([times, np.array(events, dtype=float)[codes]])
