"""Cost against bag size."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from mil_bench.report.document import Images
from mil_bench.report.figures.style import Look, canvas, images, room

Points = list[tuple[int, float]]  # a bag's size, and a cost
# Okabe and Ito's hues and two more, each with its own marker. Black is for the model that is in every row.
_COLORS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#7B3294", "#8C6D31", "#888888")
_MARKERS = "os^v<>PXp"


def _rows(kinds: dict[str, list[str]]) -> list[tuple[str, list[str]]]:
    """All the models in one row if the colours suffice. Otherwise each kind has its own rows, of even lengths."""
    everyone = [name for names in kinds.values() for name in names]
    if len(everyone) <= len(_COLORS):
        return [("", everyone)]
    return [
        (kind, part.tolist())
        for kind, names in kinds.items()
        if names
        for part in np.array_split(names, ceil(len(names) / len(_COLORS)))
    ]


def _log_axes(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(numticks=12))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}"))
        axis.set_minor_locator(NullLocator())
    axes.grid()


def _whole_decades(values: list[float]) -> tuple[float, float]:
    return 10 ** np.floor(np.log10(min(values))) / 1.2, 10 ** np.ceil(np.log10(max(values))) * 1.2


def cost_against_size(
    costs: dict[str, dict[str, Points]], kinds: dict[str, list[str]], versus: str | None, looks: dict[str, Look]
) -> Images:
    """`costs` has each model's points under each panel's title. `versus` is drawn in every row, beside the `kinds`."""
    rows = _rows(kinds)
    across = room(list(looks.values()), 0)[0]
    lines = max(sum(looks[name].text.count("\n") + 1 for name in names) for _, names in rows)
    sizes = [size for by_model in costs.values() for points in by_model.values() for size, _ in points]
    with canvas(2.7 * len(costs) + across + 0.8, 0.3 + len(rows) * max(2.7, 0.2 * lines + 0.7)) as figure:
        grid = figure.subplots(len(rows), len(costs), squeeze=False)
        for (kind, names), row in zip(rows, grid, strict=True):
            styles = {versus: ("black", "D", 2.2)} if versus else {}
            styles |= {name: (_COLORS[place], _MARKERS[place], 1.1) for place, name in enumerate(names)}
            for axes, (title, by_model) in zip(row, costs.items(), strict=True):
                for name, (color, marker, width) in styles.items():
                    if points := by_model.get(name):
                        axes.plot(*zip(*points, strict=True), color=color, marker=marker, linewidth=width, markersize=4)
                _log_axes(axes)
                axes.set(title=title, xlim=_whole_decades([*map(float, sizes)]))
                axes.set_ylim(_whole_decades([value for points in by_model.values() for _, value in points]))
                if not axes.lines:
                    axes.text(0.5, 0.5, "None", transform=axes.transAxes, ha="center", color="#777777")
            keys = [Line2D([], [], color=c, marker=m, linewidth=w, markersize=4) for c, m, w in styles.values()]
            labels = [looks[name].text for name in styles]
            row[-1].legend(keys, labels, title=kind, loc="center left", bbox_to_anchor=(1.04, 0.5), alignment="left")
        for axes in grid[-1]:
            axes.set_xlabel("Instances in the bag")
        return images(figure)
