"""Figures of the metrics that are about directions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...evaluation.results import MetricResult
from .canvas import BLUE, COLUMN, GREY, INK, ORANGE, TEXT_WIDTH, canvas


def steering_curve(result: MetricResult) -> Figure:
    found, figure = result.quantities, canvas(TEXT_WIDTH, 4.9)
    effect, wrong, damage = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    strengths = [float(name) for name in found["effect_per_strength"]]
    if low := found.get("random_low_per_strength"):
        bounds = (list(own.values()) for own in (low, found["random_high_per_strength"]))
        label = "range of nine random directions of equal damage"
        effect.fill_between(strengths, *bounds, color=GREY, alpha=0.35, linewidth=0, label=label)
    _line(effect, strengths, result, "effect_per_strength", BLUE, "the direction, with 95% interval")
    _line(wrong, strengths, result, "wrong_way_per_strength", ORANGE)
    damage.plot(strengths, list(found["damage_per_strength"].values()), "o-", color=INK, markersize=3)
    effect.axhline(0, color=INK, linewidth=0.5)
    for axes in (effect, wrong, damage):
        line = axes.axvline(found["strength"], color=INK, linestyle=":", linewidth=0.8)
    line.set_label(f"the reported strength, {found['strength']:.3g}")
    effect.set_ylabel(found["measured_as"])
    wrong.set(ylabel="share going\nthe wrong way", ylim=(-0.05, 1.05))
    damage.set(ylabel="damage (nats\nper token)", xlabel="strength, in multiples of the vector", yscale="log")
    # With whole powers of ten at its ends, the axis has labels however narrow the range is.
    bottom, top = np.log10(damage.get_ylim())
    damage.set_ylim(10 ** np.floor(bottom), 10 ** np.ceil(top))
    # Matplotlib would write these as mathematics, which is off so that users' text stays text.
    damage.yaxis.set_major_formatter("{x:g}")
    damage.tick_params(which="minor", labelleft=False)
    figure.align_ylabels()
    figure.legend(loc="outside upper center", ncols=2, fontsize=7.5, columnspacing=1)
    return figure


def dormant_pathway(result: MetricResult) -> Figure:
    figure = canvas(COLUMN, 2.8)
    axes, shares = figure.subplots(), list(result.quantities["left_per_variance"])
    _line(axes, list(range(len(shares))), result, "left_per_variance", BLUE, "value, with 95% interval")
    if result.threshold is not None:
        axes.axhline(result.threshold, color=INK, linestyle="--", linewidth=0.8, label="threshold for 95% kept")
    axes.set_xticks(range(len(shares)), shares)
    axes.set(xlabel="components kept, by their share\nof the twins' differences", ylabel="share of the effect left")
    axes.set_ylim(min(-0.05, axes.get_ylim()[0]), max(1.05, axes.get_ylim()[1]))
    figure.legend(loc="outside upper center", fontsize=7)
    return figure


def _line(
    axes: Axes, xs: list[float] | list[int], result: MetricResult, key: str, colour: str, label: str = ""
) -> None:
    bounds = np.array([pair or (np.nan, np.nan) for pair in result.intervals[key].values()])
    values = np.array(list(result.quantities[key].values()), float)
    axes.plot(xs, values, "o-", color=colour, markersize=3, label=label or None)
    axes.fill_between(xs, *bounds.T, color=colour, alpha=0.25, linewidth=0)
