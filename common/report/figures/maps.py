"""Figures of results that have a grid of values. They are as wide as one column of a two-column paper."""

import textwrap
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...evaluation.results import MetricResult
from ..labels import plain
from .canvas import BLUE, COLUMN, DIVERGING, GREY, INK, SEQUENTIAL, TEXT_WIDTH, canvas

_SMALL = 7  # points
_UNSURE = "95% interval holds 0"
_MOST_TICKS, _MOST_PANELS, _LONGEST = 24, 12, 18


def heat_map(result: MetricResult) -> Figure:
    figure = canvas(COLUMN if len(result.quantities["columns"]) <= _MOST_TICKS * 0.6 else TEXT_WIDTH, _height(result))
    _draw_grid(figure, figure.subplots(), result)
    return figure


def by_position(result: MetricResult) -> Figure:
    """Draw a panel for each kind of site, with layers from left to right, as causal traces are drawn."""
    found, titles = result.quantities, result.quantities["panels"]
    n_rows = len(found["columns"]) // len(titles)
    names = [plain(name.partition(" ")[2], _LONGEST) for name in found["columns"][:n_rows]]
    grids = np.split(np.array(found["values"], float).T, len(titles))
    unsure = np.array([[not ci or ci[0] <= 0 <= ci[1] for ci in row] for row in result.intervals["values"]]).T
    figure, marks = canvas(TEXT_WIDTH, len(titles) * (0.5 + 0.15 * min(max(n_rows, 5), 16)) + 0.4), list[Line2D]()
    measure = textwrap.fill(result.layout["values"].label.partition(": ")[0], 16)
    panels = zip(figure.subplots(len(titles), sharex=True), titles, grids, np.split(unsure, len(titles)), strict=True)
    for axes, title, grid, own_unsure in panels:
        # Each has its own scale, since the stream's would drown the rest.
        largest = np.nanmax(abs(grid), initial=0) or 1
        _colour_bar(figure, _mesh(axes, grid, cmap=DIVERGING, vmin=-largest, vmax=largest), [axes], measure, aspect=10)
        rows, layers = np.nonzero(own_unsure & (abs(grid) > 0.1 * largest))
        marks += axes.plot(layers, rows, "X", color=INK, ms=4, mec="w", mew=0.4) if len(rows) else []
        axes.set_yticks(range(0, n_rows, step := ceil(n_rows / 16)), names[::step])
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
        axes.set_title(title, fontsize=_SMALL + 1, loc="left")
        _label(axes, "layer" if title == titles[-1] else "", "position")
    if marks:
        figure.legend(marks[:1], [_UNSURE], loc="outside upper right", fontsize=_SMALL, handletextpad=0)
    return figure


