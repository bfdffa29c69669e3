"""Labels that are numbers: a target for regression, or a time and an event for survival."""

import re
import shlex
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mil_bench.common.errors import InputError
from mil_bench.data.origin import Origin
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import find_column, time_names
from mil_bench.data.readers.labels import folded, is_missing, label_value
from mil_bench.data.readers.numbers import read_column
from mil_bench.data.readers.table import Table, name_key
from mil_bench.settings.reading import ReadOptions

# These words say what happened, whichever flag names their column.
_SEEN = {
    **dict.fromkeys(["dead", "deceased", "died", "death", "event", "uncensored", "observed", "progressed"], True),
    **dict.fromkeys(["progression", "recurred", "recurred/progressed", "recurrence", "relapse", "relapsed"], True),
    **dict.fromkeys(["alive", "living", "censored", "no event", "diseasefree", "disease free"], False),
    "dead with tumor": True,  # cBioPortal's two words for disease-specific survival
    "alive or dead tumor free": False,
}
_SET = {label_value(text): bool(place % 2) for place, text in enumerate(["0", "1", "false", "true", "no", "yes"])}
_TIME_NAME = re.compile(r"day|week|month|year|time|follow", re.IGNORECASE)
FOLLOW_UP = re.compile(r"follow|contact|alive", re.IGNORECASE)
EVENT_TIME = re.compile(r"death|event|relapse|recur|progress", re.IGNORECASE)


def missing_rows(table: Table, column: int) -> np.ndarray:
    texts, codes = table.coded(column)
    return np.array([is_missing(text) for text in texts])[codes]


def with_one_time_column(table: Table, options: ReadOptions, labelled: bool) -> tuple[Table, int]:
    """For `--time-column a,b`: the table with a column of that name, which holds the first of them that is set.

    Also gives the number of rows in which a later column has another time.
    """
    names = time_names(options)
    if len(names) < 2 or options.time_column in table.names:
        return table, 0
    if not labelled and not any(table.named({name_key(name)}) for name in names):
        return table, 0
    first, *others = (find_column(table, name, "--time-column")[0] for name in names)
    times = table.strings(first)
    unset = missing_rows(table, first)
    overruled = np.zeros(len(table), bool)
    for column in others:
        differs = pc.not_equal(times, table.strings(column)).to_numpy(zero_copy_only=False)
        overruled |= ~unset & ~missing_rows(table, column) & differs
        times = pc.if_else(pa.array(unset), table.strings(column), times)
        unset &= missing_rows(table, column)
    renamed, columns = list(table.names), list(table.columns)
    renamed[first] = str(options.time_column)
    columns[first] = times
    return replace(table, names=renamed, columns=columns, unwanted=(*table.unwanted, *others)), int(overruled.sum())


def other_times(table: Table, time: int, seen: bool) -> str:
    """A value for --time-column that adds the column in which most of these rows have their time, if there is one.

    `seen` says whether they had the event. The time of the event must come first, as a patient may have both.
    """
    wanted = EVENT_TIME if seen else FOLLOW_UP
    for column, name in enumerate(table.names):
        if not (_TIME_NAME.search(name) and wanted.search(name) and table.is_plain(column)):
            continue
        texts, codes = table.coded(column)
        if np.array([isinstance(label_value(text), Decimal) for text in texts])[codes].mean() > 0.5:
            return f"{name},{table.names[time]}" if seen else f"{table.names[time]},{name}"
    return ""


def advice_on_times(origin: Origin) -> str:
    """For bags that lack a time or an event, and must not be left out."""
    start = "They are of one outcome, so leaving them out would bias every score."
    if origin.other_times:
        return f"{start} Their times are in another column: give --time-column {shlex.quote(origin.other_times)}"
    return f"{start} Fill them in, or name a second column of times, the event's first: --time-column A,B"


def read_targets(table: Table, column: int, options: ReadOptions) -> np.ndarray:
    """A number for each row, or NaN where it is missing."""
    values, present = np.full(len(table), np.nan), np.flatnonzero(~missing_rows(table, column))
    if len(present):
        values[present] = read_column(table.rows(present), column, options)
    return values


def meaning_in_words(text: str) -> bool | None:
    """Whether the event was seen, if the text says so in words."""
    number, _, word = folded(text).partition(":")  # cBioPortal writes 1:DECEASED
    return _SEEN.get(word.strip() or number)


def _event(text: str, options: ReadOptions) -> float | None:
    if is_missing(text):
        return np.nan
    if (seen := meaning_in_words(text)) is not None:
        return seen
    flagged = _SET.get(label_value(text.partition(":")[0]))
    return None if flagged is None else flagged == bool(options.event_column)


def read_events(table: Table, column: int, options: ReadOptions) -> np.ndarray:
    """For each row 1 where the event was seen, 0 where it was not, and NaN where that is missing."""
    texts, codes = table.coded(column)
    events = [_event(text, options) for text in texts]
    if unclear := [code for code, event in enumerate(events) if event is None]:
        rows = np.flatnonzero(np.isin(codes, unclear))
        raise InputError(
            f"{table.where(rows[0], column)}: {listing(texts[code] for code in unclear)} does not say whether there "
            f"was an event.{table.tally(rows)} Use 0 and 1, or Alive and Dead."
        )
    return np.array(events, dtype=float)[codes]


def read_survival(table: Table, time: int, event: int, bag: int, options: ReadOptions) -> np.ndarray:
    """[rows, 2] the time, and 1 where the event was seen."""
    times = read_targets(table, time, options)
    if len(rows := np.flatnonzero(times < 0)):
        raise InputError(
            f"{table.where(rows[0], time)}: the time {times[rows[0]]:g} is negative.{table.tally(rows)} "
            f"Correct or remove {listing(table.strings(bag).take(rows).to_pylist())}."
        )
    return np.column_stack([times, read_events(table, event, options)])


def lopsided(dropped: np.ndarray, kept: np.ndarray) -> bool:
    """Whether leaving out some bags would bias survival. Each array has 1 for an event, and 0 for a censored bag.

    It would if they are nearly all of one outcome and a tenth of all that have it, or if that leaves only one outcome.
    """
    if not len(dropped):
        return False
    if len(set(kept.tolist())) == 1 and (dropped != kept[0]).any():  # also true of an outcome that is missing
        return True
    for outcome in (0, 1):
        lost = np.sum(dropped == outcome)
        if lost >= max(2, 0.9 * len(dropped), 0.1 * (lost + np.sum(kept == outcome))):
            return True
    return False
