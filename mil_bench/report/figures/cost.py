"""Time cost."""

import pandas as pd

from mil_bench.report.document import Picture
from mil_bench.report.figures.style import Look, canvas, drawable, name_rows, panels, picture, plain_log_ticks, room


def time_bars(domains: dict[str, pd.Series], looks: dict[str, Look], caption: str) -> Picture:
    """`domains` holds the milliseconds of the same models in each domain."""
    times = pd.DataFrame(domains)
    times = times.loc[times.median(axis=1).sort_values(kind="stable").index]
    shown = [looks[label] for label in times.index]
    low, high = times.min(axis=None) / 2, times.max(axis=None)
    high *= (high / low) ** 0.3  # room for the figure after the longest bar
    across, down = room(shown, 0.24)
    with canvas(across + max(5.5, 2.3 * len(domains)), 1.0 + down) as figure:
        for axes, domain in zip(panels(figure, len(domains), len(domains), sharey=True), times, strict=True):
            bars = axes.barh(range(len(times)), times[domain], color=[look.color for look in shown], log=True)
            figures = [f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}" for ms in times[domain]]
            axes.bar_label(bars, figures, padding=2, fontsize=7.5)
            axes.set(title=drawable(domain), xlabel="Milliseconds an epoch", xlim=(low, high))
            plain_log_ticks(axes.xaxis, low, high)
            name_rows(axes, shown)
        return picture(figure, "time", "Time an epoch", caption)


def score_against_time(
    name: str, scores: pd.Series, seconds: pd.Series, looks: dict[str, Look], caption: str
) -> Picture:
    labels = scores.sort_values(ascending=False, kind="stable").index  # the legend follows the points, top to bottom
    shown = [looks[label] for label in labels]
    across, down = room(shown)
    low, high = seconds.min() / 2, seconds.max() * 2
    with canvas(6.6 + across, max(3.6, 0.5 + down)) as figure:
        axes = figure.subplots()
        for label, look in zip(labels, shown, strict=True):
            axes.plot(
                seconds[label],
                scores[label],
                look.marker,
                color=look.color,
                markersize=11 if look.marker == "*" else 7.5,
            )
        axes.set(xscale="log", xlim=(low, high), xlabel="Seconds to train a fold", ylabel=name)
        plain_log_ticks(axes.xaxis, low, high)
        axes.grid()
        figure.legend(axes.lines, [look.text for look in shown], loc="outside right upper")
        return picture(figure, "score-against-time", f"{name} against time", caption)
