"""Figures of results that have a grid of values. They are as wide as one column of a two-column paper."""

import textwrap
from base64 import b64decode
from collections.abc import Sequence
from io import BytesIO
from math import ceil
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from ...evaluation.results import MetricResult
from ..labels import plain
from .canvas import COLUMN, DIVERGING, INK, SMALL, TEXT_WIDTH, canvas, colour_bar, mesh

_MOST_TICKS, LONGEST = 24, 18


def heat_map(result: MetricResult) -> Figure:
    figure = canvas(COLUMN if len(result.quantities["columns"]) <= _MOST_TICKS * 0.6 else TEXT_WIDTH, height_of(result))
    draw_grid(figure, figure.subplots(), result)
    return figure


def on_image(result: MetricResult) -> Figure:
    """The first prompt's image is drawn twice: as it is, and pale under the map, whose colours its own would hide."""
    figure, (n_rows, n_columns) = canvas(TEXT_WIDTH, 2.9), np.shape(result.quantities["values"])
    with Image.open(BytesIO(b64decode(result.quantities["image"])), formats=["JPEG"]) as stored:
        image = stored.convert("RGB")
    plain_axes, axes = figure.subplots(1, 2)
    extent, aspect = (-0.5, n_columns - 0.5, n_rows - 0.5, -0.5), (image.height / n_rows) / (image.width / n_columns)
    plain_axes.imshow(image, extent=extent, aspect=aspect)
    plain_axes.set_title("the first prompt's image", fontsize=SMALL + 1, loc="left")
    plain_axes.set_axis_off()
    axes.imshow(image.convert("L"), cmap="gray", vmin=-255, vmax=255, extent=extent, aspect=aspect)
    draw_grid(figure, axes, result)
    return figure


def by_position(result: MetricResult) -> Figure:
    """Draw a panel for each kind of site, with layers from left to right, as causal traces are drawn."""
    found, titles = result.quantities, result.quantities["panels"]
    n_rows = len(found["columns"]) // len(titles)
    names = [plain(name.partition(" ")[2], LONGEST) for name in found["columns"][:n_rows]]
    grids = np.split(np.array(found["values"], float).T, len(titles))
    figure = canvas(TEXT_WIDTH, len(titles) * (0.5 + 0.15 * min(max(n_rows, 5), 16)) + 0.4)
    measure = textwrap.fill(result.layout["values"].label.partition(": ")[0], 16)
    for panel, (axes, title, grid) in enumerate(
        zip(figure.subplots(len(titles), sharex=True), titles, grids, strict=True)
    ):
        # Each has its own scale, since the stream's would drown the rest.
        largest = np.nanmax(abs(grid), initial=0) or 1
        colour_bar(figure, mesh(axes, grid, cmap=DIVERGING, vmin=-largest, vmax=largest), [axes], measure, aspect=10)
        own = [(column % n_rows, layer) for layer, column in result.standing_out if column // n_rows == panel]
        marks = mark_standing_out(axes, result, own)
        axes.set_yticks(range(0, n_rows, step := ceil(n_rows / 16)), names[::step])
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
        axes.set_title(title, fontsize=SMALL + 1, loc="left")
        label_axes(axes, "layer" if title == titles[-1] else "", "position")
    add_legend(figure, marks)
    return figure


def height_of(result: MetricResult) -> float:
    """However few the rows are, the colour bar must be as long as its title."""
    rows, tokens = max(10, len(result.quantities["rows"])), result.quantities.get("tokens")
    return min(7, 1.05 + 0.135 * rows + (0.35 if tokens else 0))


def draw_grid(figure: Figure, axes: Axes, result: MetricResult, mlps: Sequence[float] = ()) -> None:
    found, place = result.quantities, result.layout["values"]
    assert place.axes is not None
    grid, names = np.array(found["values"], float), [plain(str(name), LONGEST) for name in found["columns"]]
    if mlps:
        grid, names = np.column_stack([grid, mlps]), [*names, "MLP"]
        axes.axvline(len(names) - 1.5, color=INK, linewidth=0.5)
    largest = np.nanmax(abs(grid), initial=0) or 1
    cells = mesh(axes, grid, cmap=DIVERGING, vmin=-largest, vmax=largest)
    if tokens := found.get("tokens"):
        names = [f"{name} {token!r}" if token else name for name, token in zip(names, tokens, strict=True)]
    step = 1 if tokens else ceil(len(names) / 16)
    shown = [*range(0, len(names) - bool(mlps) * step, step), *[len(names) - 1] * bool(mlps)]
    slant: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if tokens else {}
    axes.set_xticks(shown, [names[column] for column in shown], **slant)
    if mlps:
        axes.get_xticklabels()[-1].set_rotation(90)
    rows, step = [plain(str(name), LONGEST) for name in found["rows"]], ceil(len(grid) / 13)
    axes.set_yticks(range(0, len(rows), step), rows[::step])
    label_axes(axes, plain(place.axes[1]), plain(place.axes[0]))
    measure, _, subject = plain(place.label).partition(": ")
    axes.set_title(textwrap.fill(subject, 40, max_lines=2, placeholder="…"), fontsize=SMALL + 1, loc="left")
    colour_bar(figure, cells, [axes], measure)
    marks: list[Artist] = mark_standing_out(axes, result, result.standing_out)
    if confirmed := found.get("confirmed"):
        marks += axes.plot(
            *np.transpose(confirmed)[::-1], "o", color=INK, ms=7, mfc="none", mew=0.5, label="patched exactly"
        )
    add_legend(figure, marks)


def mark_standing_out(axes: Axes, result: MetricResult, cells: Sequence[tuple[int, int]]) -> list[Artist]:
    """Put a dot on these cells, by row and column. Return it for the legend, unless the map has no band."""
    if not result.band:
        return []
    down, across = np.reshape(cells, (-1, 2)).T
    label = "stands out (the map's 95% band)" if result.standing_out else "no cell stands out (95% band)"
    return [*axes.plot(across, down, "o", color=INK, ms=2.8, mec="w", mew=0.4, label=label)]


def add_legend(figure: Figure, handles: Sequence[Artist]) -> None:
    if handles:
        figure.legend(
            handles=handles, loc="outside upper right", ncols=2, fontsize=SMALL, handletextpad=0.2, columnspacing=0.6
        )


def label_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, fontsize=SMALL + 1)
    axes.set_ylabel(y, fontsize=SMALL + 1)
    axes.tick_params(labelsize=SMALL, length=2, pad=1.5)