def direct_effects(result: MetricResult) -> Figure:
    figure = canvas(COLUMN, _height(result) + 1.7)
    top, bottom = figure.subplots(2, height_ratios=[_height(result) - 0.8, 1.05])
    _draw_grid(figure, top, result, mlps=list(result.quantities.get("direct_per_mlp", {}).values()))
    lines = ("lens", "prompts", BLUE, "o-"), ("twin_lens", "corrupted twins", GREY, ".--")
    for name, label, colour, style in (line for line in lines if f"{line[0]}_per_layer" in result.quantities):
        scores, bounds = (list(part[f"{name}_per_layer"].values()) for part in (result.quantities, result.intervals))
        after, band = np.arange(len(scores)) - 1, np.array([pair or (np.nan, np.nan) for pair in bounds])
        bottom.plot(after, scores, style, color=colour, label=label, markersize=2.5, linewidth=1)
        bottom.fill_between(after, *band.T, color=colour, alpha=0.25, linewidth=0)
    ticks = [-1, *after[1 + len(after) // 12 :: ceil(len(after) / 7)]]
    bottom.set_xticks(ticks, ["embed", *map(str, ticks[1:])])
    bottom.axhline(0, color=INK, linewidth=0.5)
    _label(bottom, "after layer", "score (logit lens)")
    bottom.legend(fontsize=_SMALL, title="with 95% interval", title_fontsize=_SMALL)
    return figure


def mean_attention(result: MetricResult) -> Figure:
    found = result.quantities
    keys, heads = found["positions"], list(found["attention_per_head"])[:_MOST_PANELS]
    heads.sort(key=found["rows"].index)
    names = list(map(plain, keys))
    columns = min(len(heads), 2 if len(heads) <= 4 else 4)
    width, rows = COLUMN if columns <= 2 else TEXT_WIDTH, ceil(len(heads) / columns)
    figure = canvas(width, rows * min(2, (width - 0.9) / columns + 0.2) + 0.65)
    panels = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
    for axes, head in zip(panels.flat, heads, strict=False):
        by_link = dict(zip(found["columns"], found["values"][found["rows"].index(head)], strict=True))
        grid = [[by_link.get(f"{query}→{key}", np.nan) for key in keys] for query in keys[1:]]
        cells = _draw_attention(axes, head, grid, names[1:], names)
    return _with_attention_labels(figure, cells, panels, len(heads), "mean attention weight")


def single_attention(result: MetricResult, prompt: int) -> Figure:
    found = result.quantities
    tokens, heads = (
        [repr(token)[1:-1].strip() or "␣" for token in found["single_tokens"][prompt]],
        found["single_heads"],
    )
    columns = min(2, len(heads))
    side = max(1.5, 0.115 * len(tokens))
    figure = canvas(columns * side + 1.5, ceil(len(heads) / columns) * (side + 0.2) + 0.9)
    panels = figure.subplots(ceil(len(heads) / columns), columns, squeeze=False, sharex=True, sharey=True)
    for axes, head, pattern in zip(panels.flat, heads, found["single_patterns"][prompt], strict=False):
        seen = np.tri(len(tokens), dtype=bool) | np.triu(pattern, 1).any()  # a model may have no causal mask
        cells = _draw_attention(axes, head, np.where(seen, pattern, np.nan), tokens, tokens)
    return _with_attention_labels(figure, cells, panels, len(heads), "attention weight")


def _height(result: MetricResult) -> float:
    """However few the rows are, the colour bar must be as long as its title."""
    rows, tokens = max(10, len(result.quantities["rows"])), result.quantities.get("tokens")
    return min(7, 1.05 + 0.135 * rows + (0.35 if tokens else 0))


def _draw_grid(figure: Figure, axes: Axes, result: MetricResult, mlps: Sequence[float] = ()) -> None:
    found, place = result.quantities, result.layout["values"]
    assert place.axes is not None
    grid, names = np.array(found["values"], float), [plain(str(name), _LONGEST) for name in found["columns"]]
    unsure = [[not ci or ci[0] <= 0 <= ci[1] for ci in row] for row in result.intervals["values"]]
    if mlps:
        grid, names = np.column_stack([grid, mlps]), [*names, "MLP"]
        axes.axvline(len(names) - 1.5, color=INK, linewidth=0.5)
    largest = np.nanmax(abs(grid), initial=0) or 1
    cells = _mesh(axes, grid, cmap=DIVERGING, vmin=-largest, vmax=largest)
    if tokens := found.get("tokens"):
        names = [f"{name} {token!r}" if token else name for name, token in zip(names, tokens, strict=True)]
    step = 1 if tokens else ceil(len(names) / 16)
    shown = [*range(0, len(names) - bool(mlps) * step, step), *[len(names) - 1] * bool(mlps)]
    slant: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if tokens else {}
    axes.set_xticks(shown, [names[column] for column in shown], **slant)
    if mlps:
        axes.get_xticklabels()[-1].set_rotation(90)
    rows, step = [plain(str(name), _LONGEST) for name in found["rows"]], ceil(len(grid) / 13)
    axes.set_yticks(range(0, len(rows), step), rows[::step])
    _label(axes, plain(place.axes[1]), plain(place.axes[0]))
    measure, _, subject = plain(place.label).partition(": ")
    axes.set_title(textwrap.fill(subject, 40, max_lines=2, placeholder="…"), fontsize=_SMALL + 1, loc="left")
    _colour_bar(figure, cells, [axes], measure)
    # Only a cell that shows a colour can mislead.
    doubtful = np.argwhere(np.array(unsure) & (abs(grid[:, : len(unsure[0])]) > 0.1 * largest))
    marks = (("X", _UNSURE, doubtful), ("o", "patched exactly", found.get("confirmed", [])))
    handles: list[Line2D] = []
    for marker, label, where in (mark for mark in marks if len(mark[2])):
        down, across = np.transpose(where)
        handles += axes.plot(
            across, down, marker, color=INK, ms=5 if marker == "X" else 3, mec="w", mew=0.4, label=label
        )
    if handles:
        figure.legend(handles=handles, loc="outside upper right", ncols=2, fontsize=_SMALL, handletextpad=0)


def _draw_attention(axes: Axes, title: str, grid: Any, queries: Sequence[str], keys: Sequence[str]) -> QuadMesh:
    cells = _mesh(axes, np.array(grid, float), cmap=SEQUENTIAL, vmin=0, vmax=1)
    axes.set_xticks(range(len(keys)), list(map(_short, keys)), rotation=90)
    axes.set_yticks(range(len(queries)), list(map(_short, queries)))
    axes.tick_params(labelsize=_SMALL - 0.5, length=1.5, pad=1)
    axes.set_title(title, fontsize=_SMALL + 1, pad=2)
    return cells


def _with_attention_labels(figure: Figure, cells: QuadMesh, panels: Any, used: int, label: str) -> Figure:
    """The lowest panel of each column names the keys, and the first of each row the queries."""
    _colour_bar(figure, cells, list(panels.flat), label)
    for axes in panels.flat[used:]:
        axes.set_visible(False)
    for axes in panels.flat[used - panels.shape[1] : used]:
        axes.tick_params(labelbottom=True)
        axes.set_xlabel("key (is read)", fontsize=_SMALL + 1)
    for axes in panels[:, 0]:
        axes.set_ylabel("query (reads)", fontsize=_SMALL + 1)
    return figure


def _mesh(axes: Axes, grid: Any, **style: Any) -> QuadMesh:
    """Cells are centred on whole numbers, with the first row at the top."""
    cells = axes.pcolormesh(*(np.arange(n + 1) - 0.5 for n in grid.shape[::-1]), grid, **style)
    axes.set_ylim(len(grid) - 0.5, -0.5)
    return cells


def _colour_bar(figure: Figure, cells: QuadMesh, beside: list[Axes], label: str, aspect: int = 28) -> None:
    bar = figure.colorbar(cells, ax=beside, aspect=aspect, pad=0.02)
    bar.set_label(label, fontsize=_SMALL + 0.5)
    bar.ax.tick_params(labelsize=_SMALL, length=2)
    if bar.solids:
        bar.solids.set_rasterized(False)


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, fontsize=_SMALL + 1)
    axes.set_ylabel(y, fontsize=_SMALL + 1)
    axes.tick_params(labelsize=_SMALL, length=2, pad=1.5)


def _short(name: str) -> str:
    """A token is shown as the model has it, with any underscores."""
    return name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…"
