"""What each head does: its effect, what it writes, and where it looks."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from circuit_assay.common.report.figures.canvas import (
    BLUE,
    COLUMN,
    DIVERGING,
    GREY,
    INK,
    SEQUENTIAL,
    SMALL,
    TEXT_WIDTH,
    Plot,
    canvas,
    colour_bar,
    draw_curve,
    mesh,
)
from circuit_assay.common.report.figures.maps import (
    LONGEST,
    add_legend,
    draw_grid,
    height_of,
    label_axes,
    mark_standing_out,
)
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.common.report.labels import plain
from circuit_assay.unstable import MetricResult, Node, parse_node

_MOST_PANELS = 12


def effects(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    caption = "The share of the gap that is lost when one head is corrupted. Circuit heads are outlined."
    if claim := group.claim:
        yield Plot(
            "heads", "Every head's effect", f"{caption} {result.reading}", partial(_head_map, result, claim.heads)
        )


def direct_effects(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _direct_effects)


def attention(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _mean_attention)
    for prompt, tokens in enumerate(result.quantities["single_tokens"]):
        draw = partial(_single_attention, result, prompt)
        yield Plot(f"attention-{prompt + 1}", f"Attention on prompt {prompt + 1}", "".join(tokens), draw)


def _head_map(result: MetricResult, inside: Sequence[Node]) -> Figure:
    effects = {parse_node(name): effect or 0 for name, effect in result.quantities["effect_per_head"].items()}
    grid = np.full((1 + max(effects).layer, 1 + max(node.head for node in effects)), np.nan)
    for node, effect in effects.items():
        grid[node.layer, node.head] = effect
    figure = canvas(TEXT_WIDTH, min(9, 1.2 + 0.27 * max(5, len(grid))))
    axes, largest = figure.subplots(), np.nanmax(abs(grid)) or 1
    cells = mesh(axes, grid, cmap=DIVERGING, vmin=-largest, vmax=largest)
    for head in inside:
        axes.add_patch(Rectangle((head.head - 0.44, head.layer - 0.44), 0.88, 0.88, fill=False, edgecolor=INK))
    axes.set(xlabel="head", ylabel="layer")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(16, integer=True))
    outline = Rectangle((0, 0), 1, 1, fill=False, edgecolor=INK, label="in the circuit")
    add_legend(figure, [outline, *mark_standing_out(axes, result, result.standing_out)])
    colour_bar(figure, cells, [axes], "share of the gap lost")
    return figure


def _direct_effects(result: MetricResult) -> Figure:
    figure = canvas(COLUMN, height_of(result) + 1.7)
    top, bottom = figure.subplots(2, height_ratios=[height_of(result) - 0.8, 1.05])
    mlps = result.quantities.get("direct_per_mlp", {})
    draw_grid(figure, top, result, [mlps.get(f"MLP{layer}", np.nan) for layer in result.quantities["rows"] if mlps])
    after = np.arange(len(result.quantities["lens_per_layer"])) - 1
    lines = ("lens", "prompts", BLUE, "o-"), ("twin_lens", "corrupted twins", GREY, ".--")
    for name, label, colour, style in (line for line in lines if f"{line[0]}_per_layer" in result.quantities):
        draw_curve(bottom, after, result, f"{name}_per_layer", colour, style, label=label, markersize=2.5, linewidth=1)
    ticks = [-1, *after[1 + len(after) // 12 :: ceil(len(after) / 7)]]
    bottom.set_xticks(ticks, ["embed", *map(str, ticks[1:])])
    bottom.axhline(0, color=INK, linewidth=0.5)
    label_axes(bottom, "after layer", "score (logit lens)")
    bottom.legend(fontsize=SMALL, title="with 95% interval", title_fontsize=SMALL)
    return figure


def _mean_attention(result: MetricResult) -> Figure:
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


def _single_attention(result: MetricResult, prompt: int) -> Figure:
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


def _draw_attention(axes: Axes, title: str, grid: Any, queries: Sequence[str], keys: Sequence[str]) -> QuadMesh:
    cells = mesh(axes, np.array(grid, float), cmap=SEQUENTIAL, vmin=0, vmax=1)
    axes.set_xticks(range(len(keys)), list(map(_short, keys)), rotation=90)
    axes.set_yticks(range(len(queries)), list(map(_short, queries)))
    axes.tick_params(labelsize=SMALL - 0.5, length=1.5, pad=1)
    axes.set_title(title, fontsize=SMALL + 1, pad=2)
    return cells


def _with_attention_labels(figure: Figure, cells: QuadMesh, panels: Any, used: int, label: str) -> Figure:
    """The lowest panel of each column names the keys, and the first of each row the queries."""
    colour_bar(figure, cells, list(panels.flat), label)
    for axes in panels.flat[used:]:
        axes.set_visible(False)
    for axes in panels.flat[used - panels.shape[1] : used]:
        axes.tick_params(labelbottom=True)
        axes.set_xlabel("key (is read)", fontsize=SMALL + 1)
    for axes in panels[:, 0]:
        axes.set_ylabel("query (reads)", fontsize=SMALL + 1)
    return figure


def _short(name: str) -> str:
    """A token is shown as the model has it, with any underscores."""
    return name if len(name) <= LONGEST else f"{name[: LONGEST - 1]}…"
