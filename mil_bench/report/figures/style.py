"""What all figures share: a look for each model, safe labels, and saving."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from mil_bench.report.cells import Row
from mil_bench.report.document import Picture
from mil_bench.report.render.escape import one_line

# Okabe and Ito's colour-blind safe hues, with grey for black and without the yellow, which is faint on white.
# No palette keeps twenty colours apart, so each further round of hues has its own shade, and markers and dashes
# cycle at other lengths.
_HUES = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#666666")
_SHADES = (0.0, -0.35, 0.35, -0.6, 0.55, -0.2)  # towards white, or below zero towards black
_MARKERS = "*os^DvPX<p>"
_DASHES = ("-", "--", "-.", ":")
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@dataclass(frozen=True)
class Look:
    text: str
    color: str
    marker: str
    dash: str


def looks(rows: Sequence[Row]) -> dict[str, Look]:
    found = {}
    for index, row in enumerate(rows):
        shade = _SHADES[index // len(_HUES) % len(_SHADES)]
        marker, dash = _MARKERS[index % len(_MARKERS)], _DASHES[index % len(_DASHES)]
        color = np.array(to_rgb(_HUES[index % len(_HUES)])) * (1 - abs(shade)) + max(shade, 0)
        found[row.label] = Look(drawable(row.marked), to_hex(tuple(color)), marker, dash)
    return found


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())


def drawable(text: str, width: int = 44) -> str:
    """In short lines, with the code point in place of a character that the font lacks."""
    text = "".join(char if ord(char) in _glyphs() else f"[U+{ord(char):04X}]" for char in one_line(text))
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def room(shown: Sequence[Look], pitch: float | None = None) -> tuple[float, float]:
    """The inches across and down that these labels need: in rows at least `pitch` apart, or else as a legend."""
    lines = [look.text.split("\n") for look in shown]
    heights = [0.04 + 0.16 * len(each) for each in lines]
    down = sum(heights) if pitch is None else len(lines) * max(pitch, *heights)
    return 0.078 * max(len(part) for each in lines for part in each), down


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """A figure that no window, global state or matplotlibrc of the user's has a say in."""
    with matplotlib.style.context(["default", _SETTINGS]):
        figure = Figure((width, height), dpi=130, layout="constrained")
        FigureCanvasAgg(figure)
        yield figure


def panels(figure: Figure, count: int, across: int, **shared: Any) -> list[Axes]:
    """`count` axes, in rows of `across`."""
    axes = list(figure.subplots(-(-count // across), across, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def name_rows(axes: Axes, shown: Sequence[Look]) -> None:
    """Label positions 0, 1, … down the side, the first at the top."""
    axes.set_yticks(range(len(shown)), [look.text for look in shown])
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,), numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / 1000:g}k" if value >= 1000 else f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def picture(figure: Figure, name: str, title: str, caption: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # laying out costs more than drawing, so do it once for both formats
    figure.savefig(png, format="png")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, title, caption, png.getvalue(), pdf.getvalue())
