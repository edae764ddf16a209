"""One function for each figure. `figures_of` says which of them a run's results allow."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ...circuits.circuit import Circuit
from ...circuits.schema import from_document
from ...evaluation.results import MetricResult
from ...units.graph import Node, parse_node
from ..groups import ResultGroup
from ..labels import plain, value_label
from ..terminal.transfer import is_transfer
from . import directions, maps
from .canvas import BLUE, DIVERGING, GREY, INK, ORANGE, OUTCOME_COLOURS, TEXT_WIDTH, Drawing, canvas
from .diagnosis import before_and_after
from .diagram import circuit_diagram, supernode_diagram
from .transfer import CAPTION, transfer_figure
from .wiring import MOST_COLOURED, graph_around, layer_counts, wiring_diagram

_MOST_STRATA = 24


class Plot(NamedTuple):
    """A figure that is not drawn yet, with its words."""

    name: str
    title: str
    caption: str
    draw: Drawing


def figures_of(group: ResultGroup) -> Iterator[Plot]:
    circuit = from_document(group.circuit, "the result's circuit", "") if group.circuit else None
    if circuit and (heads := group.find("head_map")):
        caption = (
            f"The share of the gap that is lost when one head is corrupted. Circuit heads are outlined. {heads.reading}"
        )
        yield Plot("heads", "Every head's effect", caption, partial(head_map, heads, circuit.heads))
    if circuit and (agreement := group.find("graph_agreement")):
        caption = f"Each box is a supernode of the attribution graph. {agreement.reading}"
        yield Plot(
            "supernodes", "Links, predicted and measured", caption, partial(supernode_diagram, circuit, agreement)
        )
    elif circuit and circuit.has_roles and "directions" not in group.circuit:
        paths = group.find("path_patching")
        effects = paths.quantities.get("effect_per_pathway", {}) if paths else {}
        caption = "Each box is a role, and each arrow a claimed pathway." if circuit.pathways else "Each box is a role."
        if circuit.pathways and not effects:
            caption += " Run path_patching or an audit to measure them."
        yield Plot("circuit", "The circuit by role", caption, partial(circuit_diagram, circuit, effects))
    if circuit and group.identity["level"] == "edges":
        yield from _edge_figures(circuit, group)
    for result in (r for r in group.results if r.metric == "faithfulness_curve" and r.quantities):
        caption = "F of the best units by the file's scores, with its 95% interval. 1 is the whole model."
        yield Plot("curve", "Faithfulness by size", f"{caption} {result.reading or ''}", partial(curve, result))
    for result in (
        r for r in group.results if r.value is not None and "values" in r.layout and r.layout["values"].axes
    ):
        yield from _map_figures(result)
    for name, draw in (("steering", directions.steering_curve), ("dormant_pathway", directions.dormant_pathway)):
        if found := group.find(name):
            yield Plot(name, found.title, found.reading or "", partial(draw, found))
    for result in filter(is_transfer, group.results):
        yield Plot("transfer", result.title, CAPTION, partial(transfer_figure, result))
    if diagnosis := group.find("diagnose"):
        caption = diagnosis.reading or ""
        yield Plot("diagnosis", "Before and after the repair", caption, partial(before_and_after, diagnosis))
    if (cate := group.find("cate")) and "effect_per_prompt" in cate.quantities:  # --verdicts-only has no details
        caption = (
            "What ablating the circuit costs each prompt, as a share of the mean gap, and each stratum, of its own gap."
        )
        yield Plot("spread", "Prompts and strata", caption, partial(spread, cate))
    for overlap in (r for r in group.results if r.metric == "cross_task_overlap" and r.value is not None):
        caption = (
            f"The ceiling is one half of a task against the other; the floor has shuffled features. {overlap.reading}"
        )
        yield Plot(f"cka-{overlap.task}", f"CKA by layer: {plain(overlap.task)}", caption, partial(cka, overlap))


def _map_figures(result: MetricResult) -> Iterator[Plot]:
    found = result.quantities
    draw = {"logit_attribution": maps.direct_effects, "attention_patterns": maps.mean_attention}.get(result.metric)
    draw = maps.by_position if "panels" in found else draw
    yield Plot(result.metric, result.title, result.reading or "", partial(draw or maps.heat_map, result))
    for prompt, tokens in enumerate(found.get("single_tokens", ())):
        draw_one = partial(maps.single_attention, result, prompt)
        yield Plot(f"attention-{prompt + 1}", f"Attention on prompt {prompt + 1}", "".join(tokens), draw_one)


def _edge_figures(circuit: Circuit, group: ResultGroup) -> Iterator[Plot]:
    attribution = (eap := group.find("eap")) and eap.quantities.get("attribution_per_edge")
    scores = attribution or group.circuit.get("scores", {})
    edges = circuit.claimed_edges(graph_around(circuit)) if circuit.is_wired else []
    sizes = {edge: abs(scores.get(str(edge)) or 0) for edge in edges}
    source = "its attribution on these prompts" if attribution else "its score in the file"
    caption = "Heads are named layer.head, and the colour is the input that an edge enters."
    if any(sizes.values()):
        caption += f" Its width follows the size of {source}."
        caption += f" All but the strongest {MOST_COLOURED} are faint." if len(edges) > MOST_COLOURED else ""
    if edges:
        yield Plot("edges", "The circuit's edges", caption, partial(wiring_diagram, sizes))
    if len(edges) > MOST_COLOURED:
        yield Plot("layers", "Edges between layers", "How many edges are claimed.", partial(layer_counts, edges))


def curve(result: MetricResult) -> Figure:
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
            bounds = np.array([pair or (np.nan, np.nan) for pair in result.intervals[key].values()])
            axes.plot(shares, np.array(list(points.values()), float), style, color=colour, label=label, markersize=5)
            axes.fill_between(shares, bounds[:, 0], bounds[:, 1], color=colour, alpha=0.2, linewidth=0)
    axes.axhline(1, color=INK, linestyle=":", linewidth=0.8, label="the whole model")
    axes.set(xscale="log", xlim=(0.08, 125), ylabel="faithfulness, with 95% interval")
    axes.set_xlabel(f"share of the model's {result.level}, taken in that order")
    axes.set_xticks([0.1, 1, 10, 100], ["0.1%", "1%", "10%", "100%"])
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, columnspacing=1)
    return figure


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


def head_map(result: MetricResult, inside: Sequence[Node]) -> Figure:
    effects = {parse_node(name): effect or 0 for name, effect in result.quantities["effect_per_head"].items()}
    last = max(effects)
    grid = np.array(list(effects.values())).reshape(last.layer + 1, last.head + 1)
    figure = canvas(TEXT_WIDTH, min(9, 1.2 + 0.27 * max(5, len(grid))))
    axes, largest = figure.subplots(), abs(grid).max() or 1
    cells = axes.pcolormesh(
        *(np.arange(n + 1) - 0.5 for n in grid.shape[::-1]), grid, cmap=DIVERGING, vmin=-largest, vmax=largest
    )
    for head in inside:
        axes.add_patch(Rectangle((head.head - 0.44, head.layer - 0.44), 0.88, 0.88, fill=False, edgecolor=INK))
    axes.set(xlabel="head", ylabel="layer")
    axes.invert_yaxis()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(16, integer=True))
    outline = Rectangle((0, 0), 1, 1, fill=False, edgecolor=INK, label="in the circuit")
    figure.legend(handles=[outline], loc="outside upper right", handlelength=1)
    bar = figure.colorbar(cells, label="share of the gap lost")
    if bar.solids:
        bar.solids.set_rasterized(False)
    return figure


def spread(result: MetricResult) -> Figure:
    each = sorted(result.quantities["effect_per_prompt"].values())
    strata = [item for item in result.quantities["effect_per_stratum"].items() if item[1] is not None][:_MOST_STRATA]
    figure = canvas(TEXT_WIDTH, 2 + 0.2 * len(strata))
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[1.1, 0.2 * len(strata) + 0.3])
    top.hist(each, bins=20, range=(min(0, each[0]), max(1, each[-1])), color=BLUE, rwidth=0.9)
    top.set(ylabel="prompts")
    top.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    for row, (name, effect) in enumerate(strata):
        bottom.plot(result.intervals["effect_per_stratum"][name] or [effect] * 2, [row, row], color=BLUE)
        bottom.plot(effect, row, "o", color=BLUE, markersize=4)
    bottom.set_yticks(range(len(strata)), [plain(name.removeprefix("template="), 42) for name, _ in strata], fontsize=8)
    bottom.set(xlabel="share of the gap lost", ylabel="stratum", ylim=(max(len(strata), 1) - 0.4, -0.6))
    for axes in (top, bottom):
        mean = axes.axvline(result.value or 0, color=INK, linestyle=":", linewidth=1, label="mean of all prompts")
    stratum = Line2D([], [], color=BLUE, marker="o", markersize=4, label="stratum, with 95% interval")
    figure.legend(handles=[mean, stratum], loc="outside upper right", ncols=2, fontsize=8)
    return figure


def cka(result: MetricResult) -> Figure:
    figure = canvas(TEXT_WIDTH, 2.8)
    axes = figure.subplots()
    lines = (
        ("cka_ceiling", "ceiling: halves of one task", GREY, "--"),
        ("cka", "between the tasks, with 95% interval", BLUE, "-"),
        ("cka_floor", "floor: shuffled features", GREY, ":"),
    )
    for name, label, colour, style in lines:
        axes.plot(list(result.quantities[f"{name}_per_layer"].values()), style, color=colour, label=label)
    bounds = np.array([pair or (np.nan, np.nan) for pair in result.intervals["cka_per_layer"].values()])
    axes.fill_between(range(len(bounds)), bounds[:, 0], bounds[:, 1], color=BLUE, alpha=0.25, linewidth=0)
    axes.set(xlabel="layer", ylabel="similarity (CKA)", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    figure.legend(loc="outside upper center", ncols=2, fontsize=8)
    return figure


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
