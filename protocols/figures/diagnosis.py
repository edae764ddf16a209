"""The diagnosis: the claim before and after its repair, and the units that make the difference."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from circuit_assay.common.circuits.circuit import UNASSIGNED
from circuit_assay.common.report.figures.canvas import BLUE, GREY, INK, TEXT_WIDTH, Plot, canvas
from circuit_assay.common.report.figures.rows import Row, draw_rows, rows_label, rows_of
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.common.report.labels import plain
from circuit_assay.unstable import MetricResult

_FINDINGS = {
    "missing": ("missing", "change in faithfulness as each is added in turn"),
    "idle": ("idle", "loss of faithfulness without it"),
    "backups": ("backup", "share of the gap lost without it"),
}


def repair(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _before_and_after)._replace(name="diagnosis", title="Before and after the repair")


def _before_and_after(result: MetricResult) -> Figure:
    findings = {key: rows for key in _FINDINGS if (rows := rows_of(result, key))}
    heights = [0.55, *((0.28 if key == "backups" else 0.17) * len(rows) + 0.25 for key, rows in findings.items())]
    figure = canvas(TEXT_WIDTH, sum(heights) + 0.55 * len(heights) + 0.55 + 0.25 * ("backups" in findings))
    top, *below = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    _draw_repair(top, result)
    for axes, (key, rows) in zip(below, findings.items(), strict=True):
        if key == "backups":
            _draw_backups(axes, result, rows)
        else:
            draw_rows(axes, rows, BLUE)
        axes.set(ylabel=rows_label(result, key, _FINDINGS[key][0]), xlabel=_FINDINGS[key][1])
    if {"missing", "idle"} <= findings.keys():
        below[1].sharex(below[0])  # On a scale of their own, idle units would look important.
        below[0].autoscale(axis="x")
    figure.align_ylabels()
    return figure


def _draw_repair(axes: Axes, result: MetricResult) -> None:
    found = result.quantities
    added, idle = len(found["missing"]) + len(found["missing_together"]), len(found["idle"])
    changes = f"{added} added, {idle} removed" if added or idle else "no change"
    names = {"faithfulness": "before: the claim", "repaired_faithfulness": f"after: {changes}"}
    rows = [Row(name, found[key], result.intervals[key]) for key, name in names.items()]
    draw_rows(axes, rows, BLUE)
    values = axes.secondary_yaxis("right")
    values.set_ticks(range(len(rows)), [f"{row.value:z.2f}" for row in rows])
    values.tick_params(length=0)
    values.spines["right"].set_visible(False)
    model = axes.axvline(1, color=INK, linestyle=":", linewidth=1, label="the whole model")
    axes.set(ylabel="repair", xlabel=f"faithfulness, on {result.n_prompts} prompts")
    value = Line2D([], [], color=BLUE, marker="o", markersize=4.5, label="value, with 95% interval")
    axes.figure.legend(handles=[value, model], loc="outside upper right", ncols=2, fontsize=8)


def _draw_backups(axes: Axes, result: MetricResult, after: list[Row]) -> None:
    found, bounds = result.quantities, result.intervals["effect_before"]
    draw_rows(axes, [Row(name, found["effect_before"][name], bounds[name]) for name, *_ in after], GREY, -0.17, "white")
    roles = {name: "the circuit" if role == UNASSIGNED else role for name, role in found["ablated_role"].items()}
    names = (f"{name}, for {plain(roles[name], 20)}" for name, *_ in after)
    draw_rows(axes, [row._replace(name=name) for row, name in zip(after, names, strict=True)], BLUE, 0.17)
    keys = [
        Line2D([], [], color=GREY, marker="o", markersize=4.5, markerfacecolor="white", label="in the whole model"),
        Line2D([], [], color=BLUE, marker="o", markersize=4.5, label="once that is ablated"),
    ]
    axes.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=2, fontsize=8)
