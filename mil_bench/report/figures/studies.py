"""The ablation and the parameter grid."""

import pandas as pd

from mil_bench.metrics import METRICS, Metric
from mil_bench.report.document import Picture
from mil_bench.report.figures.style import Look, canvas, drawable, name_rows, panels, picture, room
from mil_bench.report.scores import entry
from mil_bench.report.studies import Study

_ACROSS = 4


def ablation_bars(study: Study, metric: str, looks: dict[str, Look], caption: str) -> Picture:
    ablation = study.table
    shown, count = [looks[row.label] for row in ablation.rows], len(ablation.columns)
    width, down = room(shown, 0.3)
    across = min(count, _ACROSS)
    with canvas(width + max(4, 2.3 * across), 0.3 + (0.7 + down) * -(-count // across)) as figure:
        for axes, column in zip(panels(figure, count, across, sharey=True), ablation.columns, strict=True):
            for place, (row, look) in enumerate(zip(ablation.rows, shown, strict=True)):
                found = entry(ablation.cells.get((row, column)), lambda cell: cell.scores(metric))
                if found.value is not None:
                    axes.barh(place, found.value, xerr=found.spread, color=look.color, capsize=2.5)
                text = found.text if found.value is None else f"{found.value:.3f}"
                box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                axes.text(0.03, place, text, va="center", fontsize=7.5, bbox=box)
            axes.set(
                title=drawable(column.label, 28),
                xlabel=METRICS[metric].heading,
                xlim=(min(0, axes.get_xlim()[0]), max(1, axes.get_xlim()[1])),
            )
            name_rows(axes, shown)
        return picture(figure, study.name, study.title, caption)


def heat_maps(study: Study, paths: list[dict[str, pd.DataFrame]], metric: Metric, caption: str) -> Picture:
    """Each of `paths` holds tables of one option by another under their titles, and starts a new row of maps."""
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
            colors = {"vmin": low, "vmax": high, "cmap": "cividis" + "_r" * metric.lower_is_better, "cbar": False}
            text = {"annot": True, "fmt": ".2f", "annot_kws": {"size": 8}, "xticklabels": True, "yticklabels": True}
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
        figure.colorbar(
            drawn[0].collections[0], ax=drawn, label=drawable(metric.heading), shrink=0.7, aspect=30, pad=0.02
        )
        return picture(figure, study.name, study.title, caption)
