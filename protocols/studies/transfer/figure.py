"""The figure of a transfer: a curve over training steps, or a row for each model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from circuit_assay.common.report.figures.canvas import BLUE, GREY, INK, ORANGE, TEXT_WIDTH, Plot, canvas, column_of
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.unstable import Array, MetricResult

_CAPTION = (
    "The gap is how much higher the prompts score than their twins. Necessity is the share of it that is lost without "
    "the claim, and faithfulness the share that the claim keeps alone. A model that does not do the task has neither."
)
_SHARES = (("necessity", ORANGE, "s"), ("faithfulness", BLUE, "o"))
_GAP, _SHARE = "gap (prompt \N{MINUS SIGN} twin)", "share of the effect"
_WIDE_RANGE = 20  # Steps that differ by a larger factor get a logarithmic axis.
_LONGEST_LABEL = 30
_NOTE: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8}


def plots(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _figure)._replace(caption=_CAPTION)


def _figure(result: MetricResult) -> Figure:
    figure = _over_steps(result) if "step_per_model" in result.quantities else _by_model(result)
    figure.legend(loc="outside upper center", ncols=2, title="with 95% intervals", title_fontsize=8)
    return figure


def _over_steps(result: MetricResult) -> Figure:
    figure = canvas(TEXT_WIDTH, 4)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1.2])
    steps = np.array(list(result.quantities["step_per_model"].values()))
    order = steps.argsort()
    for axes, (name, colour, marker) in ((top, _SHARES[0]), (top, _SHARES[1]), (bottom, ("gap", INK, "o"))):
        values, errors = _with_errors(result, name)
        label = name if axes is top else None
        style = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2, "capsize": 2}
        axes.errorbar(steps[order], values[order], errors[:, order], label=label, **style)
    for axes in (top, bottom):
        axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    for step, why in ((steps[row], why) for row, why in _without_shares(result).items()):
        top.text(step, 0.5, why, transform=top.get_xaxis_transform(), rotation=90, **_NOTE)
    top.update_datalim([(steps[0], 1)])
    top.set(ylabel=_SHARE)
    bottom.set(xlabel="training step", ylabel=_GAP.replace(" ", "\n", 1))
    figure.align_ylabels()
    if steps.max() > _WIDE_RANGE * (least := steps[steps > 0].min()):
        # Unlike a logarithmic axis, this one has a place for step 0.
        bottom.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.5)
    bottom.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    bottom.autoscale_view()
    top.autoscale_view()
    return figure


def _by_model(result: MetricResult) -> Figure:
    labels = list(result.quantities["gap_per_model"])
    figure, rows = canvas(TEXT_WIDTH, 1.2 + 0.4 * len(labels)), np.arange(len(labels))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[1, 1.5])
    gaps, errors = _with_errors(result, "gap")
    left.errorbar(gaps, rows, xerr=errors, fmt="o", color=INK, markersize=4, capsize=2)
    for shift, (name, colour, marker) in zip((-0.14, 0.14), _SHARES, strict=True):
        values, errors = _with_errors(result, name)
        right.errorbar(values, rows + shift, xerr=errors, fmt=marker, color=colour, markersize=4, capsize=2, label=name)
    for row, why in _without_shares(result).items():
        right.text(0.5, row, why, transform=right.get_yaxis_transform(), **_NOTE)
    for axes in (left, right):
        axes.axvline(0, color=GREY, linewidth=0.6, zorder=0)
    right.update_datalim([(1, 0)])
    right.autoscale_view()
    # The end of a name or a path is what tells models apart.
    folders = {label.rpartition("/")[0] for label in labels}
    ends = [label.rpartition("/")[2] for label in labels] if len(folders) == 1 else labels
    names = [text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}" for text in ends]
    left.set_yticks(rows, names)
    left.set(xlabel=_GAP, ylabel="model", ylim=(len(labels) - 0.5, -0.5))
    right.set(xlabel=_SHARE)
    return figure


def _without_shares(result: MetricResult) -> dict[int, str]:
    """Say why a model has no shares, by its place in the list."""
    gaps, shares = (result.quantities[f"{name}_per_model"].values() for name in ("gap", "necessity"))
    pairs = enumerate(zip(gaps, shares, strict=True))
    return {row: "not run" if gap is None else "does not do the task" for row, (gap, share) in pairs if share is None}


def _with_errors(result: MetricResult, name: str) -> tuple[Array, Array]:
    """Return each model's value, and how far its interval reaches down and up."""
    values, bounds = column_of(result, f"{name}_per_model")
    return values, abs(bounds - values)
