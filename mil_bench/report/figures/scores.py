"""Scores and ranks over datasets."""

import numpy as np

from mil_bench.metrics import METRICS
from mil_bench.report.document import Picture
from mil_bench.report.figures.style import Look, canvas, name_rows, picture, room
from mil_bench.report.ranking import Ranking
from mil_bench.report.stats import Friedman


def violins(ranking: Ranking, looks: dict[str, Look], caption: str) -> Picture:
    import seaborn  # takes seconds, which a small report is spared

    block = ranking.block.loc[ranking.mean_ranks.index]
    shown = [looks[label] for label in block.index]
    across, down = room(shown, 0.3)
    with canvas(6 + across, 0.8 + down) as figure:
        axes = figure.subplots()
        colors = [look.color for look in shown]
        seaborn.violinplot(
            block.to_numpy().T,
            ax=axes,
            orient="h",
            palette=colors,
            saturation=1,
            alpha=0.65,
            cut=0,
            inner=None,
            density_norm="width",
            linewidth=0.4,
        )
        places = np.arange(len(block))
        axes.plot(block.to_numpy().ravel(), places.repeat(block.shape[1]), ".", color="#222222", markersize=3)
        axes.vlines(block.median(axis=1), places - 0.3, places + 0.3, color="black", linewidth=1.5)
        name_rows(axes, shown)
        axes.set_xlabel(METRICS[ranking.metric].heading)
        return picture(figure, f"violin-{ranking.metric}", f"{METRICS[ranking.metric].heading} over datasets", caption)


def critical_difference(ranking: Ranking, test: Friedman, looks: dict[str, Look], caption: str) -> Picture:
    ranks, count = ranking.mean_ranks, len(ranking.block)
    shown = [looks[label] for label in ranks.index]
    bars = cliques(ranks.to_list(), test.critical_difference)
    half = (count + 1) // 2
    across, down = room(shown, 0.24)
    step = down / count
    first = 0.3 + 0.08 * len(bars)  # inches from the axis down to the first label
    with canvas(5.6 + 2 * across, 1.0 + first + half * step) as figure:
        axes = figure.subplots()
        margin = 0.03 * count
        for place, (look, rank) in enumerate(zip(shown, ranks, strict=True)):
            left = place < half
            edge, level = (1 - margin, place) if left else (count + margin, count - 1 - place)
            depth = first + level * step
            axes.plot([rank, rank, edge], [0, depth, depth], color=look.color, linewidth=1.3, clip_on=False)
            text = f"{look.text}  {rank:.2f} " if left else f" {rank:.2f}  {look.text}"
            axes.text(edge, depth, text, ha="right" if left else "left", va="center")
        for level, (start, end) in enumerate(bars):
            axes.plot([start, end], [0.14 + 0.08 * level] * 2, color="black", linewidth=2.5, solid_capstyle="round")
        axes.set(xlim=(1 - margin, count + margin), ylim=(first + half * step, 0), yticks=[])
        axes.set_xticks(range(1, count + 1, 1 + count // 26))
        axes.xaxis.tick_top()
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set(visible=True, bounds=(1, count))
        name = METRICS[ranking.metric].heading
        axes.set_title(f"Mean rank by {name} (critical difference {test.critical_difference:.2f})")
        return picture(figure, f"critical-difference-{ranking.metric}", f"Critical differences: {name}", caption)


def cliques(ranks: list[float], difference: float) -> list[tuple[float, float]]:
    """The longest runs of sorted ranks that span less than the critical difference, as their first and last rank."""
    found: list[tuple[float, float]] = []
    for start in ranks:
        within = [rank for rank in ranks if start <= rank < start + difference]
        if len(within) > 1 and (not found or within[-1] > found[-1][1]):
            found.append((start, within[-1]))
    return found
