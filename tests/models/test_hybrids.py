"""Models whose layers differ, or whose mixers do not attend, against plain hooks on Hugging Face's own modules."""

import runpy
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

import circuit_assay
from circuit_assay import NotApplicable, Site
from circuit_assay.common.engine.readings.nodes import whole_patterns
from circuit_assay.common.levels.ranking import IG_BLENDS
from circuit_assay.common.units.directions import Direction
from circuit_assay.common.units.graph import LOGITS, Edge, head, mlp
from circuit_assay.common.units.hook_points import Signal
from circuit_assay.common.units.latents import Neuron
from testbed import ROOT, tiny
from tests.helpers import MIXED, experiment, result_of, scores
from tests.plain_hooks import PlainHooks, Vector

ATTENTION, DELTA, MAMBA = ("self_attn.o_proj", 4), ("linear_attn.out_proj", 4), ("mamba.out_proj", 4)
QWEN = [[DELTA], [ATTENTION], [DELTA]]
# For each layer, its mixers' output projections with their numbers of heads, from Hugging Face's source.
MIXERS = {
    "qwen3_5": QWEN,
    "qwen3_5_moe": QWEN,
    "qwen3_next": QWEN,
    "lfm2": [[("conv.out_proj", 1)], [("self_attn.out_proj", 4)], [("conv.out_proj", 1)]],
    "jamba": [[("mamba.out_proj", 1)], [ATTENTION], [("mamba.out_proj", 1)]],
    "granite_hybrid": [[MAMBA], [ATTENTION], [MAMBA]],
    "granite_hybrid_dense": [[MAMBA], [ATTENTION], [MAMBA]],
    "nemotron_h": [[("mixer.out_proj", 8)], [], [("mixer.o_proj", 4)], [], [("mixer.out_proj", 8)]],
    "mamba2": [[("mixer.out_proj", 4)]] * 3,
    "mamba": [[("mixer.out_proj", 1)]] * 3,
    "falcon_h1": [[ATTENTION, MAMBA]] * 3,
    "gemma4_small": [[ATTENTION]] * 4,
    "gemma4_moe": [[ATTENTION]] * 3,
    "laguna": [[ATTENTION], [("self_attn.o_proj", 8)], [ATTENTION]],
    "recurrent_gemma": [[("temporal_block.linear_out", 1)]] * 2 + [[("temporal_block.o_proj", 4)]],
}
MIXERS |= {family: MIXERS[text] for family, (_, text, _) in tiny.WITH_VISION.items()}
# The modules whose outputs add up to layer 1's MLP, and the down projection of a layer that has neurons.
MLPS = {
    "qwen3_5": (["mlp"], (1, "mlp.down_proj")),
    "qwen3_5_moe": (["mlp"], None),
    "qwen3_next": (["mlp"], (0, "mlp.down_proj")),
    "lfm2": (["feed_forward"], (1, "feed_forward.w2")),
    "jamba": (["feed_forward"], (0, "feed_forward.down_proj")),
    "granite_hybrid": (["block_sparse_moe", "shared_mlp"], None),
    "granite_hybrid_dense": (["shared_mlp"], (1, "shared_mlp.output_linear")),
    "nemotron_h": (["mixer"], (1, "mixer.down_proj")),
    "falcon_h1": (["feed_forward"], (1, "feed_forward.down_proj")),
    "gemma4_small": (["post_feedforward_layernorm"], (1, "mlp.down_proj")),
    "gemma4_moe": (["post_feedforward_layernorm"], None),
}
PROMPTS = [MIXED[0], *MIXED[3:]]  # of three lengths, and with answers of several tokens


