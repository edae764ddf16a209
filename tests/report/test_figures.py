"""Every kind of figure is held to the rules of a paper, as it is drawn."""

import random
import re
from functools import cache, partial
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.legend import Legend
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.text import Text

import circuit_assay
from circuit_assay.common.circuits.files import published, published_names
from circuit_assay.common.circuits.schema import from_document
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.evaluation.scripts import all_scripts, in_protocols
from circuit_assay.common.report.figures.canvas import marked, styled
from circuit_assay.common.report.figures.choice import figures_of
from circuit_assay.common.report.figures.diagram import circuit_diagram
from circuit_assay.common.report.figures.strips import evidence, strip
from circuit_assay.common.report.figures.wiring import graph_around, layer_counts, wiring_diagram
from circuit_assay.common.report.groups import groups_of, read_report
from circuit_assay.common.report.single import drawing_of
from testbed import ROOT, planted
from tests.helpers import near

STORED = ROOT / "tests" / "data" / "format_1"
ROLES = {"first_reader_of_the_cue": "L0H0", "middle_step": "L1H0,L1H5", "answer_writer": "L2H0"}
PATHWAYS = "first_reader_of_the_cue -> middle_step v", "middle_step -> answer_writer v", "answer_writer -> logits"
SCORES = {f"L{layer}H{index}": 1 / (1 + layer + 3 * index) for layer in range(3) for index in range(8)}
MARK = "Quick audit: only 12 prompts and 3 random circuits. Run the full one before you cite it."

# A name, and then the set-up, the metric and its options.
MEASURED = {
    **{name: ("chain", name, {}) for name in ("a06", "cate", "head_map", "path_patching", "shapley_interactions")},
    **{name: ("chain", name, {}) for name in ("attention_patterns", "logit_attribution", "path_map", "completeness")},
    "attribution": ("chain", "patching_map", {"method": "attribution"}),
    "trace": ("chain", "patching_map", {"sites": "all"}),
    "knockout": ("chain", "knockout", {"key": "the_cue"}),
    "knockout_map": ("chain", "knockout_map", {"window": 1}),
    "curve": ("shares", "faithfulness_curve", {}),
    "missing": ("shares", "diagnose", {}),
    "backup": ("backup", "diagnose", {}),
    "steering": ("direction", "steering", {"strengths": [0.4, 0.5]}),
    "dormant": ("direction", "dormant_pathway", {}),
    "cka": ("tiny", "cross_task_overlap", {"tasks": "sva"}),
}


@pytest.fixture(scope="module")
def report_of(plant_folder, tiny_folder):
    def on(build, **flags):
        rows = [
            row | {"variables": {"cue_word": row["clean"].split()[0]}, "positions": {"the_cue": 0}}
            for row in planted.rows(planted.both_ways(36))
        ]
        return circuit_assay.experiment(model=plant_folder(build), dtype="float64", **{"prompts": rows} | flags)

    direction = {"vector": planted.directions().vector("a"), "site": "blocks.1.hook_resid_pre", "at": "end"}
    starts = {
        "chain": lambda: on(planted.chain, circuit=planted.claim(ROLES, *PATHWAYS), n_null=3),
        "shares": lambda: on(planted.shares, circuit={"heads": "L0H0,L1H5", "scores": SCORES}),
        "backup": lambda: on(planted.backup, circuit=planted.claim({"main_head": "L0H0"}), prompts=planted.rows()),
        "direction": lambda: on(
            planted.directions, prompts=planted.varied_rows(12, 0), n_null=2, variable="cue", **direction
        ),
        "tiny": lambda: circuit_assay.experiment(model=tiny_folder("gpt2"), tasks="ioi", heads="L0H0", n_prompts=12),
    }
    started = cache(lambda name: starts[name]())

    @cache
    def measure(name):
        start, metric, options = MEASURED[name]
        return Report.model_validate(started(start).measure(metric, **options).to_dict())

    return measure


def drawn(draw):
    with styled():
        FigureCanvasAgg(figure := draw())
        figure.draw_without_rendering()
    return figure


