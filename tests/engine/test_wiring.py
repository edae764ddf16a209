"""Runs that patch many edges, against the same edges patched one by one and against the model's own scores."""

import random
from itertools import pairwise, product

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, Site
from circuit_assay.common.models.layer import Layer
from circuit_assay.common.units.graph import EVERY_EDGE, LOGITS
from testbed import tiny
from tests.helpers import MIXED, experiment, own_scores, scores

RESTS = ["twin", "mean", None]  # what the edges with no patch of their own carry


def patches(subject, rng):
    """Edges and nodes with all kinds of donor, most of them kept."""
    graph, labels = subject.graph, [None, None, None, "end", "name"]
    donors = [*[Fill.KEEP] * 8, subject.clean, subject.twin, Fill.MEAN, Fill.ZERO]
    edges = rng.sample(graph.every_edge, round(graph.n_edges * rng.choice([0.05, 0.3, 0.9])))
    nodes = rng.sample(graph.senders, rng.choice([0, 0, 2]))
    return [(Site(unit, rng.choice(labels)), rng.choice(donors)) for unit in (*edges, *edges[:20], *nodes)]


def runs(subject, every):
    rng, found = random.Random(0), []
    clean, twin = subject.clean, subject.twin
    for base, rest in [
        (clean, twin),
        (clean, twin),
        (twin, clean),
        (clean, Fill.MEAN),
        (clean, Fill.ZERO),
        (clean, None),
    ]:
        run = base.patch(every, rest) if rest else base
        for site, donor in patches(subject, rng):
            run = run.patch([site], donor)
        found.append(run)
    return found


@pytest.mark.parametrize("family", tiny.FAST)
def test_it_equals_each_edge_patched_by_itself(tiny_model, family, monkeypatch):
    model = tiny_model(family, "float64")
    *subjects, plain = (experiment(model, MIXED, "L0H0", backend=name) for name in ("fast", "hooks", "hooks"))
    monkeypatch.setattr("circuit_assay.common.engine.fast.rewired._CPU_TOKENS", 20)
    of_each = [scores(runs(subject, [Site(EVERY_EDGE)])) for subject in subjects]
    expected = scores(runs(plain, list(map(Site, plain.graph.every_edge))))
    assert len(np.unique(expected.round(3))) > 20
    for found in of_each:
        # Where nearly all is zero-ablated, the final norm magnifies the rounding of the norms that work in float32.
        np.testing.assert_allclose(found[4], expected[4], atol=5e-3 if family in tiny.COUPLED else 1e-4)
        np.testing.assert_allclose(np.delete(found, 4, 0), np.delete(expected, 4, 0), atol=1e-4)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "phi3", *tiny.COUPLED])
def test_all_edges_give_the_prompts_score_and_none_the_twins(tiny_model, tiny_folder, family, backend):
    subject = experiment(tiny_model(family), MIXED, "L0H0", backend=backend, level="edges")
    own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
    found = scores([subject.alone(map(Site, subject.universe)), subject.alone([])])
    np.testing.assert_allclose(found, [own_scores(own, subject.examples, s) for s in ("clean", "twin")], atol=5e-4)


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama"])
def test_nodes_alone_equal_all_their_outgoing_edges_alone(tiny_model, family):
    model = tiny_model(family, "float64")
    nodes, edges = (experiment(model, MIXED, "L0H1,L1H2,L1H3,MLP0,MLP2", level=level) for level in ("nodes", "edges"))
    outgoing = [Site(edge) for edge in edges.universe if edge.sender in (model.graph.senders[0], *nodes.units)]
    np.testing.assert_allclose(scores([edges.alone(outgoing)]), scores([nodes.alone(nodes.sites())]), atol=1e-6)


