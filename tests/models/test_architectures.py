"""Experts, attention sinks and gated or latent attention: each matches plain hooks, or is refused."""

from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay import NotApplicable, Site
from circuit_assay.common.engine.gradients.latents import cell_attributions
from circuit_assay.common.engine.readings.nodes import whole_patterns
from circuit_assay.common.units.graph import LOGITS, Edge, Kind, head, mlp
from testbed import tiny
from tests.helpers import MIXED, edge_attributions, experiment, scores
from tests.plain_hooks import PlainHooks, Vector

SERVED = [*tiny.UNUSUAL, "olmoe"]
WITH_EDGES = ["mixtral", "qwen2_moe", "qwen3_moe", "gpt_oss"]


@pytest.fixture(scope="module")
def both(tiny_model, tiny_folder):
    @cache
    def make(family):
        subject = experiment(tiny_model(family), MIXED[3:], "L0H0")
        own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
        return subject, PlainHooks(own.requires_grad_(False), subject.examples)

    return make


def assert_effects_match(subject, units, expected):
    found = scores([subject.clean.patch([Site(unit)], subject.twin) for unit in units])
    assert abs(found - subject.clean.score.values).max(1).min() > 1e-3
    np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize("family", SERVED)
def test_heads_and_mlps_are_patched_as_by_plain_hooks(both, family):
    subject, plain = both(family)
    assert_effects_match(subject, [head(1, 3), mlp(1)], [plain.noised(plain.head(1, 3)), plain.noised(plain.mlp(1))])


@pytest.mark.parametrize("family", SERVED)
def test_a_heads_gradient_is_that_of_plain_hooks(both, family):
    subject, plain = both(family)
    found = cell_attributions(subject.engine, subject.rows, Kind.HEAD, (None,), (1.0,))[:, 0, 0, 2]
    np.testing.assert_allclose(found, plain.attribution(plain.head(0, 2)), atol=5e-5)


@pytest.mark.parametrize("family", SERVED)
def test_attention_and_output_weights_are_the_models_own(both, family):
    """With a sink, a row of attention adds up to less than 1."""
    subject, plain = both(family)
    longest = max(subject.rows, key=lambda row: len(subject.examples[row].clean.tokens))
    ((tokens, found),) = whole_patterns(subject.engine, (longest,), [head(2, 3)], 100)
    expected = plain.model(torch.tensor([tokens]), output_attentions=True).attentions[2][0, 3]
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    assert (found.sum(-1).min() < 0.9) == (family == "gpt_oss")
    vector = plain.head(2, 3)
    np.testing.assert_array_equal(subject.model.output_weight(2)[3, :8], vector.module.weight[:, vector.columns].T)


@pytest.mark.parametrize("family", WITH_EDGES)
def test_edges_are_patched_as_by_plain_hooks(both, family):
    subject, plain = both(family)
    sender, last = plain.head(0, 2), plain.layers[2]
    query = Vector(last.self_attn.q_proj, False, plain.head(2, 1).columns)
    edges = Edge(head(0, 2), LOGITS), Edge(head(0, 2), mlp(2)), Edge(head(0, 2), head(2, 1), "q")
    readers = [plain.model.model.norm], [last.post_attention_layernorm], [last.input_layernorm, query]
    assert_effects_match(subject, edges, [plain.noised_edge(sender, *reader) for reader in readers])
    leaving = [edge.sender == head(0, 2) for edge in subject.graph.edges()]
    found = edge_attributions(subject.engine, subject.rows, subject.engine.clean)[:, 0, leaving].sum(1)
    np.testing.assert_allclose(found, plain.attribution(sender), atol=5e-5)


@pytest.mark.parametrize("family", [family for family in SERVED if family not in WITH_EDGES])
def test_edges_are_refused_where_they_cannot_be_patched(tiny_model, family):
    with pytest.raises(NotApplicable, match="Metrics on whole heads still apply"):
        tiny_model(family).require_edges()


@pytest.mark.parametrize("family", [family for family in SERVED if family != "falcon_h1"])
def test_the_neurons_of_experts_are_refused(tiny_model, family):
    with pytest.raises(ValueError, match=r"not each one layer of neurons|has neurons in layers 0 to 0"):
        experiment(tiny_model(family), MIXED, "L1N1")
