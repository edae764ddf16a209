"""What is particular to each family, against hooks written by hand on Hugging Face's own modules."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.model_registry.registry_io import load_model_aliases, resolve_model_alias

from circuit_assay import Site
from circuit_assay.common.engine.readings.direct import direct_effects
from circuit_assay.common.engine.readings.latents import direct_logits
from circuit_assay.common.interventions import Intervention, Source
from circuit_assay.common.models.hub import official_name
from circuit_assay.common.models.loading import borrow, load_model
from circuit_assay.common.units.graph import LOGITS, Edge, head
from circuit_assay.common.units.latents import Neuron
from testbed import tiny
from tests import processes
from tests.helpers import MIXED, edge_attributions, experiment, own_scores, random_runs, scores


@pytest.fixture
def own(tiny_folder):
    load = transformers.AutoModelForCausalLM.from_pretrained
    return lambda family, **options: load(tiny_folder(family), attn_implementation="eager", **options).requires_grad_(
        False
    )


def written_by(model, layer, index, tokens):
    """A head's part of what the norm after attention gives: the norm is linear once its scale is known."""
    block, seen = model.model.layers[layer], {}
    with (
        block.self_attn.o_proj.register_forward_hook(lambda _, args, out: seen.update(z=args[0], whole=out)),
        block.post_attention_layernorm.register_forward_hook(lambda _, __, out: seen.update(normed=out)),
    ):
        model(tokens)
    columns = slice(index * block.self_attn.head_dim, (index + 1) * block.self_attn.head_dim)
    return seen["z"][..., columns] @ block.self_attn.o_proj.weight[:, columns].T * seen["normed"] / seen["whole"]


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("family", tiny.COUPLED)
def test_an_edge_carries_the_heads_part_of_its_own_runs_norm(tiny_model, own, family, backend):
    subject, model = experiment(tiny_model(family), MIXED[:2], "L0H0", backend=backend), own(family)
    attention, expected = model.model.layers[2].self_attn, []
    for example in subject.examples:
        clean, twin = (torch.tensor([text.tokens]) for text in (example.clean, example.twin))
        shift, seen = written_by(model, 1, 3, twin) - written_by(model, 1, 3, clean), {}
        with model.model.norm.register_forward_pre_hook(lambda _, args, shift=shift: args[0] + shift):
            into_logits = own_scores(model, [example])[0]
        # Head 1's query is what it would be if the whole layer read the changed stream.
        with (
            model.model.layers[2].register_forward_pre_hook(lambda _, args, shift=shift: (args[0] + shift, *args[1:])),
            getattr(attention, "q_norm" if family == "olmo2" else "q_proj").register_forward_hook(
                lambda _, __, out, seen=seen: seen.update(q=out)
            ),
        ):
            model(clean)

        def swap(_, __, out, seen=seen):
            columns = slice(attention.head_dim, 2 * attention.head_dim)
            out[..., columns] = seen["q"][..., columns]

        with getattr(attention, "q_norm" if family == "olmo2" else "q_proj").register_forward_hook(swap):
            expected.append([into_logits, own_scores(model, [example])[0]])
    edges = Edge(head(1, 3), LOGITS), Edge(head(1, 3), head(2, 1), "q")
    found = scores([subject.clean.patch([Site(edge)], subject.twin) for edge in edges])
    assert abs(found - subject.clean.score.values).min() > 2e-4
    np.testing.assert_allclose(found.T, expected, atol=2e-5)


@pytest.mark.parametrize("family", [*tiny.COUPLED, "phi3"])
def test_attributions_from_the_embedding_add_up_to_the_scores_slope(tiny_model, family):
    subject = experiment(tiny_model(family, "float64"), MIXED[:2], "L0H0")
    engine, from_embedding = subject.engine, [edge.sender.layer < 0 for edge in subject.graph.edges()]
    blends = (Source(engine.twin.texts, engine.clean.texts, blend=0.2 + step) for step in (-1e-3, 1e-3))
    before, after = engine.scores(list(map(Intervention, blends)), subject.rows)
    found = edge_attributions(engine, subject.rows, (0.2,))[:, 0, from_embedding].sum(1)
    np.testing.assert_allclose(found, (after - before) / 2e-3, rtol=0.01)


@pytest.mark.parametrize("family", tiny.COUPLED)
def test_what_a_neuron_promotes_goes_through_the_norm_after_its_mlp(tiny_model, own, family):
    model, engine = own(family), experiment(tiny_model(family), MIXED, "L0N0").engine
    block = model.model.layers[1]
    expected = model.lm_head(model.model.norm(block.post_feedforward_layernorm(block.mlp.down_proj.weight[:, 5])))
    np.testing.assert_allclose(direct_logits(engine, Neuron(1, 5)), expected - expected.mean(), atol=1e-3)


@pytest.mark.parametrize("family", tiny.COUPLED)
def test_direct_effects_add_up_to_the_score(tiny_model, own, family):
    subject = experiment(tiny_model(family), MIXED, "L0H0")
    found = direct_effects(subject.engine, subject.rows).sum(1)
    np.testing.assert_allclose(found, own_scores(own(family), subject.examples), atol=1e-3)


@pytest.mark.parametrize("family", ["mistral", "gemma2", "gemma3", "phi3"])
def test_the_prompts_are_long_enough_for_the_window_to_matter(tiny_model, own, family):
    subject = experiment(tiny_model(family), MIXED, "L0H0", backend="fast")
    windowed, whole = (own_scores(own(family, sliding_window=size), subject.examples) for size in (7, 100))
    assert abs(windowed - whole).max() > 0.01
    np.testing.assert_allclose(subject.clean.score.values, windowed, atol=2e-4)