def texts_of(figure):
    """An axis keeps spare ticks, and ticks past its limits, which are not shown."""
    hidden = {text for axes in figure.axes if not axes.get_visible() for text in axes.findobj(Text)}
    for axes in [*figure.axes, *(child for parent in figure.axes for child in parent.child_axes)]:
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
            shown = [tick for tick in ticks if axes.axison and axis.get_visible() and low <= tick.get_loc() <= high]
            hidden |= set(axis.findobj(Text)) - {axis.label, *(t for tick in shown for t in (tick.label1, tick.label2))}
    return [t for t in dict.fromkeys(figure.findobj(Text)) if t.get_visible() and t.get_text() and t not in hidden]


def untitled_axes(figure):
    """An axis that shows numbers or names needs a title, and so does a colour bar."""
    shown = set(texts_of(figure))
    every = (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis))
    return [axis for axis in every if shown & set(axis.get_ticklabels()) and not axis.get_label_text()]


def unexplained_dashes(figure):
    def look(line):
        colour = line.get_edgecolor() if isinstance(line, PathPatch) else line.get_color()
        return line.get_linestyle(), to_rgb(colour)

    keys = {look(key) for legend in figure.findobj(Legend) for key in legend.get_lines()}
    lines = [*(line for axes in figure.axes for line in axes.lines), *figure.findobj(PathPatch)]
    return {look(line) for line in lines if line.get_linestyle() not in ("-", "solid", "None")} - keys


def check(draw):
    figure = drawn(draw)
    boxes = {text: text.get_window_extent() for text in texts_of(figure)}
    assert boxes
    assert not [text for text in boxes if re.search(r"\w_\w|\\mathdefault", text.get_text())]
    assert not untitled_axes(figure)
    assert not unexplained_dashes(figure)
    sheet = figure.bbox.padded(1)
    assert not [text for text, box in boxes.items() if not (sheet.contains(*box.min) and sheet.contains(*box.max))]
    upright = [text for text in boxes if text.get_rotation() % 90 == 0]  # a slanted text fills little of its box
    assert not [pair for pair in combinations(upright, 2) if boxes[pair[0]].padded(-1).overlaps(boxes[pair[1]])]
    return figure


def check_diagram(circuit, effects):
    figure = check(marked(partial(circuit_diagram, circuit, effects), MARK))
    (axes,) = figure.axes
    arrows = [
        curve(np.linspace(0, 1, 40))
        for patch in axes.findobj(PathPatch)
        for curve, _ in patch.get_transform().transform_path(patch.get_path()).iter_bezier()
    ]
    assert len(axes.findobj(PathPatch)) == sum(pathway.sender != pathway.receiver for pathway in circuit.pathways)
    frames = [frame.get_window_extent().padded(-1) for frame in axes.findobj(FancyBboxPatch)]
    for box in [*frames, *(text.get_window_extent() for text in axes.texts if text.get_text())]:
        assert not any(box.count_contains(points) for points in arrows)
    return figure


@pytest.mark.parametrize("name", MEASURED)
def test_the_figures_of_a_result_follow_the_rules(report_of, name):
    (group,) = groups_of([report := report_of(name)])
    check(marked(drawing_of(report), MARK))
    for plot in figures_of(group):
        if plot.name.startswith("attention-"):
            check(plot.draw)


def test_the_evidence_of_an_audit_follows_the_rules(report_of):
    results = [*report_of("a06").results, report_of("cate").results[0].model_copy(update={"protocol": "my_own"})]
    shown = [text.get_text() for text in texts_of(check(partial(evidence, results)))]
    assert {"A06: Path-specific effects", "share of the gap lost", "threshold"} <= set(shown)
    assert not untitled_axes(drawn(partial(strip, results[0])))  # The page explains its strips once, above them.


@pytest.mark.parametrize("file", sorted(STORED.rglob("*result.json")), ids=lambda file: file.name)
def test_results_of_earlier_releases_follow_the_rules(file):
    (group,) = groups_of([report := read_report(file)])
    for draw in (drawing_of(report), *(plot.draw for plot in figures_of(group) if plot.name in ("circuit", "edges"))):
        check(draw)


@pytest.mark.parametrize("name", published_names())
def test_no_arrow_of_a_published_circuit_crosses_a_box_or_a_label(name):
    circuit, rng = published(name), random.Random(0)
    check_diagram(circuit, {str(pathway): rng.choice([None, -0.65, 0.0, 1.2]) for pathway in circuit.pathways})


