"""Time cost."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from mil_bench.report.document import Images
from mil_bench.report.figures.style import Look, canvas, drawable, images, lay_out, name_rows, panels, room


def _plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,), numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / 1000:g}k" if value >= 1000 else f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def time_bars(domains: dict[str, pd.Series], looks: dict[str, Look]) -> Images:
    """`domains` holds the milliseconds of the same models under each title."""
    times = pd.DataFrame(domains)
    times = times.loc[times.median(axis=1).sort_values(kind="stable").index]
    shown = [looks[label] for label in times.index]
    low, high = times.min(axis=None) / 2, times.max(axis=None)
    high *= (high / low) ** 0.3  # room for the figure after the longest bar
    across, down = room(shown, 0.2)
    with canvas(across + max(5.5, 2.1 * len(domains)), 1.0 + down) as figure:
        for axes, domain in zip(panels(figure, len(domains), len(domains), sharey=True), times, strict=True):
            bars = axes.barh(range(len(times)), times[domain], color=[look.color for look in shown], log=True)
            figures = [f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}" for ms in times[domain]]
            axes.bar_label(bars, figures, padding=2, fontsize=7.5)
            axes.set(title=drawable(domain, 30), xlabel="Milliseconds an epoch", xlim=(low, high))
            _plain_log_ticks(axes.xaxis, low, high)
            name_rows(axes, shown)
        return images(figure)


def _label_points(axes: Axes, points: np.ndarray, shown: list[Look]) -> None:
    """Put each name in the nearest place that is inside the axes and covers no point and no earlier name."""
    spots, frame = axes.transData.transform(points), axes.get_window_extent()
    taken = [Bbox([spot - 6, spot + 6]) for spot in spots]
    turns = [np.array([np.cos(angle), np.sin(angle)]) for angle in np.radians([0, 180, 90, 270, 40, 320, 140, 220])]
    for index in sorted(range(len(spots)), key=lambda index: shown[index].rank is None):
        look, spot = shown[index], spots[index]
        text = axes.text(0, 0, look.text, fontsize=7.5, fontweight=look.weight, ha="center", va="center")
        text.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 0})
        half = np.array(text.get_window_extent().size) / 2 + 1
        for reach, turn in product(range(8, 200, 10), turns):
            centre = spot + reach * turn + np.sign(turn.round(3)) * half
            box = Bbox([centre - half, centre + half])
            if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                break
        taken.append(box)
        text.set(position=axes.transData.inverted().transform(centre))
        if reach > 8:
            ends = axes.transData.inverted().transform([spot, spot + reach * turn])
            axes.plot(*ends.T, color="#777777", linewidth=0.5, scalex=False, scaley=False)


def score_against_time(
    heading: str, sign: int, scores: pd.Series, seconds: pd.Series, looks: dict[str, Look]
) -> Images:
    labels = seconds.sort_values(kind="stable").index
    shown, points = [looks[label] for label in labels], np.column_stack([seconds[labels], scores[labels]])
    low, high = seconds.min() / 2, seconds.max() * 2
    with canvas(*((9.5, 7) if len(shown) > 12 else (6.5, 4))) as figure:
        axes = figure.subplots()
        unbeaten = points[sign * points[:, 1] >= np.maximum.accumulate(sign * points[:, 1])]
        axes.step(*unbeaten.T, where="post", color="#bbbbbb", linewidth=1)
        for point, look in zip(points, shown, strict=True):
            plain = look.rank is None
            axes.plot(*point, look.marker, color="#777777" if plain else look.color, markersize=4.5 if plain else 6.5)
        axes.set(xscale="log", xlim=(low, high), xlabel="Seconds to train a fold", ylabel=drawable(heading))
        axes.margins(y=0.1)
        _plain_log_ticks(axes.xaxis, low, high)
        lay_out(figure)
        _label_points(axes, points, shown)
        return images(figure)
