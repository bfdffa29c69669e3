"""Training loss by epoch."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from mil_bench.report.document import Picture
from mil_bench.report.figures.style import Look, canvas, drawable, panels, picture, room


def loss_on_dataset(dataset: str, curves: dict[str, np.ndarray], looks: dict[str, Look], caption: str) -> Picture:
    labels = sorted(curves, key=lambda label: -curves[label][-1])  # the legend follows the lines' right ends
    shown = [looks[label] for label in labels]
    across, down = room(shown)
    with canvas(6.8 + across, max(3.6, 0.5 + down)) as figure:
        axes = figure.subplots()
        for label, look in zip(labels, shown, strict=True):
            axes.plot(np.arange(len(curves[label])) + 1, curves[label], color=look.color, linestyle=look.dash)
        axes.set(xlabel="Epoch", ylabel="Training loss", title=drawable(dataset))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid()
        figure.legend(axes.lines, [look.text for look in shown], loc="outside right upper", handlelength=3)
        return picture(figure, "loss", f"Training loss on {dataset}", caption)


def loss_by_model(curves: dict[str, list[np.ndarray]], looks: dict[str, Look], caption: str) -> Picture:
    across = min(len(curves), 5)
    titles = [drawable(looks[label].text, 24) for label in curves]
    height = 1.45 + 0.16 * max(title.count("\n") for title in titles)
    with canvas(0.8 + 2 * across, 0.5 + height * -(-len(curves) // across)) as figure:
        for axes, title, (label, lines) in zip(
            panels(figure, len(curves), across), titles, curves.items(), strict=True
        ):
            points = [np.column_stack([np.arange(len(line)) + 1, line]) for line in lines]
            axes.add_collection(LineCollection(points, color=looks[label].color, linewidth=0.8, alpha=0.7))
            axes.autoscale()
            axes.set_title(title, y=1)
            axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(3))
        figure.supxlabel("Epoch", fontsize=9)
        figure.supylabel("Training loss", fontsize=9)
        return picture(figure, "loss-by-model", "Training loss on every dataset", caption)
