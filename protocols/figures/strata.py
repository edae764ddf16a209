"""How an effect is spread over the prompts and their strata."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from circuit_assay.common.report.figures.canvas import BLUE, INK, TEXT_WIDTH, Plot, canvas
from circuit_assay.common.report.figures.rows import Row, draw_rows
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.unstable import MetricResult

_MOST_STRATA = 24


def spread(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    caption = (
        "What ablating the circuit costs each prompt, as a share of the mean gap, and each stratum, of its own gap."
    )
    if "effect_per_prompt" in result.quantities:  # --verdicts-only has no details
        yield Plot("spread", "Prompts and strata", caption, partial(_spread, result))


def _spread(result: MetricResult) -> Figure:
    each = sorted(result.quantities["effect_per_prompt"].values())
    strata = [item for item in result.quantities["effect_per_stratum"].items() if item[1] is not None][:_MOST_STRATA]
    figure = canvas(TEXT_WIDTH, 2 + 0.2 * len(strata))
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[1.1, 0.2 * len(strata) + 0.3])
    top.hist(each, bins=20, range=(min(0, each[0]), max(1, each[-1])), color=BLUE, rwidth=0.9)
    top.set(ylabel="prompts")
    top.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    bounds = result.intervals.get("effect_per_stratum", {})  # absent where the prompts have no strata
    draw_rows(bottom, [Row(name.removeprefix("template="), effect, bounds[name]) for name, effect in strata], BLUE)
    bottom.set(xlabel="share of the gap lost", ylabel="stratum")
    for axes in (top, bottom):
        mean = axes.axvline(result.value or 0, color=INK, linestyle=":", linewidth=1, label="mean of all prompts")
    stratum = Line2D([], [], color=BLUE, marker="o", markersize=4, label="stratum, with 95% interval")
    figure.legend(handles=[mean, stratum], loc="outside upper right", ncols=2, fontsize=8)
    return figure
