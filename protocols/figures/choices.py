"""A specification curve: the claim's N and F under each choice, above the parts that make up the choices."""

from collections.abc import Iterator

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from circuit_assay.common.report.figures.canvas import BLUE, GREY, INK, RED, SMALL, TEXT_WIDTH, Plot, canvas
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.common.report.labels import plain
from circuit_assay.protocols.metrics.needed_and_enough import THRESHOLDS
from circuit_assay.protocols.support.robustness.choices import Choice
from circuit_assay.protocols.support.robustness.contradictions import Comparison
from circuit_assay.unstable import MetricResult

_AXES = {"needed": "needed:\nlost without it", "enough": "enough:\nkept with it"}
_LOOKS = {
    "the default": (INK, "D"),
    "another choice": (BLUE, "o"),
    "contradicts the default": (RED, "X"),
}


def specification_curve(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    yield Plot.of(result, _curve)


def _curve(result: MetricResult) -> Figure:
    found, bounds = result.quantities, result.intervals
    contradictions = {(one.row, one.choice) for one in Comparison(found, bounds).contradictions}
    kept, lost = found["enough_per_choice"], found["needed_per_choice"]
    choices = list(map(Choice.of, sorted(kept, key=lambda name: (kept[name] or 0, lost[name] or 0))))
    parts = [
        (part, value) for part in range(3) for value in dict.fromkeys(Choice.of(name)[part] for name in kept) if value
    ]
    figure = canvas(TEXT_WIDTH, 3.2 + 0.15 * len(parts))
    *panels, below = figure.subplots(3, sharex=True, height_ratios=[1.25, 1.25, 0.15 * len(parts)])
    for axes, (row, threshold) in zip(panels, THRESHOLDS.items(), strict=True):
        line = axes.axhline(threshold, color=INK, linestyle="--", linewidth=0.8, label="threshold")
        for column, choice in enumerate(choices):
            if ci := bounds[f"{row}_per_choice"][str(choice)]:
                kind = "contradicts the default" if (row, choice) in contradictions else "another choice"
                colour, marker = _LOOKS["the default" if str(choice) == found[f"{row}_as"] else kind]
                axes.plot([column] * 2, ci, color=colour, linewidth=1.2)
                axes.plot(column, found[f"{row}_per_choice"][str(choice)], marker, color=colour, markersize=4.5)
        axes.update_datalim([(0, 0), (0, 1)])
        axes.set_ylabel(_AXES[row], fontsize=SMALL + 1)
        axes.tick_params(labelsize=SMALL, bottom=False)
    for line_number, (part, value) in enumerate(parts):
        columns = [column for column, choice in enumerate(choices) if choice[part] == value]
        below.axhline(line_number, color=GREY, linewidth=0.3)
        below.plot(columns, [line_number] * len(columns), "s", color=INK, markersize=3.5)
    names = (
        ("score {}", "{} ablation", "{}")[part].format(value if part == 0 else plain(value, 28))
        for part, value in parts
    )
    below.set_yticks(range(len(parts)), list(names), fontsize=SMALL)
    below.set(xticks=[], ylim=(len(parts) - 0.4, -0.6), ylabel="choice")
    below.set_xlabel("the choices in the order of the share that is kept, with 95% intervals", fontsize=SMALL + 1)
    keys = [
        Line2D([], [], color=colour, marker=marker, markersize=4.5, label=kind)
        for kind, (colour, marker) in _LOOKS.items()
    ]
    figure.legend(handles=[*keys, line], loc="outside upper center", ncols=4, fontsize=SMALL, columnspacing=1)
    return figure
