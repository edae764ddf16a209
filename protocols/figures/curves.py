"""Curves: over the size of a circuit, a steering strength, the components that are kept, or the layers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuit_assay.common.report.figures.canvas import (
    BLUE,
    COLUMN,
    GREY,
    INK,
    ORANGE,
    TEXT_WIDTH,
    Plot,
    canvas,
    column_of,
    draw_curve,
)
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.common.report.labels import plain
from circuit_assay.unstable import MetricResult


def by_size(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    caption = "F of the best units by the file's scores, with its 95% interval. 1 is the whole model."
    yield Plot("curve", "Faithfulness by size", f"{caption} {result.reading or ''}", partial(_by_size, result))


def steering(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _steering)


def dormant(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _dormant)


def overlap(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    caption = f"The ceiling is one half of a task against the other; the floor has shuffled features. {result.reading}"
    yield Plot(f"cka-{result.task}", f"CKA by layer: {plain(result.task)}", caption, partial(_cka, result))


def _by_size(result: MetricResult) -> Figure:
    figure = canvas(TEXT_WIDTH, 3.2)
    axes = figure.subplots()
    lines = (
        ("signed", "most helpful first", BLUE, "o-"),
        ("absolute", "largest first", ORANGE, "x-"),
        ("random", "random order", GREY, ".--"),
    )
    for name, label, colour, style in lines:
        if points := result.quantities.get(key := f"{name}_per_share"):
            shares = [float(share.removesuffix("%")) for share in points]
            draw_curve(axes, shares, result, key, colour, style, label=label, markersize=5)
    axes.axhline(1, color=INK, linestyle=":", linewidth=0.8, label="the whole model")
    axes.set(xscale="log", xlim=(0.08, 125), ylabel="faithfulness, with 95% interval")
    axes.set_xlabel(f"share of the model's {result.level}, taken in that order")
    axes.set_xticks([0.1, 1, 10, 100], ["0.1%", "1%", "10%", "100%"])
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, columnspacing=1)
    return figure


def _steering(result: MetricResult) -> Figure:
    found, figure = result.quantities, canvas(TEXT_WIDTH, 4.9)
    effect, wrong, damage = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    strengths = [float(name) for name in found["effect_per_strength"]]
    if low := found.get("random_low_per_strength"):
        bounds = (list(own.values()) for own in (low, found["random_high_per_strength"]))
        label = "range of nine random directions of equal damage"
        effect.fill_between(strengths, *bounds, color=GREY, alpha=0.35, linewidth=0, label=label)
    draw_curve(effect, strengths, result, "effect_per_strength", BLUE, label="the direction, with 95% interval")
    draw_curve(wrong, strengths, result, "wrong_way_per_strength", ORANGE)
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


def _dormant(result: MetricResult) -> Figure:
    figure = canvas(COLUMN, 2.8)
    axes, shares = figure.subplots(), list(result.quantities["left_per_variance"])
    draw_curve(axes, range(len(shares)), result, "left_per_variance", BLUE, label="value, with 95% interval")
    if result.threshold is not None:
        axes.axhline(result.threshold, color=INK, linestyle="--", linewidth=0.8, label="threshold for 95% kept")
    axes.set_xticks(range(len(shares)), shares)
    axes.set(xlabel="components kept, by their share\nof the twins' differences", ylabel="share of the effect left")
    axes.set_ylim(min(-0.05, axes.get_ylim()[0]), max(1.05, axes.get_ylim()[1]))
    figure.legend(loc="outside upper center", fontsize=7)
    return figure


def _cka(result: MetricResult) -> Figure:
    figure = canvas(TEXT_WIDTH, 2.8)
    axes = figure.subplots()
    lines = (
        ("cka_ceiling", "ceiling: halves of one task", GREY, "--"),
        ("cka", "between the tasks, with 95% interval", BLUE, "-"),
        ("cka_floor", "floor: shuffled features", GREY, ":"),
    )
    for name, label, colour, style in lines:
        axes.plot(list(result.quantities[f"{name}_per_layer"].values()), style, color=colour, label=label)
    values, bounds = column_of(result, "cka_per_layer")
    axes.fill_between(range(len(values)), *bounds, color=BLUE, alpha=0.25, linewidth=0)
    axes.set(xlabel="layer", ylabel="similarity (CKA)", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    figure.legend(loc="outside upper center", ncols=2, fontsize=8)
    return figure
