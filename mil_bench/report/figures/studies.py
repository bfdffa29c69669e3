"""The ablation and the parameter grid."""

from math import ceil

import pandas as pd
from matplotlib.ticker import MaxNLocator

from mil_bench.report.document import Entry, Images
from mil_bench.report.figures.style import Look, canvas, drawable, images, name_rows, panels, room

_ACROSS = 4


def ablation_dots(scores: dict[str, list[Entry]], heading: str, shown: list[Look], one_scale: bool) -> Images:
    """`scores` holds each dataset's entries, in the order of `shown`."""
    width, down = room(shown, 0.34)
    across = min(len(scores), _ACROSS)
    with canvas(width + max(4, 2.1 * across), 0.3 + (0.7 + down) * ceil(len(scores) / across)) as figure:
        grid = panels(figure, len(scores), across, sharex=one_scale, sharey=True)
        for axes, (dataset, entries) in zip(grid, scores.items(), strict=True):
            for place, (found, look) in enumerate(zip(entries, shown, strict=True)):
                if found.value is None:
                    axes.text(0.5, place, found.text, ha="center", va="center", transform=axes.get_yaxis_transform())
                    continue
                color = "#333333" if look.rank is None else look.color
                axes.errorbar(
                    found.value, place, xerr=found.spread, marker=look.marker, markersize=5, color=color, linewidth=1
                )
                box = {"facecolor": "white", "edgecolor": "none", "pad": 0}
                axes.text(
                    found.value, place - 0.2, found.text.split()[0], ha="center", va="bottom", fontsize=7.5, bbox=box
                )
                if look.rank is not None:
                    axes.axvline(found.value, color=color, linestyle="--", linewidth=0.8, zorder=1)
            axes.set(title=drawable(dataset, 28), xlabel=drawable(heading))
            axes.xaxis.set_major_locator(MaxNLocator(4))
            name_rows(axes, shown)
            axes.set_ylim(top=-0.8)
        return images(figure)


def heat_maps(
    paths: list[dict[str, pd.DataFrame]], heading: str, lower_is_better: bool, decimals: dict[str, int]
) -> Images:
    """Each of `paths` holds tables of one option by another under their titles, and starts a new row of maps.

    Scores with a unit come with `decimals` for each title, and then each map has a colour scale of its own.
    """
    import seaborn  # takes seconds, which a report without a grid is spared

    across = min(max(map(len, paths)), _ACROSS)
    slots = [item for maps in paths for item in (*maps.items(), *[None] * (-len(maps) % across))]
    tables = [table for maps in paths for table in maps.values()]
    low, high = min(table.min(axis=None) for table in tables), max(table.max(axis=None) for table in tables)
    side = max(2.6, 0.5 * max(max(table.shape) for table in tables))
    with canvas(1 + side * across, (side + 0.2) * len(slots) / across) as figure:
        drawn = []
        for axes, slot in zip(panels(figure, len(slots), across), slots, strict=True):
            if slot is None:
                axes.remove()
                continue
            title, table = slot
            scale = {} if decimals else {"vmin": low, "vmax": high}
            colors = {**scale, "cmap": "cividis_r" if lower_is_better else "cividis", "cbar": False}
            text = {
                "annot": True,
                "fmt": f"z.{decimals.get(title, 2)}f",
                "annot_kws": {"size": 6 if decimals else 8},
                "xticklabels": True,
                "yticklabels": True,
            }
            figure.set_layout_engine(None)  # seaborn draws the whole figure for every map
            shown = table.rename(index=lambda v: drawable(str(v), 14), columns=lambda v: drawable(str(v), 8))
            seaborn.heatmap(shown, ax=axes, linewidths=0.5, **colors, **text)
            axes.set(xlabel=drawable(str(table.columns.name)), ylabel=drawable(str(table.index.name)))
            axes.set_title("\n".join(drawable(line, 30) for line in title.split("\n")))
            axes.tick_params(labelrotation=0, length=0)
            axes.set_visible(False)
            drawn.append(axes)
        for axes in drawn:
            axes.set_visible(True)
        figure.set_layout_engine("constrained")
        if not decimals:
            figure.colorbar(drawn[0].collections[0], ax=drawn, label=drawable(heading), shrink=0.7, aspect=30, pad=0.02)
        return images(figure)
