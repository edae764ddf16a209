"""Attributions against finite differences, the other back end and planted models."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay import Site
from circuit_assay.common.engine.editor import Editor
from circuit_assay.common.engine.gradients.nodes import node_attributions
from circuit_assay.common.engine.records import DonorValues
from circuit_assay.common.interventions import Intervention
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.units.graph import parse_edges
from testbed import planted, tiny
from tests.helpers import MIXED, edge_attributions, experiment, result_of

ROWS = tuple(range(len(MIXED)))


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("at", ["twin", "clean"])
def test_edge_attribution_is_the_slope_of_a_small_exact_patch(backend, at, tiny_model):
    subject = experiment(tiny_model("gpt2", "float64"), MIXED, "L0H0", backend=backend)
    engine, graph, step = subject.engine, subject.graph, 1e-5
    edges = list(graph.edges())
    edges = random.Random(0).sample(edges, 40) + edges[-3:]
    batch = engine.batch(ROWS)
    base, clean, corrupt = (engine.record(batch, source) for source in (getattr(engine, at), engine.clean, engine.twin))

    def nudged(size):
        moved = {p: base.values[p] + size * (clean.values[p] - corrupt.values[p]) for p in base.values}
        editor = Editor(engine.model, base, lambda *_: DonorValues.of(moved, batch, batch), None)
        other = engine.twin if at == "clean" else engine.clean
        runs = [Intervention(base.batch.source).patched([Site(edge)], other) for edge in edges]
        found = {}
        for some, outputs in engine.backend.run(runs, editor, engine.records, lambda share: None):
            found.update(zip(some, engine.readout(batch)(outputs).numpy(), strict=True))
        return np.array([found[run] for run in runs])

    slopes = (nudged(step) - nudged(-step)) / (2 * step)
    found = edge_attributions(engine, ROWS, base.batch.source)[:, 0, [graph.edge_index(edge) for edge in edges]]
    assert abs(slopes).max() > 0.05
    np.testing.assert_allclose(found.T, slopes, atol=1e-7)


@pytest.mark.parametrize("family", tiny.FAST)
@pytest.mark.parametrize("method", [edge_attributions, node_attributions])
def test_fast_equals_hooks(family, method, tiny_model):
    engines = (experiment(tiny_model(family), MIXED, "L0H0", backend=name).engine for name in ("fast", "hooks"))
    fast, hooks = (method(engine, ROWS, engine.twin) for engine in engines)
    assert abs(hooks).max() > 0.05
    np.testing.assert_allclose(fast, hooks, atol=3e-4, rtol=1e-3)


def test_grad_drop_matches_blocking_each_layer_in_plain_torch(tiny_model, tiny_folder):
    engine = experiment(tiny_model("gpt2", "float64"), MIXED[:1], "L0H0").engine
    example, plain = engine.examples[0], AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2"), dtype=torch.float64)
    outputs, blocked = {}, None
    for layer, block in enumerate(plain.transformer.h):
        block.attn.c_proj.register_forward_pre_hook(lambda _, args, layer=layer: outputs.update({layer: args[0]}))
        block.register_forward_hook(
            lambda _, args, out, layer=layer: args[0] + (out - args[0]).detach() if layer == blocked else out
        )
    plain(torch.tensor([example.twin.tokens]))
    twin, expected = dict(outputs), np.zeros((3, 4))
    for blocked in range(3):
        logits = plain(torch.tensor([example.clean.tokens])).logits[0, -1]
        score = logits[example.answers[0][0]] - logits[example.wrong_answers[0][0]]
        for layer in {0, 1, 2} - {blocked}:
            gradient = torch.autograd.grad(score, outputs[layer], retain_graph=True)[0]
            expected[layer] += ((twin[layer] - outputs[layer]) * gradient).view(-1, 4, 8).sum(
                (0, 2)
            ).abs().detach().numpy() / 2
    found = node_attributions(engine, (0,), engine.clean).reshape(3, -1)[:, 3::4]
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_qk_fix_sees_a_query_behind_a_saturated_softmax(plant):
    circuit = {"roles": {"first": "L0H0", "second": "L1H1"}, "pathways": [{"sender": "first", "receiver": "second"}]}
    by_edge, by_node = (
        result_of(
            "atp_star", experiment(plant(planted.backup), planted.pairs(), circuit, method=name, gradient_at="clean")
        )
        for name in ("edges", "kramar")
    )
    assert by_edge.quantities["atp_star_per_edge"]["L0H0->L1H1.q"] == pytest.approx(0, abs=1e-4)
    assert by_node.quantities["atp_star_per_node"]["L1H1.q"] == pytest.approx(4, abs=1e-4)


def test_a_cancelling_edge_is_flagged_and_keeps_its_size(plant):
    subject = experiment(plant(planted.cancellation), planted.pairs(), "L0H1,L1H0", gradient_at="clean")
    found = result_of("atp_star", subject).quantities
    assert found["atp_per_edge"]["L0H1->L1H0.v"] == pytest.approx(0, abs=1e-4)
    assert found["atp_star_per_edge"]["L0H1->L1H0.v"] == pytest.approx(4, abs=1e-4)
    assert found["cancellation_rate"] >= 1 / 3


def test_the_true_chain_passes_and_idle_heads_fail(measure):
    true, idle = (measure("atp_star", planted.chain, planted.chain_claim(index)) for index in (0, 1))
    assert (true.value, true.outcome, idle.value, idle.outcome) == (1, "pass", 0, "fail")


def test_one_head_has_no_edges(plant):
    result = result_of("atp_star", experiment(plant(planted.chain), planted.pairs(), "L0H0"))
    assert (result.outcome, result.value) == ("not_applicable", None)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_the_absolute_total_takes_the_right_answer_less_the_wrong_one_at_each_position(
    backend, tiny_model, tiny_folder
):
    pair = replace(MIXED[0], answers=("John Smith",), wrong_answers=("Mary Doe",))
    subject = experiment(tiny_model("gpt2", "float64"), [pair], "L0H0", backend=backend)
    (example,), plain = subject.examples, AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2"), dtype=torch.float64)
    block, seen, effects = plain.transformer.h[1], {}, []
    block.ln_2.register_forward_pre_hook(lambda _, args: seen.update(read=args[0].clone()) or seen["read"])
    plain.transformer.h[0].mlp.register_forward_hook(lambda _, args, out: seen.update(sent=out.detach()))
    for (answer,) in (example.answers, example.wrong_answers):
        plain(torch.tensor([example.clean.tokens + answer[:-1]]))
        clean = seen["sent"]
        steps = plain(torch.tensor([example.twin.tokens + answer[:-1]])).logits[0, -2:].log_softmax(-1)
        (gradient,) = torch.autograd.grad(steps[0, answer[0]] + steps[1, answer[1]], seen["read"])
        effects.append(((clean - seen["sent"]) * gradient).sum(-1)[0])
    (right, wrong), (edge,) = effects, parse_edges("MLP0->MLP1")
    found = edge_attributions(subject.engine, (0,), subject.engine.twin)[0, 1, subject.graph.edge_index(edge)]
    assert found == pytest.approx(float((right - wrong).abs().sum()))
    assert found < 0.95 * float(right.abs().sum() + wrong.abs().sum())


def test_the_absolute_total_of_a_neuron_is_that_of_its_mlp_if_it_is_the_only_one_that_writes(tmp_path):
    """With answers of several tokens, the sum over neurons must merge a prompt's rows as the sum over edges does."""
    plain = AutoModelForCausalLM.from_pretrained(tiny.save("gpt2", tmp_path), dtype=torch.float64).requires_grad_(False)
    plain.transformer.h[2].mlp.c_proj.weight[1:] = 0
    plain.save_pretrained(tmp_path)
    pair = replace(MIXED[0], answers=("John Smith",), wrong_answers=("Mary Doe",))
    subject = experiment(load_model(str(tmp_path), dtype="float64"), [pair], {"neurons": "L2N0"})
    latents, scores = subject.ranking.scores((0.0,), absolute=True)
    edge = subject.graph.edge_index(*parse_edges("MLP2->logits"))
    expected = edge_attributions(subject.engine, (0,), subject.engine.twin)[0, :, edge]
    assert scores.values[0, :, latents.index(subject.units[0])] == pytest.approx(expected)


def test_a_claim_of_all_that_is_ranked_outranks_nothing(start):
    found = start(planted.neurons, "L0N*,L1N*", n_null=0).measure("eap")
    assert (found.outcome, "none for it to outrank" in found.reason) == ("not_applicable", True)
