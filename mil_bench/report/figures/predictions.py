"""One dataset's pooled test predictions: ROC and precision–recall curves, calibration, and confusion matrices."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from mil_bench.report.document import Images
from mil_bench.report.figures.style import Look, canvas, drawable, images, panels

BINS, MOST_CLASSES_WITH_COUNTS = 5, 8
_PANELS = (
    ("ROC", "False positive rate", "True positive rate"),
    ("Precision–recall", "Recall", "Precision"),
    ("Calibration", "Predicted probability", "Share that is positive"),
)


def curves(labels: np.ndarray, probabilities: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """x and y for each panel."""
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import precision_recall_curve, roc_curve

    classes = np.array([1]) if probabilities.shape[1] == 2 else np.arange(probabilities.shape[1])
    truth, scores = (labels[:, None] == classes).ravel(), probabilities[:, classes].ravel()
    if truth.all() or not truth.any():
        return [(np.empty(0), np.empty(0))] * len(_PANELS)
    precision, recall, _ = precision_recall_curve(truth, scores)
    observed, predicted = calibration_curve(truth, scores.clip(0, 1), n_bins=BINS, strategy="quantile")
    return [roc_curve(truth, scores)[:2], (recall, precision), (predicted, observed)]


def _confusion(axes: Axes, pooled: tuple[np.ndarray, ...], classes: list[str], look: Look) -> None:
    from sklearn.metrics import confusion_matrix

    labels, probabilities = pooled
    counts = confusion_matrix(labels, probabilities.argmax(1), labels=range(len(classes)))
    few = len(classes) <= MOST_CLASSES_WITH_COUNTS
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.ndindex(counts.shape) if few else ():
        color = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color, fontsize=8)
    names = [drawable(name, 14) for name in classes]
    upright = 90 if sum(map(len, names)) > 18 else 0
    axes.set_xticks(range(len(names)), names, rotation=upright, fontsize=8 if few else 5)
    axes.set_yticks(range(len(names)), names, fontsize=8 if few else 5)
    axes.set(xlabel="Predicted", ylabel="True", title=drawable(look.text, 24))


def confusions(pooled: dict[str, tuple[np.ndarray, ...]], classes: list[str], looks: dict[str, Look]) -> Images:
    """Each model's confusion matrix alone, which does not depend on which class is positive."""
    across = min(len(pooled), 4)
    with canvas(2.4 * across, 2.1 * ceil(len(pooled) / across)) as figure:
        for axes, label in zip(panels(figure, len(pooled), across), pooled, strict=True):
            _confusion(axes, pooled[label], classes, looks[label])
        return images(figure)


def predictions(pooled: dict[str, tuple[np.ndarray, ...]], classes: list[str], looks: dict[str, Look]) -> Images:
    """`pooled` holds each model's labels and probabilities."""
    named = [label for label in pooled if looks[label].rank is not None]
    named.sort(key=lambda label: looks[label].rank or 0)
    heights = [3.6, 2.1 + (0.8 if len(classes) > 2 else 0)] if named else [3.6]
    with canvas(9.6, sum(heights)) as figure:
        top, *bottom = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        grid = top.subplots(1, len(_PANELS))
        for label in sorted(pooled, key=named.__contains__):
            look, width = looks[label], 1.7 if label in named else 0.6
            for place, (axes, (x, y)) in enumerate(zip(grid, curves(*pooled[label]), strict=True)):
                style = {"color": look.color, "linestyle": look.dash, "linewidth": width, "markersize": 4}
                marker = look.marker if place == 2 and label in named else ""
                axes.plot(x, y, marker=marker, drawstyle="steps-post" if place == 1 else "default", **style)
        if named:
            lines = grid[2].lines[-len(named) :]
            texts = [looks[label].text for label in pooled if label in named]
            top.legend(
                lines, texts, loc="outside upper center", ncols=2 if max(map(len, texts)) > 24 else 4, handlelength=3
            )
            for axes, label in zip(bottom[0].subplots(1, len(named), squeeze=False)[0], named, strict=True):
                _confusion(axes, pooled[label], classes, looks[label])
        for axes, (title, across, up) in zip(grid, _PANELS, strict=True):
            if title != "Precision–recall":
                axes.plot([0, 1], [0, 1], color="#555555", linewidth=0.7, linestyle=(0, (1, 3)))
            axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(FixedLocator([0, 0.5, 1]))
        return images(figure)
