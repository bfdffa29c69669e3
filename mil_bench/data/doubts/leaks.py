"""Doubts on features that are no measurement: a copy of the label, or a number of the row, the bag or the patient."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse

from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts.chance import RARE, codes_of, determines, is_monotone, mostly_agree
from mil_bench.data.doubts.checks import Finding, doubt
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.labels import is_missing
from mil_bench.data.readers.table import name_key

_FEW = 10  # the most values of a feature that restates the classes
_ID_NAME = re.compile(r"(^|[\W_])(?i:u?id)$|[a-z]I[Dd]$")  # image_id and ImageID, but not lipid
_PATIENT_NAME = re.compile(
    r"(mrn|medicalrecord|patient|pat|subject|case|donor|person|individual|animal|mouse)(id|no|nr|num|number|code|uuid)?"
)


def _name(dataset: Dataset, feature: int) -> str:
    return dataset.feature_names[feature] if dataset.feature_names else f"feature {feature + 1}"


def _varying(dataset: Dataset, by: float = 0) -> np.ndarray:
    """The features whose range is more than `by`."""
    ranges = dataset.origin.ranges
    return np.flatnonzero(ranges.high - ranges.low > by) if ranges else np.zeros(0, int)


def _in_every_bag(dataset: Dataset, features: np.ndarray, holds: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """Those of the features for which `holds(bag, its sketch)`. Few survive the first bags."""
    for bag in range(len(dataset)):
        if not len(features):
            break
        features = features[holds(bag, dataset.bags.sketch(bag))[features]]
    return features


def _bag_level(dataset: Dataset) -> Iterator[tuple[int, np.ndarray, int]]:
    """Each feature that is constant in every bag, with the bags' values and the number of such features."""
    features = _in_every_bag(dataset, _varying(dataset), lambda _, values: (values == values[0]).all(0))
    if not len(features):
        return
    offsets = np.array(dataset.offsets or np.zeros(dataset.bags.width))
    rows = (dataset.bags.sketch(bag)[0, features] for bag in range(len(dataset)))
    places, cells = zip(*((np.flatnonzero(row), row[row != 0]) for row in rows), strict=True)
    starts = np.cumsum([0, *map(len, places)])
    shape = (len(dataset), len(features))
    firsts = sparse.csr_array((np.concatenate(cells), np.concatenate(places), starts), shape).tocsc()  # may be wide
    for place, feature in enumerate(features):
        values = np.zeros(len(dataset))
        own = slice(*firsts.indptr[place : place + 2])
        values[firsts.indices[own]] = firsts.data[own]
        yield int(feature), values + offsets[feature], len(features)


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray((values == values.round()).all(0))


def _leave_out(dataset: Dataset, features: Sequence[int]) -> str:
    if dataset.origin.dropped_column is None and dataset.origin.options.keep_last_column:
        return "If that is the last column, leave out --keep-last-column. Otherwise remove it from the file."
    if not dataset.feature_names:
        return "Remove it from the file, or in a table name its column, as in --ignore-columns column3"
    names = ",".join(_name(dataset, feature) for feature in features)
    return f"Leave it out with --ignore-columns {shlex.quote(names)}"


def _finding(dataset: Dataset, features: Sequence[int], problem: str) -> Finding | None:
    if not features:
        return None
    names = listing(_name(dataset, feature) for feature in features)
    return Finding(f"the feature {names} {problem}", _leave_out(dataset, features))


def _instance_labels(dataset: Dataset) -> list[int]:
    """The features with a value for each class, whose largest in a bag tells the bag's class."""
    peaks: dict[int, np.ndarray] = {}

    def as_in_its_class(bag: int, values: np.ndarray) -> np.ndarray:
        return np.asarray(peaks.setdefault(dataset.labels[bag], values.max(0)) == values.max(0)) & _is_whole(values)

    candidates = _varying(dataset)
    found = []
    for feature in _in_every_bag(dataset, candidates, as_in_its_class):
        by_class = {label: peak[feature] for label, peak in peaks.items()}
        if len(set(by_class.values())) == len(by_class):
            values = np.unique(np.concatenate([np.unique(bag[:, feature]) for bag in dataset.bags]))
            classes = codes_of(dataset.labels)
            if len(values) <= len(by_class) and determines(classes, classes, len(candidates)):
                found.append(int(feature))
    return found


def _restates_classes(values: np.ndarray, classes: np.ndarray, columns: int) -> bool:
    own, classes = codes_of(values), codes_of(classes)
    return determines(classes, own, columns) or (own.max() < _FEW and determines(own, classes, columns))


def _restates_outcome(values: np.ndarray, dataset: Dataset, columns: int) -> bool:
    if dataset.task == "classification":
        return _restates_classes(values, dataset.labels, columns)
    if dataset.task == "regression":
        return is_monotone(values, dataset.labels, columns)
    times, events = dataset.labels.T
    parts = [np.ones(len(times), bool)]
    # A column such as days_to_death has the time of one outcome, and one filler for the other.
    parts += [events == outcome for outcome in (0, 1) if len(set(values[events != outcome])) == 1]
    copies_time = any(is_monotone(values[part], times[part], columns * len(parts)) for part in parts)
    return copies_time or _restates_classes(values, events, columns)


@doubt("label-copy", "training")
def label_copy(dataset: Dataset) -> Finding | None:
    found = {at for at, values, columns in _bag_level(dataset) if _restates_outcome(values, dataset, columns)}
    if dataset.task == "classification":
        found.update(_instance_labels(dataset))
    return _finding(dataset, sorted(found), f"gives away the label of all {len(dataset):,} bags")