class Plain(PlainHooks):
    def __init__(self, model, examples, mixers):
        self.model, self.examples, self.mixers = model, examples, mixers

    def heads(self, layer):
        projections = ((self.layers[layer].get_submodule(name), count) for name, count in self.mixers[layer])
        sized = ((module, count, module.in_features // count) for module, count in projections)
        return [Vector(own, True, slice(n * size, (n + 1) * size)) for own, count, size in sized for n in range(count)]

    def all_noised(self, vectors):
        def hooks(clean, twin):
            values, stack = [self.read(vector, twin) for vector in vectors], ExitStack()
            for vector, value in zip(vectors, values, strict=True):
                stack.enter_context(vector.edited(lambda _, value=value: value))
            return stack

        return self.scores(hooks)


@pytest.fixture(scope="module")
def both(tiny_model, tiny_folder):
    @cache
    def make(family):
        subject = experiment(tiny_model(family), PROMPTS, "L0H0")
        auto_class = AutoModelForImageTextToText if family in tiny.WITH_VISION else AutoModelForCausalLM
        own = auto_class.from_pretrained(tiny_folder(family), attn_implementation="eager")
        own.config.get_text_config().use_cache = False
        return subject, Plain(own.requires_grad_(False), subject.examples, MIXERS[family])

    return make


def assert_matches(subject, units, expected):
    (found,) = scores([subject.clean.patch(map(Site, units), subject.twin)])
    assert abs(found - subject.clean.score.values).max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("family", MIXERS)
def test_a_head_is_a_slice_of_what_an_output_projection_reads(both, family):
    subject, plain = both(family)
    heads = {head(layer, n): own for layer in range(len(plain.layers)) for n, own in enumerate(plain.heads(layer))}
    assert subject.graph.heads == tuple(heads)
    lasts = [node for node in heads if head(node.layer, node.head + 1) not in heads]
    chosen = [*lasts[:2], lasts[-1]._replace(head=0)]
    assert_matches(subject, chosen, plain.all_noised([heads[node] for node in chosen]))


@pytest.mark.parametrize("family", MLPS)
def test_mlps_and_neurons_are_patched_as_by_plain_hooks(both, tiny_model, family):
    (subject, plain), (parts, down) = both(family), MLPS[family]
    outputs = [Vector(plain.layers[1].get_submodule(name), False) for name in parts]
    assert_matches(subject, [mlp(1)], plain.all_noised(outputs))
    if down is None:
        with pytest.raises(ValueError, match="as mixtures of experts are not"):
            experiment(tiny_model(family), PROMPTS, "L1N1")
    else:
        neurons = Vector(plain.layers[down[0]].get_submodule(down[1]), True, slice(3, 9))
        assert_matches(subject, [Neuron(down[0], n) for n in range(3, 9)], plain.noised(neurons))


@pytest.mark.parametrize("family", [*MLPS, "mamba2"])
def test_a_direction_is_patched_as_by_plain_hooks(both, family):
    (subject, plain), row = both(family), np.random.default_rng(0).normal(size=(1, 32))
    axis, stream = torch.tensor(row[0] / np.linalg.norm(row)).float(), Vector(plain.layers[1], False)

    def hooks(clean, twin):
        value = plain.read(stream, twin)
        return stream.edited(lambda own: own + ((value - own) @ axis)[..., None] * axis)

    assert_matches(subject, [Direction.of(Signal.STREAM.at(2), "d", row)], plain.scores(hooks))


@pytest.mark.parametrize("family", ["qwen3_5", "nemotron_h", "falcon_h1", "granite_hybrid"])
def test_attributions_need_no_edges(both, tiny_model, family):
    _, plain = both(family)
    subject = experiment(tiny_model(family), PROMPTS, "L0H0", level="nodes")
    units, found = subject.ranking.attributions(subject.engine.clean)
    last = subject.graph.heads_in(0)[-1]
    np.testing.assert_allclose(found[:, units.index(last)], plain.attribution(plain.heads(0)[-1]), atol=1e-4)
    parts = [Vector(plain.layers[1].get_submodule(name), False) for name in MLPS[family][0]]
    np.testing.assert_allclose(found[:, units.index(mlp(1))], sum(map(plain.attribution, parts)), atol=1e-4)
    assert subject.ranking.attributions(IG_BLENDS)[1].shape == found.shape


@pytest.mark.parametrize("family", ["qwen3_5", "lfm2", "nemotron_h", "mamba2"])
def test_a_mixers_head_has_a_direct_path_to_the_logits(both, family):
    subject, plain = both(family)
    base = plain.model.base_model
    norm = next(getattr(base, name) for name in ("norm", "embedding_norm", "norm_f") if hasattr(base, name))
    assert_matches(subject, [Edge(head(0, 0), LOGITS)], plain.noised_edge(plain.heads(0)[0], norm))
    assert result_of("logit_attribution", subject).value == pytest.approx(plain.scores().mean(), abs=1e-3)
    last = subject.graph.heads[-1]
    with pytest.raises(NotApplicable, match="have no query, key or value"):
        subject.clean.patch([Site(Edge(head(0, 0), last, "q"))], subject.twin)


def test_an_edge_into_a_hybrids_attention_is_patched_as_by_plain_hooks(both):
    subject, plain = both("lfm2")
    layer = plain.layers[1]
    query = Vector(layer.self_attn.q_proj, False, slice(8, 16))
    expected = plain.noised_edge(plain.heads(0)[0], layer.operator_norm, query)
    assert_matches(subject, [Edge(head(0, 0), head(1, 1), "q")], expected)


@pytest.mark.parametrize("family", ["granite_hybrid", "gemma4_small", "falcon_h1"])
def test_no_path_is_followed_through_a_scale_or_a_norm(both, family):
    subject, _ = both(family)
    with pytest.raises(NotApplicable, match="do not write straight into a stream"):
        subject.clean.patch([Site(Edge(head(0, 0), LOGITS))], subject.twin)


@pytest.mark.parametrize(("family", "layer"), [("qwen3_5", 1), ("jamba", 1), ("nemotron_h", 2), ("falcon_h1", 2)])
def test_only_attention_has_patterns(both, tiny_model, family, layer):
    (subject, plain), seen = both(family), []
    ((tokens, found),) = whole_patterns(subject.engine, subject.rows[:1], [head(layer, 3)], 100)
    attention = plain.layers[layer].get_submodule(MIXERS[family][layer][0][0].partition(".")[0])
    with attention.register_forward_hook(lambda _, __, output: seen.append(output[1])):
        plain.model(torch.tensor([tokens]))
    np.testing.assert_allclose(found[0], seen[0][0, 3], atol=1e-5)
    of_mixer = result_of("attention_patterns", experiment(tiny_model(family), PROMPTS, str(subject.graph.heads[-1])))
    assert of_mixer.outcome == "not_applicable" and "does not attend" in of_mixer.reason


def test_a_random_circuit_takes_each_head_from_its_own_mixer(tiny_model):
    subject = experiment(tiny_model("falcon_h1"), PROMPTS, "L0H1,L1H6")
    rng = subject.rng("test")
    drawn = {node for _ in range(60) for node in subject.random_circuits.draw(rng).heads}
    assert drawn == {*(head(0, n) for n in range(4)), *(head(1, n) for n in range(4, 8))}


def test_a_mixer_that_is_one_head_is_set_against_those_of_other_layers(tiny_model):
    subject = experiment(tiny_model("lfm2"), PROMPTS, "L0H0")
    assert [one.heads for one in subject.random_circuits.draws(subject.rng("test"))] == [(head(2, 0),)]
    beside = experiment(tiny_model("lfm2"), PROMPTS, "L0H0,L1H1")
    drawn = {beside.random_circuits.draw(beside.rng(str(seed))).heads for seed in range(30)}
    assert drawn == {(head(0, 0), head(1, n)) for n in range(4)}


@pytest.mark.parametrize(
    ("family", "claim", "cause"),
    [
        ("nemotron_h", "L1H0", "layer 1 has no heads"),
        ("nemotron_h", "MLP2", "layer 2 has no MLP"),
        ("nemotron_h", "L2H4", "layer 2 has heads 0 to 3"),
        ("jamba", "L1N0", "has neurons in layers 0 2"),
        ("mamba2", "L1N0", "no neurons"),
    ],
)
def test_a_unit_that_a_layer_lacks_is_refused(tiny_model, family, claim, cause):
    with pytest.raises(ValueError, match=cause):
        experiment(tiny_model(family), PROMPTS, claim)


def test_results_say_what_can_carry_the_task_past_every_unit(both, tiny_model):
    assert ["MLP1." in caveat.text for caveat in experiment(tiny_model("jamba"), PROMPTS, "L0N1").caveats] == [True]
    assert ["embedding directly" in caveat.text for caveat in both("gemma4_small")[0].caveats] == [True]
    assert not both("gemma4_moe")[0].caveats and not both("falcon_h1")[0].caveats
    with pytest.raises(NotApplicable, match="would not hide the token"):
        float(both("gemma4_small")[0].noisy(3).score.mean())


@pytest.mark.parametrize("family", ["qwen3_5", "mamba2", "falcon_h1", "gemma4_small"])
def test_responses_are_those_of_generate_with_plain_hooks(both, family):
    subject, plain = both(family)
    node = subject.graph.heads_in(0)[-1]
    found = subject.clean.patch([Site(node)], circuit_assay.Fill.ZERO).responses(4, 0)
    with plain.heads(0)[-1].edited(torch.zeros_like):
        for example, response in zip(subject.examples, found, strict=True):
            own = plain.model.generate(torch.tensor([example.clean.tokens]), max_new_tokens=4, do_sample=False)
            assert response.tokens == tuple(own[0, len(example.clean.tokens) :].tolist())


def test_the_manuals_table_of_families_is_current(tiny_model):
    written = runpy.run_path(ROOT / "docs" / "generate.py")["families_page"](tiny_model)
    assert (ROOT / "docs/reference/families.md").read_text("utf-8") == written, "Run: uv run python docs/generate.py"
