"""Doubts on labels and outcomes, and on rows that would be lost."""

import re
import shlex

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts.checks import Finding, doubt
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.columns import time_names
from mil_bench.data.readers.labels import WORD_LABELS, can_be_dropped, folded, words_among_numbers
from mil_bench.data.readers.names import loose_name, patient_in
from mil_bench.data.readers.outcomes import EVENT_TIME, FOLLOW_UP, advice_on_times, lopsided
from mil_bench.data.readers.table import name_key

_SAYS_CENSORED = re.compile(r"(?<!un)(?<!not)(?<!non)cens|alive|living|survived|survivor|noevent")
_SAYS_EVENT = re.compile(
    r"(un|not|non)cens|(?<!no)event|dead|death|died|deceased|relapse|recur|progress|observed"
    r"|^(os|dss|[pd]f[is]|rfs)(status)?$"
)


@doubt(WORD_LABELS, "training")
def word_labels(dataset: Dataset) -> Finding | None:
    if dataset.order_given or not (words := words_among_numbers(dataset.classes)):
        return None
    bags = np.isin(dataset.labels, [dataset.classes.index(word) for word in words]).sum()
    remedy = "If it means that the label is not known, leave those bags out with --drop-unlabelled"
    if dataset.origin.options.drop_unlabelled or not all(can_be_dropped(word, False) for word in words):
        remedy = "If it means one of the numbers, write that in its place. If it means that none is known, blank it."
    return Finding(
        f"the labels are numbers or grades, but {bags:,} bags have {listing(words)} as a class of its own", remedy
    )


@doubt("lone-label", "training")
def lone_label(dataset: Dataset) -> Finding | None:
    if len(dataset.classes) < 3:
        return None
    lone = [name for name, bags in zip(dataset.classes, np.bincount(dataset.labels), strict=True) if bags == 1]
    if not lone:
        return None
    return Finding(
        f"only one bag has the label {listing(lone)}, so that class cannot be both learned and tested",
        "Correct its spelling, or name the classes to keep with --classes A,B",
    )


@doubt("event-name", "dataset")
def event_name(dataset: Dataset) -> Finding | None:
    column = dataset.origin.event_column
    key = name_key(column)
    says_censored, says_event = bool(_SAYS_CENSORED.search(key)), bool(_SAYS_EVENT.search(key))
    read_as_event = bool(dataset.origin.options.event_column)
    if says_censored == says_event or "free" in key or says_event == read_as_event:
        return None
    given, other = ("event", "censored") if read_as_event else ("censored", "event")
    events = int(np.nansum(dataset.labels[:, 1]))
    return Finding(
        f"the name of the column {column!r} says the opposite of --{given}-column, which gives {events:,} events in "
        f"{len(dataset):,} bags",
        f"If 1 there means {'censored' if read_as_event else 'an event'}, give --{other}-column {shlex.quote(column)}",
    )


@doubt("dropped-outcome", "dataset")
def dropped_outcome(dataset: Dataset) -> Finding | None:
    dropped = dataset.origin.dropped_events
    if not len(dropped) or not lopsided(dropped, dataset.labels[dataset.labelled, 1]):
        return None
    kinds = {"censored": np.sum(dropped == 0), "with an event": np.sum(dropped == 1), "blank": np.isnan(dropped).sum()}
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    return Finding(
        f"--drop-unlabelled leaves out {len(dropped):,} bags ({counts}): {listing(dataset.origin.dropped_ids, 3)}",
        advice_on_times(dataset.origin),
    )


@doubt("time-order", "dataset")
def time_order(dataset: Dataset) -> Finding | None:
    if not (rows := dataset.origin.overruled_times):
        return None
    first, *others = time_names(dataset.origin.options)
    if EVENT_TIME.search(first) or not FOLLOW_UP.search(first) or not any(map(EVENT_TIME.search, others)):
        return None
    return Finding(
        f"in {rows:,} rows the time is taken from {first!r}, although {listing(others)} has another",
        f"Name the time of the event first: --time-column {shlex.quote(','.join([*others, first]))}",
    )


def _loosely(patient: str) -> str:
    """A patient's id in its loose form, and without the rest of a barcode."""
    return loose_name(folded(patient_in(patient.replace(".", "-").replace("_", "-")) or patient))


@doubt("unmatched-ids", "dataset")
def unmatched_ids(dataset: Dataset) -> Finding | None:
    patients = dataset.origin.patients
    exact, loose = set(map(folded, patients)), {_loosely(patient): patient for patient in patients}
    lost = [owner for owner in dataset.origin.slide_owners if folded(owner) not in exact and _loosely(owner) in loose]
    if not lost:
        return None
    pairs = ", ".join(f"{owner!r} is not {loose[_loosely(owner)]!r}" for owner in list(dict.fromkeys(lost))[:3])
    return Finding(
        f"{len(lost):,} slides are left out, as their patient is written in another form: {pairs}",
        "Write the ids alike in the table and the --slide-table. A spreadsheet keeps zeros in a column of text.",
    )


@doubt("unmatched-files", "dataset")
def unmatched_files(dataset: Dataset) -> Finding | None:
    if not (near := dataset.origin.near_files):
        return None
    pairs = ", ".join(f"{slide!r} is not {file!r}" for slide, file in list(near.items())[:3])
    return Finding(
        f"--drop-missing leaves out {len(near):,} slides whose file has their name in another form: {pairs}",
        "Write the ids as the files have them. A spreadsheet keeps zeros in a column of text.",
    )


@doubt("short-ids", "dataset")
def short_ids(dataset: Dataset) -> Finding | None:
    if not (unsure := dataset.origin.unsure_files):
        return None
    pairs = "; ".join(f"{name!r} begins {listing(slides, 2)}" for name, slides in list(unsure.items())[:3])
    return Finding(
        f"{len(unsure):,} ids begin the names of files that may or may not be theirs: {pairs}",
        "Name each row's files in a 'path' column, parted by ';'. Remove a row that has none.",
    )


@doubt("normal-slides", "training")
def normal_slides(dataset: Dataset) -> Finding | None:
    if not (patients := dataset.origin.only_normal):
        return None
    return Finding(
        f"{len(patients):,} patients have only slides of normal tissue, by their barcodes: {listing(patients, 3)}",
        "Remove their rows. If those slides are meant, write their barcodes in place of the patients'.",
    )