def _counts(values: np.ndarray, columns: int) -> bool:
    """Whether whole numbers all differ, and either come in order or lie too close together for that to be chance."""
    count = len(values)
    if not _is_whole(values) or len(np.unique(values)) < count:
        return False
    room = np.ptp(values) + 1
    log_chance = np.log1p(-np.arange(count) / room).sum()
    return bool(log_chance < np.log(RARE / 10 / columns)) or is_monotone(values, np.arange(count), columns * 10)


@doubt("row-counter", "training")
def row_counter(dataset: Dataset) -> Finding | None:
    """In a file that is sorted by class, a row's number tells its class."""
    rows = int(dataset.bags.sizes.sum())
    if rows == len(dataset):  # then it numbers the bags
        return None
    candidates = _varying(dataset, by=rows - 1.5)
    whole = _in_every_bag(dataset, candidates, lambda _, values: _is_whole(values))
    if not len(whole):
        return None
    columns = np.concatenate([bag[:, whole] for bag in dataset.bags]).astype(float).T
    found = [int(feature) for feature, values in zip(whole, columns, strict=True) if _counts(values, len(whole))]
    return _finding(dataset, found, f"numbers the {rows:,} rows")


def _numbers_them(values: np.ndarray, names: Sequence[str], column: str, columns: int) -> bool:
    """Whether a bag-level feature has a number for each of these names, of bags or of groups."""
    by_name = dict(zip(names, values.tolist(), strict=True))
    numbers = np.array(list(by_name.values()))
    if len(numbers) < 4 or len(set(zip(names, values.tolist(), strict=True))) > len(numbers):
        return False
    if not _is_whole(numbers) or len(np.unique(numbers)) < len(numbers):
        return False

    def is_in(name: str, number: float) -> bool:
        return any(abs(float(digits) - number) <= 1e-7 * number for digits in re.findall(r"\d+", name))

    copies = all(is_in(name, number) for name, number in by_name.items())
    return copies or bool(_ID_NAME.search(column)) or _counts(numbers, columns)


@doubt("id-feature", "training")
def id_feature(dataset: Dataset) -> Finding | None:
    """Ids are often given out class by class."""
    dataset = dataset.origin.unjoined or dataset
    found = [
        feature
        for feature, values, columns in _bag_level(dataset)
        for names in (dataset.ids, dataset.groups)
        if names and _numbers_them(values, names, _name(dataset, feature), columns)
    ]
    return _finding(dataset, sorted(set(found)), f"is an id of the {len(dataset):,} bags or of their patients")


def _repeats_like_patients(name: str, values: np.ndarray, labels: np.ndarray, columns: int) -> bool:
    """Whether each value has a few bags, and either the name says patient or those bags have one label."""
    own = codes_of(values)
    count = own.max() + 1
    if count == len(own) or count < 3:
        return False
    if _PATIENT_NAME.fullmatch(name_key(name)):
        return True
    if count < min(len(own) / 5, max(_FEW + 1, len(own) / 20)):
        return False
    usual = 0.0
    side_by_side = np.count_nonzero(np.diff(own)) == count - 1
    if values.dtype.kind == "f" and not side_by_side:  # in a strong feature, values that are close agree as well
        in_order = labels[np.unique(own, return_index=True)[1]]
        usual = float(np.mean(in_order[1:] == in_order[:-1]))
    # A column with a value for each label is the label under another name.
    renames_classes = count <= labels.max() + 1 <= _FEW
    return not renames_classes and mostly_agree(own, labels, columns, usual)


def _as_values(texts: list[str]) -> np.ndarray | None:
    """Numbers if all are, and otherwise text. None if a tenth are missing, as an id rarely is."""
    missing = {text for text in set(texts) if is_missing(text)}
    if sum(text in missing for text in texts) > len(texts) / 10:
        return None
    try:
        return np.array(texts, dtype=float)
    except ValueError:
        return np.array([f"{text} {bag}" if text in missing else text for bag, text in enumerate(texts)])


@doubt("patient-column", "folds")
def patient_column(dataset: Dataset) -> Finding | None:
    has_patients = dataset.groups and (len(set(dataset.groups)) < len(dataset) or dataset.slides)
    if has_patients or dataset.origin.options.group_column:
        return None
    columns = {name: _as_values(texts) for name, texts in dataset.origin.unused_columns.items()}
    features = {_name(dataset, at): values for at, values, _ in _bag_level(dataset) if _is_whole(values)}
    labels = codes_of(dataset.labels)
    candidates = {name: values for name, values in (columns | features).items() if values is not None}
    found = [name for name, own in candidates.items() if _repeats_like_patients(name, own, labels, len(candidates))]
    if dataset.groups:  # a column of patients, all different, is believed against any but one that is called so too
        found = [name for name in found if _PATIENT_NAME.fullmatch(name_key(name))]
    if not found:
        return None
    name = max(found, key=lambda name: (bool(_PATIENT_NAME.fullmatch(name_key(name))), len(set(candidates[name]))))
    return Finding(
        f"the column {name!r} repeats like a patient's id, with {len(set(candidates[name])):,} values in "
        f"{len(dataset):,} bags, and the folds would part those that have the same",
        f"Keep them together with --group-column {shlex.quote(name)}",
    )
