"""Doubts on the shape and the values of the bags."""

import numpy as np

from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts.checks import Finding, doubt
from mil_bench.data.patients import JoinedBags
from mil_bench.data.readers.checks import listing

_HUGE = 1e18  # the square of a larger value overflows float32
_SAMPLE = 50  # bags in which to look for positions


@doubt("huge-values", "dataset")
def huge_values(dataset: Dataset) -> Finding | None:
    if (ranges := dataset.origin.ranges) is None or not len(huge := np.flatnonzero(ranges.largest > _HUGE)):
        return None
    names = [dataset.feature_names[at] if dataset.feature_names else f"feature {at + 1}" for at in huge]
    return Finding(
        f"the feature {listing(names)} reaches {ranges.largest.max():.3g}, whose square overflows float32",
        "If such values stand for missing ones, fill them in. Otherwise divide the feature by a constant.",
    )


@doubt("single-rows", "training")
def single_rows(dataset: Dataset) -> Finding | None:
    dataset = dataset.origin.unjoined or dataset
    if dataset.origin.layout != "instances" or dataset.bags.sizes.max() > 1:
        return None
    return Finding(
        f"each of its {len(dataset):,} bags is a single row",
        "If the table lists bags whose features are in files, give their folder with --features. "
        "If another column names the bags, give --bag-column.",
    )


def _leading_whole_columns(bag: np.ndarray) -> int:
    """How many first columns are whole numbers from 0 up, provided that most of the others are not."""
    whole = ((bag == bag.round()) & (bag >= 0)).all(0)
    count = int(whole.argmin())
    return count if whole[count:].mean() < 0.5 or not bag[:, count:][:, whole[count:]].any() else 0


@doubt("positions", "training")
def positions(dataset: Dataset) -> Finding | None:
    """Tiles have whole positions, no two the same, and most stand in a row or a column with another."""
    if dataset.origin.layout != "files" or dataset.origin.options.position_columns:
        return None
    slides = dataset.bags
    while isinstance(slides, JoinedBags):
        slides = slides.whole
    count, in_line, tiles = 4, 0, 0
    sampled = np.unique(np.linspace(0, len(slides) - 1, _SAMPLE).astype(int)).tolist()
    for index in sampled:
        count = min(count, _leading_whole_columns(slides.sketch(index)))
        if count < 2:
            return None
    for index in sampled:
        spots = slides[index][:, count - 2 : count]
        if len(np.unique(spots, axis=0)) < 0.99 * len(spots):
            return None
        lines = [np.unique(axis, return_inverse=True, return_counts=True)[1:] for axis in spots.T]
        in_line += int(np.any([sizes[line] > 1 for line, sizes in lines], axis=0).sum())
        tiles += len(spots)
    if in_line < 0.75 * tiles:
        return None
    example = ", ".join(f"{value:g}" for value in slides[0][0, :count])
    return Finding(
        f"the first {count} columns of its feature files look like the positions of tiles, such as {example}",
        f"Read them as positions with --position-columns {count}",
    )


@doubt("misfit-coordinates", "dataset")
def misfit_coordinates(dataset: Dataset) -> Finding | None:
    if not (names := dataset.origin.misfit_coordinates):
        return None
    return Finding(
        f"{len(names):,} files of coordinates do not have an x and a y for each instance, so their bags have none: "
        f"{listing(names, 3)}",
        "Extract the features and the coordinates from the same tiles, or move those files away.",
    )


@doubt("last-column", "training")
def last_column(dataset: Dataset) -> Finding | None:
    """Labels of instances are few, and tell their bag's class. Other small whole numbers may be a feature."""
    if (column := dataset.origin.dropped_column) is None:
        return None
    known = [values[~np.isnan(values)] for values in column]
    count = len(np.unique(np.concatenate(known)))
    peaks = np.array([values.max(initial=-1) for values in known])
    told = sum(np.bincount(dataset.labels[peaks == peak]).max() for peak in np.unique(peaks))
    by_chance = np.bincount(dataset.labels).max()
    if count < 2 or (count <= len(dataset.classes) + 1 and told >= by_chance + 0.8 * (len(dataset) - by_chance)):
        return None
    return Finding(
        f"its last column is dropped as instance labels, but it has {count} different values, and tells the class of "
        f"{told:,} of {len(dataset):,} bags",
        "If it is a feature, keep it with --keep-last-column",
    )
