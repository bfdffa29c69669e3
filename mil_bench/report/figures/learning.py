"""Score against the number of training bags, a panel for each dataset."""

from math import ceil

import numpy as np
from matplotlib import colormaps

from mil_bench.report.document import Images
from mil_bench.report.figures.style import Look, canvas, drawable, images, panels

_MARKERS = "osD^vP*X<>h"  # eleven, so that with ten colours no two of 110 models look alike


def learning_curves(points: dict[str, dict[float, list[float | None]]], heading: str, shown: list[Look]) -> Images:
    """`points` holds, for each dataset and number of training bags, the scores in the order of `shown`."""
    across, legend_columns = min(len(points), 3), min(len(shown), 3)
    height = 3 * ceil(len(points) / across) + 0.22 * ceil(len(shown) / legend_columns)
    with canvas(max(5.5, 3.4 * across), height) as figure:
        for axes, (dataset, scores) in zip(panels(figure, len(points), across), points.items(), strict=True):
            sizes, lines = np.array(list(scores)), []
            for place, line in enumerate(np.array(list(scores.values()), dtype=float).T):
                color, marker = colormaps["tab10"](place % 10), _MARKERS[place % len(_MARKERS)]
                lines += axes.plot(
                    sizes[~np.isnan(line)], line[~np.isnan(line)], color=color, marker=marker, markersize=4
                )
            axes.set(title=drawable(dataset, 36), xlabel="Training bags", ylabel=drawable(heading), xscale="log")
            axes.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
            axes.minorticks_off()
            axes.grid()
        figure.legend(lines, [look.text for look in shown], loc="outside lower center", ncols=legend_columns)
        return images(figure)