def variants(subject, rest):
    """Runs that differ from one in a few edges or nodes, early or late, and so share some of their steps."""
    rng, graph = random.Random(0), subject.graph
    edges = rng.sample(graph.every_edge, graph.n_edges // 2)
    lesser = [
        *([edge for edge in edges if edge.sender not in out] for out in map(set, pairwise(graph.senders))),
        *([edge for edge in edges if edge.receiver.layer != layer] for layer in range(graph.n_layers)),
        *([edge for edge in edges if edge != out] for out in edges[:8]),
    ]
    if rest is None:
        return [subject.clean.patch(map(Site, own), subject.twin) for own in (edges, *lesser)]
    whole, *others = (subject.alone(map(Site, own), rest) for own in (edges, *lesser))
    nodes = [whole.patch([Site(node)], Fill.ZERO) for node in graph.senders[1::3]]
    return [whole, *others, *nodes, *(whole.patch([Site(edge, "end")], Fill.ZERO) for edge in edges[:4])]


@pytest.mark.parametrize(
    ("family", "rest"), [*zip(["gpt2", "neox", "llama"], RESTS, strict=True), *product(["gemma2"], RESTS)]
)
def test_runs_that_share_their_first_steps_equal_whole_passes(tiny_model, family, rest):
    model = tiny_model(family, "float64")
    subjects = (experiment(model, MIXED, "L0H0", backend=name, level="edges") for name in ("fast", "hooks"))
    found, expected = (scores(variants(one, rest and one.ablation(rest))) for one in subjects)
    assert len(np.unique(expected.round(4), axis=0)) > 15
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_run_that_differs_only_in_the_last_layer_computes_only_its_scored_tokens_there(tiny_model, monkeypatch):
    subject, sizes, own = experiment(tiny_model("gpt2"), MIXED, "L0H0", level="edges"), [], Layer.mlp
    last = subject.graph.mlps[-1]
    whole = subject.alone(map(Site, subject.universe))
    others = [whole.patch([Site(edge)], subject.twin) for edge in subject.universe if edge.receiver == last]
    monkeypatch.setattr(Layer, "mlp", lambda layer, stream: sizes.append(len(stream)) or own(layer, stream))
    scores([whole, *others])
    n_scored = len(subject.engine.batch(subject.rows).scored)
    assert sizes[subject.graph.n_layers - 1 :] == [n_scored] * (1 + len(others))


def nested(subject, rest):
    """Each input reads all that earlier ones do, so sums are built on sums. Some runs end their attention early."""
    graph, rng = subject.graph, random.Random(1)
    claims = []
    for _ in range(24):
        nodes = {graph.senders[0], LOGITS, *graph.mlps, *rng.sample(graph.heads, rng.choice([1, 3, 6]))}
        first = rng.choice([0, 0, 1, 2]) if rest is None else 0
        claims.append([e for e in graph.every_edge if {*e[:2]} <= nodes and e.receiver.layer >= first])
    if rest is None:
        return [subject.clean.patch(map(Site, edges), subject.twin) for edges in claims]
    return [subject.alone(map(Site, edges), subject.ablation(rest)) for edges in claims]


@pytest.mark.parametrize(("family", "rest"), [*zip(["neox", "llama", "gpt2", *tiny.COUPLED], RESTS * 2, strict=True)])
def test_inputs_that_build_on_earlier_sums_equal_whole_passes(tiny_model, family, rest, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.engine.fast.rewired._MOST_SHIFTS", 0)
    model = tiny_model(family, "float64")
    subjects = (experiment(model, MIXED, "L0H0", backend=name, level="edges") for name in ("fast", "hooks"))
    found, expected = (scores(nested(one, rest)) for one in subjects)
    assert len(np.unique(expected.round(4), axis=0)) > 15
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_many_patched_edges_of_the_last_layer_leave_the_earlier_layers_to_the_record(tiny_model, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.engine.fast.rewired._MOST_SHIFTS", 0)
    subject, layers, own = experiment(tiny_model("gpt2"), MIXED, "L0H0", level="edges"), [], Layer.mlp
    float(subject.gap.point)
    monkeypatch.setattr(Layer, "mlp", lambda layer, stream: layers.append(layer) or own(layer, stream))
    late = [Site(edge) for edge in subject.universe if edge.receiver.layer == subject.graph.n_layers - 1]
    scores([subject.clean.patch(late, subject.twin)])
    assert layers == subject.model.blocks.layers[-1:]