def test_long_rope_is_served_on_both_sides_of_its_switch(tiny_model):
    fast, hooks = (experiment(tiny_model("long_rope"), MIXED, "L0H0", backend=name) for name in ("fast", "hooks"))
    assert {fast.model.is_long(len(example.clean.tokens)) for example in fast.examples} == {True, False}
    np.testing.assert_allclose(*(scores(random_runs(subject, 0, 20)) for subject in (fast, hooks)), atol=3e-4)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_gemma_3_with_a_vision_tower_is_tested_on_its_decoder(tiny_folder, tmp_path, monkeypatch, backend):
    """The folder has no processor files, for which TransformerLens would install torchvision."""
    monkeypatch.setitem(sys.modules, "torchvision", None)
    monkeypatch.setattr(subprocess, "check_call", lambda command: pytest.fail(f"It would run {command}."))
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = transformers.AutoConfig.from_pretrained(tiny_folder("gemma3")).to_dict() | {"initializer_range": 0.25}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 28}, mm_tokens_per_image=1
    )
    (model := transformers.Gemma3ForConditionalGeneration(config).eval()).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    subject = experiment(load_model(str(tmp_path), device="cpu"), MIXED, "L0H0", backend=backend)
    np.testing.assert_allclose(subject.clean.score.values, own_scores(model, subject.examples), atol=2e-4)


@pytest.mark.parametrize("family", tiny.FAST)
def test_conventions_are_those_of_transformer_lens(tiny_model, family):
    model = tiny_model(family)
    config = model.wrapped.bridge.cfg
    ours = model.prepends_bos, model.context, model.vocabulary, model.graph.head_shape(0)[1]
    assert ours == (config.default_prepend_bos, config.n_ctx, config.d_vocab, config.d_head)


def test_aliases_are_those_of_transformer_lens():
    names = [alias for aliases in load_model_aliases().values() for alias in aliases]
    assert len(names) > 100
    assert list(map(official_name, names)) == list(map(resolve_model_alias, names))


@pytest.mark.parametrize(
    ("family", "is_processed"),
    [*((f, False) for f in tiny.FAST if f not in tiny.COUPLED), ("gpt2", True), ("llama", True)],
)
def test_a_users_bridge_gives_the_same_on_either_back_end(tiny_folder, family, is_processed):
    bridge = TransformerBridge.boot_transformers(tiny_folder(family), device="cpu")
    if is_processed:
        bridge.enable_compatibility_mode(disable_warnings=True)
    usual, hooks = (experiment(borrow(bridge), MIXED, "L0H0", backend=name) for name in ("auto", "hooks"))
    assert usual.engine.backend.name == "fast" or is_processed
    np.testing.assert_allclose(*(scores(random_runs(subject, 0, 20)) for subject in (usual, hooks)), atol=3e-4)


def attention_with_float32_logits(module, queries, keys, values, mask, scaling, **_):
    keys, values = (one.repeat_interleave(module.num_key_value_groups, 1) for one in (keys, values))
    pattern = (queries.float() @ keys.float().mT * scaling + mask).softmax(-1).to(values)
    return (pattern @ values).transpose(1, 2), pattern


@pytest.mark.parametrize(("family", "backend"), [("llama", "fast"), ("llama", "hooks"), ("granite", "hooks")])
@pytest.mark.parametrize("score", ["logit_diff", "kl"])
def test_logits_are_not_rounded_to_the_weights_precision(tiny_model, own, family, backend, score, monkeypatch):
    subject = experiment(tiny_model(family, "bfloat16"), MIXED[:1], "L0H0", backend=backend, score=score)
    engine, model = subject.engine, own(family, dtype=torch.bfloat16)
    logits = engine.model.logits_from(engine.record(engine.batch((0,)), engine.clean).output)[0].detach()
    monkeypatch.setattr(f"{type(model).__module__}.eager_attention_forward", attention_with_float32_logits)
    hidden = model.model(torch.tensor([subject.examples[0].clean.tokens])).last_hidden_state[0, -1]
    exact = hidden.float() @ model.lm_head.weight.float().T / getattr(model.config, "logits_scaling", 1)
    assert (logits != logits.bfloat16()).float().mean() > 0.9
    np.testing.assert_allclose(logits, exact, atol=1e-5 if backend == "hooks" else 0.3)
    assert np.isfinite(subject.twin.score.values).all()


def test_the_fast_path_imports_no_transformer_lens(on_chain, saved):
    script = (
        "import sys, circuit_assay\n"
        "circuit_assay.run('a11', model=sys.argv[1], prompts=sys.argv[2], heads='L0H0,L1H0', n_null=1)\n"
        "circuit_assay.run('logit_diff', model=sys.argv[1], prompts=sys.argv[2], heads='L0N0', n_null=1)\n"
        "print(sorted({'transformer_lens', 'datasets', 'pandas', 'torch'} & sys.modules.keys()))"
    )
    assert processes.finished(saved("fast.py", script), on_chain[1], on_chain[-1]).stdout == "['torch']\n"


@pytest.mark.parametrize(("cap", "is_plain"), [(None, True), (30.0, False)])
def test_a_mild_cap_on_the_logits_is_not_taken_for_rounding(tiny_folder, cap, is_plain):
    options = {"dtype": torch.bfloat16, "hf_config_overrides": {"final_logit_softcapping": cap}}
    bridge = TransformerBridge.boot_transformers(tiny_folder("gemma2"), device="cpu", **options)
    assert borrow(bridge).has_plain_logits == is_plain
