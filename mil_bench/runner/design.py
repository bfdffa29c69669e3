"""A dataset's folds, and what its records say of how they came about."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset, RowCount
from mil_bench.data.grouping import copied_bags
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.labels import folded
from mil_bench.data.readers.names import bare_name
from mil_bench.data.readers.splits import bags_in_no_fold
from mil_bench.data.splits import (
    Split,
    part_of_training,
    parted_groups,
    permuted_folds,
    stratified_folds,
    with_validation,
)
from mil_bench.metrics import METRICS
from mil_bench.settings.config import shareable
from mil_bench.settings.run import RunSettings
from mil_bench.store.record import External
from mil_bench.tasks import TASKS


def make_splits(dataset: Dataset, settings: RunSettings) -> list[list[Split]]:
    """[repeat][fold]. Repeat r shuffles with the seed plus r, so more repeats leave the earlier ones as they were."""
    if dataset.given_folds:
        repeats = [list(folds) for _ in range(settings.repeats) for folds in dataset.given_folds]
    else:
        cut = stratified_folds if settings.rules.stratified else permuted_folds
        repeats = [cut(dataset, settings.folds, settings.seed + repeat) for repeat in range(settings.repeats)]
    for repeat, splits in enumerate(repeats):
        for fold, split in enumerate(splits):
            if settings.select == "val" and len(split.train) and not split.given_validation:
                split = splits[fold] = with_validation(dataset, split, settings.seed + repeat)
            missing = (
                TASKS[dataset.task].what_is_missing(dataset, split.train, split.test) if len(split.test) else "test bag"
            )
            if missing:
                raise InputError(f"{dataset.name}: fold {fold} of repeat {repeat} has no {missing}. Use other folds.")
            if settings.select_metric and len(split.validation):
                refuse_undefined(settings.select_metric, dataset, split.train, split.validation)
    return repeats


def refuse_undefined(metric: str, dataset: Dataset, train: np.ndarray, validation: np.ndarray) -> None:
    """A metric that these validation bags leave undefined would choose nothing."""
    guesses = np.tile(TASKS[dataset.task].constant(dataset, train), (len(validation), 1))
    if np.isnan(METRICS[metric](dataset.labels[validation], guesses)):
        raise InputError(
            f"{dataset.name}: {metric} is undefined on the {len(validation)} validation bags of a fold, as their "
            "labels are all alike. Leave out --select-metric, or use other folds."
        )


def with_train_size(dataset: Dataset, split: Split, size: int | float, seed: tuple[int, ...]) -> Split:
    """The test and validation bags stay as they are."""
    if isinstance(size, int):
        if not dataset.classes:
            raise InputError(
                f"--train-size {size} counts bags a class, and {dataset.name} has no classes. Give a share, as in 0.5."
            )
        counts = np.bincount(dataset.labels[split.train], minlength=len(dataset.classes))
        if counts.min() < size:
            raise InputError(
                f"{dataset.name}: a training fold has {counts.min()} bags of class "
                f"{dataset.classes[counts.argmin()]!r}, too few for --train-size {size}. 1.0 takes all the bags."
            )
    train = part_of_training(dataset, split.train, size, seed)
    if missing := TASKS[dataset.task].what_is_missing(dataset, train, split.test):
        raise InputError(f"{dataset.name}: under --train-size {size}, a fold has no {missing}. Give a larger size.")
    return replace(split, train=train)


def hash_splits(repeats: list[list[Split]], bags: int) -> str:
    """Of each fold's test bags, and of its other bags where they do not follow from those and from the settings."""

    def parts(split: Split) -> list[Any]:
        given = split.given_validation or len(split.train) + len(split.validation) + len(split.test) < bags
        return [split.test.tolist(), split.train.tolist(), split.validation.tolist()] if given else split.test.tolist()

    return digest([list(map(parts, splits)) for splits in repeats], 8)


def _has_groups(dataset: Dataset) -> bool:
    """A column that only copies each slide's id keeps nothing together."""
    slides = [name for own in dataset.slides for name in own] if dataset.slides else dataset.ids
    return bool(dataset.groups) and list(map(bare_name, dataset.groups or ())) != list(map(bare_name, slides))


def _account(dataset: Dataset, rows: RowCount) -> dict[str, Any]:
    account = asdict(rows)
    if dataset.slides_left_out:
        account["slides_left_out"] = dataset.slides_left_out
    if dataset.given_folds and (unused := len(bags_in_no_fold(dataset, dataset.given_folds))):
        account["bags_in_no_fold"] = unused
    return account


def describe_design(dataset: Dataset) -> dict[str, Any]:
    """What captions say of a dataset. Only what applies is there."""
    design: dict[str, Any] = {}
    source = {name: value for name, value in (dataset.source or {}).items() if name != "accept"}
    if dataset.splits:
        design["splits"] = dataset.splits.resolve().name
        source |= shareable({"splits": dataset.splits})
    if dataset.accepted:
        design["accepted"] = dataset.accepted
        source["accept"] = list(dataset.accepted)
    if dataset.domain in ("own", "tcga"):
        design["grouped_by"] = (dataset.group_column or "group") if _has_groups(dataset) else ""
    if source:
        design["source"] = source
    if shared := len(parted_groups(dataset, dataset.given_folds or [])):
        design["shared_groups"] = shared
    if dataset.rows:
        design["rows"] = _account(dataset, dataset.rows)
    if dataset.external and dataset.external.rows:
        design["external_rows"] = _account(dataset.external, dataset.external.rows)
    if dataset.scores_validation:
        design["scores_validation"] = True
    if dataset.unknown_in_split:
        design["unknown_in_split"] = dataset.unknown_in_split
    if dataset.encoder:
        design["encoder"] = dataset.encoder
    if dataset.order_given:
        design["order_given"] = True
    if not dataset.positive_known:
        design["positive_unknown"] = True
    return design


def _overlap(first: Dataset, second: Dataset) -> str:
    def ids(dataset: Dataset) -> list[str]:
        return [bare_name(name) for names in dataset.slides or [dataset.ids] for name in names]

    found = []
    for what, names in (("ids", ids), ("patients", lambda dataset: dataset.groups or ())):
        known = set(map(folded, names(first)))
        if both := [name for name in dict.fromkeys(names(second)) if folded(name) in known]:
            found.append(f"{len(both)} of its {what} ({listing(both, 3)})")
    if same := len(copied_bags(first, second)):
        found.append(f"the features of {same} of its bags")
    return (
        f"{second.name} shares {' and '.join(found)} with {first.name}, so it may not be independent." if found else ""
    )


def describe_external(dataset: Dataset) -> External | None:
    if (other := dataset.external) is None:
        return None
    groups = list(other.groups) if other.groups else None
    return External(
        other.name, other.fingerprint, list(other.ids), groups, other.labels.tolist(), _overlap(dataset, other)
    )
