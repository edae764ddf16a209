"""The figures' shared look, and how they are saved."""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure

from ...evaluation.results import MetricResult
from ...stats.arithmetic import Array

INK, GREY, BLUE, ORANGE, GREEN, RED = "#1c2128", "#8b939c", "#2f7fd1", "#e0802b", "#009e73", "#d55e00"
OUTCOME_COLOURS = {"pass": GREEN, "fail": RED}
# Blue against orange can be told apart with every common colour blindness. The middle lets the page show through.
_STOPS = {
    0.0: to_rgba("#9c4a00"),
    0.2: to_rgba(ORANGE),
    0.49: to_rgba(ORANGE, 0.08),
    0.5: to_rgba(GREY, 0.08),
    0.51: to_rgba(BLUE, 0.08),
    0.8: to_rgba(BLUE),
    1.0: to_rgba("#123f73"),
}
DIVERGING = LinearSegmentedColormap.from_list("effects", list(_STOPS.items()), 101)
SEQUENTIAL = LinearSegmentedColormap.from_list("shares", DIVERGING(np.linspace(0.5, 1, 51)), 51)
COLUMN, TEXT_WIDTH = 3.3, 5.5  # inches: a column of a two-column paper, and of a one-column paper
SMALL = 7  # points

Drawing = Callable[[], Figure]

_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "text.parse_math": False,  # names come from users' files
    "font.size": 9,
    "pdf.fonttype": 42,  # TrueType, which can be edited; many publishers refuse the default Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "circuit-assay",
}


class Plot(NamedTuple):
    """A figure that is not drawn yet, with its words."""

    name: str
    title: str
    caption: str
    draw: Drawing

    @classmethod
    def of(cls, result: MetricResult, draw: Callable[[MetricResult], Figure]) -> "Plot":
        """Give a result's figure that result's name, title and reading."""
        return cls(result.metric, result.title, result.reading or "", partial(draw, result))


class Canvas(Figure):
    """Shows itself in a notebook, which a plain figure does only once pyplot has been used there."""

    def _repr_png_(self) -> bytes:
        with styled():
            self.savefig(content := io.BytesIO(), format="png", dpi=110)
        return content.getvalue()


def canvas(width: float, height: float) -> Figure:
    return Canvas((width, height), layout="constrained")


def column_of(result: MetricResult, key: str) -> tuple[Array, Array]:
    """Return a column's values, and the low and the high ends of their intervals. NaN stands for none."""
    bounds = [pair or (np.nan, np.nan) for pair in result.intervals[key].values()]
    return np.array(list(result.quantities[key].values()), float), np.array(bounds).T


def draw_curve(
    axes: Axes, xs: Any, result: MetricResult, key: str, colour: str, style: str = "o-", **look: Any
) -> None:
    """Draw a column as a line, within the band of its intervals."""
    values, bounds = column_of(result, key)
    look.setdefault("markersize", 3)
    axes.plot(xs, values, style, color=colour, **look)
    axes.fill_between(xs, *bounds, color=colour, alpha=0.25, linewidth=0)


def mesh(axes: Axes, grid: Array, **style: Any) -> QuadMesh:
    """Cells are centred on whole numbers, with the first row at the top."""
    cells = axes.pcolormesh(*(np.arange(n + 1) - 0.5 for n in grid.shape[::-1]), grid, **style)
    axes.set_ylim(len(grid) - 0.5, -0.5)
    return cells


def colour_bar(
    figure: Figure, cells: QuadMesh, beside: list[Axes], label: str, aspect: int = 28, ticks: Any = None
) -> None:
    bar = figure.colorbar(cells, ax=beside, aspect=aspect, pad=0.02, ticks=ticks)
    bar.set_label(label, fontsize=SMALL + 0.5)
    bar.ax.tick_params(labelsize=SMALL, length=2)
    if bar.solids:
        bar.solids.set_rasterized(False)


@contextmanager
def styled() -> Iterator[None]:
    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # such as a glyph that the font lacks
        yield


def marked(draw: Drawing, mark: str) -> Drawing:
    """A figure travels without its page, so a caveat stands in the figure itself."""

    def with_mark() -> Figure:
        figure = draw()
        figure.supxlabel(textwrap.fill(mark, int(17 * figure.get_figwidth())), color=ORANGE, fontsize=8)
        return figure

    return with_mark if mark else draw


def saved(draw: Drawing, kind: str, transparent: bool = False) -> bytes:
    """As SVG, PDF or PNG, with no date in it, so that equal results give equal files."""
    content, undated = io.BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with styled():
        draw().savefig(content, format=kind, transparent=transparent, metadata=undated, dpi=300)
    return content.getvalue()


def inline(draw: Drawing) -> str:
    """SVG for a page. Its ink and font are the page's, so it follows light, dark and print."""
    svg = saved(draw, "svg", transparent=True).decode()
    svg = re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return svg.replace(f": {INK}", ": currentColor")