@pytest.mark.parametrize("seed", range(4))
def test_nor_does_an_arrow_that_skips_rows_or_runs_back(seed):
    rng = random.Random(seed)
    roles = {f"role_{'w' * rng.randrange(30)}{n}": f"L{rng.randrange(5)}H{n},L9H{n}" for n in range(8)}
    links = rng.sample([f"{one} -> {other}" for one in roles for other in (*roles, "logits")], 14)
    circuit = from_document(planted.claim(roles, *links), "the test", "")
    check_diagram(circuit, {str(pathway): rng.uniform(-1, 1) for pathway in circuit.pathways})


def test_an_arrow_runs_from_its_sender_to_its_receiver_beside_its_number():
    circuit = from_document(planted.claim({"a": "L0H0,L2H0", "b": "L1H0"}, "a -> b q", "b -> a v"), "the test", "")
    (axes,) = check_diagram(circuit, {"a -> b": 0.25, "b -> a": -0.5}).axes
    places = {text.get_text().split("\n")[0]: np.array(text.get_position()) for text in axes.texts}

    def nearest(point, names):
        return min(names, key=lambda name: np.linalg.norm(places[name] - point))

    courses = (patch.get_path().vertices for patch in axes.findobj(PathPatch))
    found = {(nearest(c[0], "ab"), nearest(c[-1], "ab")): nearest(c[3], ("0.25 q", "−0.50 v")) for c in courses}
    assert found == {("a", "b"): "0.25 q", ("b", "a"): "−0.50 v"}


def edges_of(names):
    circuit = from_document({"edges": names}, "the test", "")
    return circuit.claimed_edges(graph_around(circuit))


def test_edges_go_round_the_nodes_in_their_way():
    """Each long edge has a node on the straight line between its ends."""
    edges = edges_of(["L0H0->L1H1.v", "L0H0->L2H2.k", "L0H2->L2H0.v", "L0H1->L2H1.q", "L1H1->logits"])
    (axes,) = check(partial(wiring_diagram, dict.fromkeys(edges, 1.0))).axes
    arcs = [axes.transData.transform(arc) for lines in axes.collections for arc in lines.get_segments()]
    touched = [sum(bool(text.get_window_extent().count_contains(arc)) for text in axes.texts) for arc in arcs]
    assert touched == [2] * len(edges)


def test_a_full_row_of_heads_stays_readable_where_an_edge_finds_no_way_round():
    edges = edges_of([*(f"L0H{index}->L2H{index}.q" for index in range(20)), "L0H0->L1H1.v", "L1H1->logits"])
    (axes,) = check(partial(wiring_diagram, dict.fromkeys(edges, 1.0))).axes
    assert {text.get_bbox_patch().get_facecolor() for text in axes.texts} == {(1, 1, 1, 1)}
    assert min(text.zorder for text in axes.texts) > max(lines.zorder for lines in axes.collections)
    check(partial(layer_counts, edges))


def test_the_diagnosis_shows_the_planted_shares_before_and_after(report_of):
    """The claim has the head with 60% of the effect and an idle one, and lacks those with 30% and 10%."""
    shown = {}
    for axes in drawn(drawing_of(report_of("missing"))).axes:
        dots = (line.get_xdata()[0] for line in axes.lines if line.get_marker() == "o")
        shown |= dict(zip((label.get_text() for label in axes.get_yticklabels()), dots, strict=True))
    repair = {"before: the claim": 0.6, "after: 2 added, 1 removed": 1}
    assert shown == near(repair | {"L1H1": 0.3, "L2H2": 0.1, "L1H5": 0})
    assert "L1H1, for main head" in [text.get_text() for text in texts_of(drawn(drawing_of(report_of("backup"))))]


def test_every_declared_figure_exists():
    named = {metric.shown.figures for script in all_scripts().values() for metric, _ in script.table} - {None}
    assert len(named) > 10 and all(callable(in_protocols(name)) for name in named)


def test_a_metric_of_ones_own_has_its_label_in_its_stored_result(start):
    own = circuit_assay.metric("own")(lambda one: one.noising(one.sites()))
    own = circuit_assay.shown_as("share that my heads carry")(own)
    report = Report.model_validate(start(planted.chain, n_null=0).measure(own).to_dict())
    assert "share that my heads carry" in [text.get_text() for text in texts_of(drawn(drawing_of(report)))]
