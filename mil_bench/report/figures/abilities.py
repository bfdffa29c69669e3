"""Models by ability."""

import numpy as np

from mil_bench.report.document import Entry, Images
from mil_bench.report.figures.style import Look, canvas, drawable, images, name_rows, room

CHANCE = 0.5


def ability_map(scores: list[list[Entry]], headings: list[tuple[str, str]], shown: list[Look], models: int) -> Images:
    """`scores` has a line of AUCs for each of `shown`, of which the first `models` are models and the rest references.

    Each of `headings` is a probe's label and the ability that it asks for.
    """
    values = np.array([[np.nan if each.value is None else each.value for each in line] for line in scores])
    across, down = room(shown, 0.24)
    with canvas(0.5 + across + 1.25 * len(headings), 1.1 + down) as figure:
        axes = figure.subplots()
        # The scale is fixed, so that white is chance in every report.
        axes.imshow(values, cmap="Blues", vmin=CHANCE, vmax=1, aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            entry = scores[row][column]
            text = entry.text if entry.value is None else f"{value:.2f}"
            color = "white" if value > 0.8 else "black"
            axes.text(column, row, text, ha="center", va="center", color=color, weight="bold" if entry.bold else None)
        name_rows(axes, shown)
        axes.grid(False)
        axes.spines[:].set_visible(False)
        axes.axhline(models - 0.5, color="black", linewidth=0.8)
        labels = [f"{drawable(ability, 18)}\n{drawable(label, 18)}" for label, ability in headings]
        axes.set_xticks(range(len(labels)), labels, fontsize=8)
        axes.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
        axes.set_xlabel("AUC; chance is 0.5")
        return images(figure)
