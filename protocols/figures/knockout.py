"""What blocked attention loses: for each key, and layer by layer."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuit_assay.common.report.figures.canvas import (
    BLUE,
    COLUMN,
    GREEN,
    GREY,
    INK,
    ORANGE,
    SMALL,
    TEXT_WIDTH,
    Plot,
    canvas,
)
from circuit_assay.common.report.figures.maps import LONGEST, heat_map
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.common.report.labels import plain
from circuit_assay.unstable import MetricResult

_LINES = ((BLUE, "o-"), (ORANGE, "s-"), (GREEN, "^-"), (INK, "x-"), ("#cc79a7", "v-"), (GREY, "d-"))
_MEANING = "share of the gap lost,\nwith 95% interval"


def by_key(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    if result.value is not None and "blocked" in result.quantities:
        yield Plot.of(result, _bars)


def by_layer(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    if result.value is not None:
        yield Plot.of(result, _curves)
        if len(result.quantities["columns"]) > len(_LINES):
            caption = f"The curves show only the {len(_LINES)} strongest keys."
            yield Plot(f"{result.metric}-keys", "Attention knockout of every key", caption, partial(heat_map, result))


def _bars(result: MetricResult) -> Figure:
    others = result.quantities[key := "effect_per_other_key"]
    names = ["the claim", *(f"to {plain(name, LONGEST)}" for name in others)]
    values = np.array([result.value, *others.values()], float)
    bounds = np.array([pair or (np.nan, np.nan) for pair in (result.ci, *result.intervals.get(key, {}).values())])
    figure, rows = canvas(COLUMN, 1.65 + 0.22 * len(names)), range(len(names))
    axes = figure.subplots()
    axes.barh(rows, values, 0.65, color=[BLUE, *[ORANGE] * len(others)])
    axes.hlines(rows, bounds[:, 0], bounds[:, 1], color=INK, linewidth=1)
    if result.null:
        axes.plot(result.null.values, [len(rows)] * len(result.null.values), "|", color=GREY, markersize=9)
        names.append("random heads")
    axes.axvline(0, color=INK, linewidth=0.5)
    if result.threshold is not None:
        axes.axvline(result.threshold, color=INK, linestyle="--", linewidth=0.8, label="threshold")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, fontsize=SMALL)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel(_MEANING, fontsize=SMALL + 1)
    axes.set_ylabel("attention that is blocked", fontsize=SMALL + 1)
    figure.suptitle(f"blocked {plain(result.quantities['blocked'])}", fontsize=SMALL + 1, wrap=True)
    return figure


def _curves(result: MetricResult) -> Figure:
    found, figure = result.quantities, canvas(TEXT_WIDTH, 3)
    axes, values, window = figure.subplots(), np.array(found["values"], float), found["window"]
    bounds = np.array([[pair or (np.nan, np.nan) for pair in row] for row in result.intervals["values"]])
    strongest = np.argsort(-np.nanmax(abs(values), axis=0), kind="stable")
    for column, (colour, style) in zip(sorted(strongest[: len(_LINES)]), _LINES, strict=False):
        label = f"{plain(found['query'], LONGEST)} to {plain(found['columns'][column], LONGEST)}"
        axes.plot(found["rows"], values[:, column], style, color=colour, markersize=3, label=label)
        axes.fill_between(found["rows"], *bounds[:, column].T, color=colour, alpha=0.2, linewidth=0)
    axes.axhline(0, color=INK, linewidth=0.5)
    axes.set_xlabel(f"middle of the {window} layers that are blocked" if window > 1 else "layer that is blocked")
    axes.set_ylabel(_MEANING)
    axes.set_xlim(found["rows"][0] - 0.5, found["rows"][-1] + 0.5)  # or a tick names a layer that does not exist
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper center", ncols=3, fontsize=8, columnspacing=1)
    return figure
