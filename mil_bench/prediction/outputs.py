"""What `predict` writes: a table of bags, and for each bag its instances' scores and a heat map."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.files import check_writable, write_whole
from mil_bench.common.text import slug, to_cell
from mil_bench.data.dataset import Dataset
from mil_bench.data.matching import with_classes
from mil_bench.data.readers.checks import listing
from mil_bench.data.subsampling import subsample
from mil_bench.metrics import instance_auc, usual_metrics
from mil_bench.prediction.fitted import Description
from mil_bench.tasks import TASKS, Task

_HEADERS = ("id,class,p_", *(f"id,{task.columns[0]}" for task in TASKS.values() if task.columns))


def _write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_whole(path, text.getvalue().encode())


def check_output(path: Path) -> None:
    """Earlier predictions may be replaced, but no other file: it might be the user's table of slides."""
    if path.is_dir():
        raise InputError(f"--output takes a file's name, and {path} is a folder.")
    if path.is_file():
        with path.open(errors="replace") as file:
            start = file.read(40).replace('"', "")
            if not any(header.startswith(start[: len(header)]) for header in _HEADERS):
                raise InputError(f"{path} exists and holds no predictions. Choose another --output.")
    check_writable(path.parent)


def write_numbers(path: Path, dataset: Dataset, task: Task, predictions: np.ndarray) -> None:
    """For a task with no classes."""
    known = dataset.task == task.name and dataset.labelled.any()
    values = np.column_stack([predictions, dataset.labels]) if known else predictions
    cells = [["" if np.isnan(value) else f"{value:.10g}" for value in row] for row in values]
    rows = [[to_cell(bag), *row] for bag, row in zip(dataset.ids, cells, strict=True)]
    _write_table(path, [["id", *task.columns[: values.shape[1]]], *rows])


def write_predictions(path: Path, dataset: Dataset, classes: list[str], probabilities: np.ndarray) -> None:
    rows = [["id", "class", *(f"p_{name}" for name in classes), *(["label"] if dataset.classes else [])]]
    for bag, label, row in zip(dataset.ids, dataset.labels, probabilities, strict=True):
        known = [to_cell(dataset.classes[label]) if label >= 0 else ""] if dataset.classes else []
        rows.append([to_cell(bag), to_cell(classes[row.argmax()]), *(f"{value:.8g}" for value in row), *known])
    _write_table(path, rows)


def describe_scores(dataset: Dataset, classes: list[str], probabilities: np.ndarray) -> str:
    """A line on the labelled bags, if any."""
    if not (labelled := dataset.labelled).any():
        return ""
    try:
        labels = with_classes(dataset, classes).labels[labelled]
    except InputError as error:
        return f"\nNo scores: {error}"
    scores = {metric: metric(labels, probabilities[labelled]) for metric in usual_metrics(dataset.task)}
    defined = {metric: value for metric, value in scores.items() if not np.isnan(value)}
    listed = ", ".join(f"{metric.name.upper()} {metric.text(value)}" for metric, value in defined.items())
    return f"\nOn the {labelled.sum()} labelled bags: {listed}"


def describe_overlap(dataset: Dataset, model: Description) -> str:
    """A line if these are the bags of training. A saved model knows that dataset only by the hash of all of it."""
    as_in_a_run = subsample(dataset, model.max_instances, model.seed)
    if model.training.get("fingerprint") not in (dataset.fingerprint, as_in_a_run.fingerprint):
        return ""
    return "\nThe model was trained on this dataset, so these scores do not tell how it does on new bags."


def describe_instance_scores(dataset: Dataset, scores: list[np.ndarray]) -> str:
    """A line on the instance AUC, if there are labels for it. Instances outside a subsample have no score."""
    if dataset.instance_labels is None or not dataset.positive_known:
        return ""
    labels = [bag[~np.isnan(own)] for bag, own in zip(dataset.instance_labels, scores, strict=True)]
    value = instance_auc(np.concatenate([own[~np.isnan(own)] for own in scores]), labels)
    return "" if np.isnan(value) else f"\nInstance AUC {value:.3f}, in the bags with both kinds of instance."


def describe_missing_maps(dataset: Dataset, undrawn: list[str]) -> str:
    """Why these bags have no heat map, if there are any."""
    if not undrawn:
        return ""
    if misfits := dataset.origin.misfit_coordinates:
        advice = f"{len(misfits):,} files of coordinates do not fit their features: {listing(misfits, 3)}."
    elif dataset.origin.layout == "files":
        advice = "Save each slide's x and y as 'coords' in its feature file, or as coords/<id>.npy."
    else:
        advice = "A table of instances gives them in columns named coord_x and coord_y."
    if dataset.slides:
        advice += " A bag of several slides needs those of all its slides."
    count = f"{len(undrawn):,} of {len(dataset):,} bags"
    return f"\nNo heat map for {count}, as they have no coordinates: {listing(undrawn, 3)}. {advice}"


def _heat_map(title: str, coordinates: np.ndarray, scores: np.ndarray) -> bytes:
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
    from scipy.spatial import KDTree

    # A tile is as wide as the usual step to its nearest neighbour, and its coordinates are its top left corner.
    spots = np.unique(coordinates, axis=0)
    side = np.median(KDTree(spots).query(spots, 2, p=np.inf)[0][:, 1]) if len(spots) > 1 else 1
    corners = coordinates[:, None] + side * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    tiles = PolyCollection(list(corners), array=np.ma.masked_invalid(scores), cmap="viridis", antialiased=False, lw=0)
    tiles.set_cmap(tiles.get_cmap().with_extremes(bad="0.9"))
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    axes.add_collection(tiles)
    axes.autoscale_view()
    axes.set(aspect="equal", xlabel="x", ylabel="y")
    axes.invert_yaxis()
    axes.set_title(title, parse_math=False, fontsize=9)
    figure.colorbar(tiles, label="instance score")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def write_instance_scores(folder: Path, dataset: Dataset, scores: list[np.ndarray]) -> tuple[int, list[str]]:
    """One table a bag, in input order, and a picture a slide where there are coordinates.

    Returns the number of pictures, and the ids of the bags that have none.
    """
    maps, undrawn = 0, []
    for index, (bag, values) in enumerate(zip(dataset.ids, scores, strict=True)):
        coordinates = dataset.coordinates[index] if dataset.coordinates is not None else None
        columns: dict[str, Iterable[object]] = {"id": [to_cell(bag)] * len(values), "instance": range(len(values))}
        slides = dataset.slides[index] if dataset.slides else {bag: len(values)}
        owners = np.repeat(list(slides), list(slides.values()))
        if dataset.slides:
            columns["slide"] = list(map(to_cell, owners.tolist()))
        if coordinates is not None:
            columns |= {"x": coordinates[:, 0].tolist(), "y": coordinates[:, 1].tolist()}
            for slide, rows in ((slide, owners == slide) for slide in slides):
                image = _heat_map(slide, coordinates[rows].astype(float), values[rows])
                write_whole(folder / f"{slug(slide)}.heatmap.png", image)
                maps += 1
        else:
            undrawn.append(bag)
        columns["score"] = ["" if np.isnan(value) else f"{value:.7g}" for value in values]
        _write_table(folder / f"{slug(bag)}.scores.csv", [list(columns), *zip(*columns.values(), strict=True)])
    return maps, undrawn
