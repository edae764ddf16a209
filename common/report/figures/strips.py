"""A value with its interval, against its random circuits and its threshold."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...evaluation.results import MetricResult
from ..labels import plain, value_label
from .canvas import BLUE, GREY, INK, OUTCOME_COLOURS, TEXT_WIDTH, canvas


def strip(result: MetricResult) -> Figure:
    figure = canvas(3.4, 0.78)
    draw_strip(figure.subplots(), result)
    return figure


def evidence(results: Sequence[MetricResult]) -> Figure:
    figure = canvas(TEXT_WIDTH, 0.68 * len(results) + 0.35)
    several = len({result.protocol for result in results}) > 1
    for axes, result in zip(figure.subplots(len(results), squeeze=False)[:, 0], results, strict=True):
        draw_strip(axes, result)
        title = plain(f"{_protocol(result.protocol)}: {result.title}" if several and result.protocol else result.title)
        name = textwrap.fill(title, 30, max_lines=3, placeholder="…")
        axes.set_ylabel(name, rotation=0, ha="right", va="center", fontsize=8)
    add_strip_legend(figure, results)
    return figure


def _protocol(name: str) -> str:
    """A label such as a06 is written in capitals, and a name in words is not."""
    return name.upper() if name[-1].isdigit() else name.capitalize()


def add_strip_legend(figure: Figure, results: Sequence[MetricResult]) -> None:
    names = {"pass": "passes", "fail": "fails"}
    outcomes = dict.fromkeys(result.outcome if result.outcome in names else "" for result in results)
    handles = [
        Line2D([], [], color=OUTCOME_COLOURS.get(one, BLUE), marker=_marker(one), label=names.get(one, "value"))
        for one in outcomes
    ]
    if any(result.null for result in results):
        handles.append(Line2D([], [], color=GREY, marker="|", linestyle="", label="random circuits"))
    if any(result.threshold is not None for result in results):
        handles.append(Line2D([], [], color=INK, linestyle="--", linewidth=0.9, label="threshold"))
    handles.append(Line2D([], [], color=GREY, linewidth=2.5, label="95% interval"))
    figure.legend(handles=handles, loc="outside upper center", ncols=6, fontsize=7, columnspacing=1, handlelength=1.6)


def _marker(outcome: str) -> str:
    """Colour alone would not tell everyone a pass from a fail."""
    return "X" if outcome == "fail" else "o"


def draw_strip(axes: Axes, result: MetricResult) -> None:
    """Draw the value with its interval over a tick for each random circuit, and the threshold as a dashed line."""
    assert result.value is not None
    colour, shown = OUTCOME_COLOURS.get(result.outcome, BLUE), [0.0, result.value, *(result.ci or ())]
    if result.null:
        # Where the null's 95th percentile has been subtracted from the value, the random circuits move with it.
        values = [value - result.null.p95 * result.null.subtracted for value in result.null.values]
        axes.plot(values, [-0.55] * len(values), "|", color=GREY, markersize=7)
        shown += values
    if result.threshold is not None:
        axes.axvline(result.threshold, color=INK, linestyle="--", linewidth=0.9)
        shown.append(result.threshold)
    axes.plot(result.ci or [], [0.35] * len(result.ci or ()), color=colour, linewidth=2.5)
    axes.plot(result.value, 0.35, _marker(result.outcome), color=colour, markersize=7)
    margin = 0.06 * (max(shown) - min(shown) or 1)
    axes.set(xlim=(min(shown) - margin, max(shown) + margin), ylim=(-1.1, 1), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.tick_params(labelsize=8, length=2, pad=1)
    axes.set_xlabel(textwrap.fill(value_label(result), 58), fontsize=7.5, labelpad=1.5)
