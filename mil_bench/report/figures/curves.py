"""Training loss by epoch, a panel for each model."""

from math import ceil

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from mil_bench.report.document import Images
from mil_bench.report.figures.style import GREY, Look, canvas, drawable, images, panels


def losses(curves: dict[str, list[np.ndarray]], looks: dict[str, Look]) -> Images:
    across = min(len(curves), 6)
    titles = [drawable(looks[label].text, 20) for label in curves]
    width, height = (2.8, 2.0) if len(curves) < 3 else (1.65, 1.2)
    height += 0.16 * max(title.count("\n") for title in titles)
    with canvas(0.7 + width * across, 0.5 + height * ceil(len(curves) / across)) as figure:
        grid = panels(figure, len(curves), across)
        for axes, title, (label, lines) in zip(grid, titles, curves.items(), strict=True):
            look, epochs = looks[label], min(map(len, lines))
            points = [np.column_stack([np.arange(len(line)) + 1, line]) for line in lines]
            axes.add_collection(LineCollection(points, color=GREY, linewidth=0.7))
            mean = np.mean([line[:epochs] for line in lines], 0)
            axes.plot(np.arange(epochs) + 1, mean, color="#333333" if look.rank is None else look.color)
            axes.set_title(title, y=1, fontweight=look.weight)
            axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(3))
        figure.supxlabel("Epoch", fontsize=9)
        figure.supylabel("Training loss", fontsize=9)
        return images(figure)
