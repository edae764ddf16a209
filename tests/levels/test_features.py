"""Claims of dictionary features, on files that SAELens and sparsify wrote."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import sparsify
import torch
import yaml
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import NotApplicable, Site
from circuit_assay.common.interventions import Fill
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.units.latents import ERROR, Feature
from testbed import planted
from testbed.dictionaries import FEATURES, WIDTH, saelens, sparse_coder
from tests.helpers import MIXED, experiment, near, own_scores, result_of, scores, verdict_of, with_random_patches
from tests.plain_features import BACKENDS, CHOSEN, CLAIM, by_hand, on, patched


@BACKENDS
@pytest.mark.parametrize(
    ("family", "site", "module", "side", "config"),
    [
        ("gpt2", "blocks.1.hook_resid_pre", "h.1", "input", {}),
        ("gpt2", "blocks.0.hook_resid_pre", "h.0", "input", {"architecture": "gated"}),
        ("neox", "blocks.2.hook_resid_post", "layers.2", "output", {"architecture": "topk"}),
        ("neox", "blocks.1.hook_attn_out", "layers.1.attention", "output", {"architecture": "jumprelu"}),
        (
            "llama",
            "blocks.0.hook_mlp_out",
            "layers.0.mlp",
            "output",
            {"architecture": "topk", "rescale_acts_by_decoder_norm": True},
        ),
        ("llama", "blocks.1.attn.hook_z", "layers.1.self_attn.o_proj", "input", {}),
        ("llama", "model.layers.1", "layers.1", "output", {}),
        ("gpt2", "hook_embed", "wte", "output", {}),
        ("gemma2", "hook_embed", "embed_tokens", "output", {}),
    ],
)
def test_a_patch_equals_one_by_hand_with_saelens(
    tiny_folder, tiny_model, tmp_path, backend, family, site, module, side, config
):
    sae = saelens(tmp_path, site, **config)
    subject = on(tiny_model(family, "float64"), tmp_path, backend=backend)
    expected = by_hand(tiny_folder(family), subject.examples, module, sae.encode, sae.decode, side)
    assert patched(subject) == near(expected)
    assert abs(expected - subject.clean.score.values).max() > 1e-2


@pytest.mark.parametrize(
    ("site", "module"), [("blocks.1.hook_mlp_out", "layers.1.post_feedforward_layernorm"), ("layers.1.mlp",) * 2]
)
def test_a_norm_after_the_mlp_sets_its_two_outputs_apart(tiny_folder, tiny_model, tmp_path, site, module):
    sae, subject = saelens(tmp_path, site), on(tiny_model("gemma2", "float64"), tmp_path)
    assert patched(subject) == near(by_hand(tiny_folder("gemma2"), subject.examples, module, sae.encode, sae.decode))


@BACKENDS
@pytest.mark.parametrize(
    ("architecture", "site", "read"),
    [
        ("transcoder", "blocks.1.mlp.hook_in", ("h.1.mlp", lambda x: x)),
        ("jumprelu_skip_transcoder", "blocks.1.ln2.hook_normalized", ("h.1.ln_2", torch.nn.LayerNorm(WIDTH).double())),
    ],
)
def test_a_transcoder_reads_the_mlps_input(tiny_folder, tiny_model, tmp_path, backend, architecture, site, read):
    sae = saelens(tmp_path, site, architecture, about={"hook_name_out": "blocks.1.hook_mlp_out"})
    subject = on(tiny_model("gpt2", "float64"), tmp_path, backend=backend)
    expected = by_hand(tiny_folder("gpt2"), subject.examples, "h.1.mlp", sae.encode, sae.decode, read=read)
    assert patched(subject) == near(expected)


@BACKENDS
@pytest.mark.parametrize(
    ("site", "config"),
    [("layers.1", {}), ("layers.0.attention", {}), ("layers.1.mlp", {"transcode": True, "skip_connection": True})],
)
def test_a_patch_equals_one_by_hand_with_sparsify(tiny_folder, tiny_model, tmp_path, backend, site, config):
    coder = sparse_coder(tmp_path / site / "seed0", **config)

    def encode(vector):
        found = coder.encode(vector)
        return torch.zeros_like(found.pre_acts).scatter(1, found.top_indices, found.top_acts)

    subject = on(tiny_model("neox", "float64"), tmp_path / site / "seed0", backend=backend)
    read = (site, lambda x: x) if config else None
    expected = by_hand(tiny_folder("neox"), subject.examples, site, encode, lambda a: a @ coder.W_dec, read=read)
    assert patched(subject) == near(expected)


@pytest.mark.parametrize(
    ("site", "processing"),
    [
        ("blocks.1.hook_resid_pre", {"center_writing_weights": True}),
        ("blocks.1.hook_mlp_out", {"center_writing_weights": True}),
        ("blocks.1.attn.hook_z", {"fold_ln": True, "fold_value_biases": True}),
        ("blocks.1.hook_resid_mid", {}),
    ],
)
def test_it_reads_what_transformer_lens_gave_it_in_training(tiny_folder, tiny_model, tmp_path, site, processing):
    from sae_lens.load_model import load_model

    sae = saelens(tmp_path, site, about={"model_from_pretrained_kwargs": processing})
    engine = on(tiny_model("gpt2", "float64"), tmp_path, prompts=MIXED[:1]).engine
    activations, errors = engine.values(engine.record(engine.batch((0,)), engine.clean), Feature).values()
    theirs = load_model("TransformerBridge", tiny_folder("gpt2"), "cpu", dict(processing))
    vector = theirs.run_with_cache(torch.tensor([engine.examples[0].clean.tokens]))[1][site][0].flatten(1).double()
    assert activations.to_dense().numpy() == pytest.approx(sae.encode(vector).numpy(), abs=1e-3)
    assert errors.numpy() == pytest.approx((vector - sae(vector)).numpy(), abs=1e-3)


def old_config(folder, **changes):
    """As SAELens wrote it before version 6."""
    config = {"d_in": WIDTH, "d_sae": FEATURES, "dtype": "torch.float64", "hook_point": "blocks.1.hook_resid_pre"}
    (folder / "cfg.json").write_text(json.dumps(config | changes))


def test_an_old_config_names_topk_as_its_activation_function(tiny_model, tmp_path):
    model = tiny_model("llama", "float64")
    saelens(tmp_path, "blocks.1.hook_resid_pre", "topk")
    new = patched(on(model, tmp_path))
    old_config(tmp_path, activation_fn_str="topk", activation_fn_kwargs={"k": 6})
    assert patched(on(model, tmp_path)) == near(new)
    old_config(tmp_path, activation_fn_str="topk")
    with pytest.raises(ValueError, match="would load it as ReLU"):
        on(model, tmp_path)


def test_an_old_config_that_does_not_say_is_centred_if_that_fits_better(tiny_model, tmp_path):
    def fit():
        return result_of("logit_diff", on(tiny_model("gpt2", "float64"), tmp_path)).dictionaries.by_name["d"]

    both = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH)]).double()
    saelens(tmp_path, "blocks.1.hook_resid_pre", weights={"W_enc": both.T, "W_dec": both - both.mean(1, keepdim=True)})
    assert not fit().centred and fit().explained_variance < 0.999  # it cannot reconstruct the mean
    old_config(tmp_path, d_sae=2 * WIDTH, apply_b_dec_to_input=False)
    assert fit().centred and fit().explained_variance == near(1)


@pytest.fixture
def stack(tmp_path):
    """Dictionaries of every kind, some of which feed others."""
    saelens(tmp_path / "a", "blocks.0.hook_resid_post", "topk")
    saelens(tmp_path / "b", "blocks.1.hook_attn_out", "jumprelu")
    saelens(tmp_path / "c", "blocks.1.hook_resid_mid")
    sparse_coder(tmp_path / "h.1.mlp", transcode=True, skip_connection=True)
    return (*(f"{name}={tmp_path / name}" for name in "abc"), f"d={tmp_path / 'h.1.mlp'}")


def test_the_back_ends_agree_on_random_patches(tiny_model, stack):
    def scored(backend, batch_size):
        flags = {"dictionary": stack, "errors": "ablate", "backend": backend, "batch_size": batch_size}
        subject, rng = experiment(tiny_model("gpt2", "float64"), MIXED, CLAIM, **flags), random.Random(0)
        runs = [subject.clean, subject.twin, subject.noisy(1), subject.alone(subject.sites(), Fill.MEAN)]
        pool = [*subject.universe, *[*subject.level.bases, *(Feature(name, ERROR) for name in "abcd")] * 4]
        runs = with_random_patches(subject, runs, pool, 40, rng)
        return scores(runs), subject.ranking.scores((0.0, 0.5), True)[1].values

    for fast, hooks in zip(scored("fast", None), scored("hooks", 2), strict=True):
        assert fast == pytest.approx(hooks, rel=1e-6, abs=1e-4)


@pytest.mark.parametrize("donor", ["twin", "mean", Fill.OVERALL])
def test_features_and_error_together_are_the_whole_vector(tiny_model, tmp_path, donor):
    saelens(tmp_path, "blocks.1.hook_mlp_out", "topk")
    subject = on(tiny_model("llama", "float64"), tmp_path, prompts="ioi", n_prompts=12, errors="ablate", batch_size=5)
    donor, whole = donor if isinstance(donor, Fill) else subject.ablation(donor), subject.graph.senders[10]
    assert str(whole) == "MLP1"
    assert subject.alone([], donor).score.values == near(subject.clean.patch([Site(whole)], donor).score.values)


@BACKENDS
@pytest.mark.parametrize("bos", [True, False])
@pytest.mark.parametrize(("donor", "claim"), [(Fill.ZERO, CLAIM), (Fill.MEAN, CLAIM), (Fill.ZERO, "d/*,d/error")])
def test_zero_and_mean_ablation_spare_the_first_token(tiny_folder, tiny_model, tmp_path, backend, bos, donor, claim):
    sae = saelens(tmp_path, "blocks.1.hook_resid_pre")

    def beginning_with(*words):
        pairs = [Pair(f"{a} and John went", f"{b} and Paul went", ("Mary",), ("John",), "a") for a, b in words]
        return on(tiny_model("llama", "float64"), tmp_path, claim, pairs, backend=backend, bos=bos)

    subject = beginning_with("AB", "CD")
    if not bos:  # the first token then holds a part of the cause
        with pytest.raises(NotApplicable, match=r"in the first token.*Give --bos"):
            float(subject.clean.patch(subject.sites(), donor).score.mean())
        subject = beginning_with("AA", "CC")
    own = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(False)
    twins = own(torch.tensor([e.twin.tokens for e in subject.examples]), output_hidden_states=True).hidden_states[1]
    new = sae.encode(twins).mean(0) * (donor is Fill.MEAN)

    def ablate(_, inputs):
        stream = inputs[0].clone()
        change = (new[1:] - sae.encode(stream[0, 1:]))[:, CHOSEN] @ sae.W_dec[CHOSEN]
        stream[0, 1:] = stream[0, 1:] + change if claim == CLAIM else sae.b_dec
        return stream, *inputs[1:]

    own.base_model.layers[1].register_forward_pre_hook(ablate)
    assert subject.clean.patch(subject.sites(), donor).score.values == near(own_scores(own, subject.examples))


def test_attributions_add_up_to_the_gap(tiny_model, tmp_path):
    """With a dictionary at the embeddings, this is plain integrated gradients."""
    saelens(tmp_path, "blocks.0.hook_resid_pre", "topk")
    subject = on(tiny_model("neox", "float64"), tmp_path, errors="ablate")
    _, found = subject.ranking.scores(tuple((np.arange(100) + 0.5) / 100))
    assert found.values[:, 0].sum(1) == pytest.approx((subject.clean - subject.twin).per_prompt.values, abs=5e-3)


@pytest.mark.parametrize("name", ["faithfulness", "mediation", "pse", "sigma_ablation", "eap", "strongest_units"])
def test_a_dictionary_of_the_neurons_gives_the_neurons_numbers(plant, tmp_path, name):
    model = plant(planted.neurons)
    for layer, block in enumerate(model.wrapped.bridge.blocks):
        first, second = (getattr(block.mlp, part).original_component for part in ("in", "out"))
        weights = {"W_enc": first.weight, "b_enc": first.bias, "W_dec": second.weight, "b_dec": second.bias}
        saelens(tmp_path / str(layer), f"blocks.{layer}.mlp.hook_in", "transcoder", weights)
    dictionary = tuple(f"l{layer}={tmp_path / str(layer)}" for layer in range(2))
    neurons = result_of(name, experiment(model, planted.both_ways(), "L0N0,L0N7,L1N0"))
    features = result_of(name, experiment(model, planted.both_ways(), "l0/0,l0/7,l1/0", dictionary=dictionary))

    def numbers(result):
        every = (list(one.values()) if isinstance(one, dict) else [one] for one in result.quantities.values())
        return [value for values in every for value in values if isinstance(value, float)]

    assert len(numbers(neurons)) > 2 and numbers(features) == near(numbers(neurons))
    assert features.dictionaries.error_share == near(0)
    assert [fit.explained_variance for fit in features.dictionaries.by_name.values()] == near([1, 1])


@pytest.fixture
def planted_dictionary(tmp_path):
    """For `planted.neurons`: features 3 and 4 hold 50% and 30% of what layer 1 reads, and the error the rest."""
    features = [("b", {3: {"b": 0.5}, 4: {"b": 0.3}}.get(number, {"unread": 0.01})) for number in range(48)]
    weights = planted.neurons().dictionary(features)
    saelens(tmp_path / "saes" / "res1", "blocks.1.hook_resid_pre", weights=weights)
    return tmp_path / "saes" / "res1"


def test_planted_features_pass_and_others_fail(plant, planted_dictionary):
    def subject(claim, **flags):
        return on(plant(planted.neurons), planted_dictionary, claim, planted.both_ways(), **flags)

    assert [verdict_of("a06", subject(claim, n_null=19)).verdict for claim in ("d/3,d/4", "d/5,d/6")] == [
        "pass",
        "fail",
    ]
    found = result_of("faithfulness", subject("d/3"))
    assert (found.level, found.value, found.dictionaries.error_share) == ("features", near(0.5 / 0.8), near(0.2))
    assert result_of("faithfulness", subject("d/3", errors="ablate")).value == near(0.5)
    claimed = result_of("faithfulness", subject("d/3,d/error"))
    assert (claimed.value, claimed.units_claimed, claimed.dictionaries.errors) == (near(0.7), (2, 49), "ablate")
    kept = result_of("faithfulness", subject("d/3,d/error", errors="keep"))
    assert any("d/error were not tested" in warning for warning in kept.warnings)


@pytest.mark.parametrize(("errors", "expected"), [("keep", []), ("ablate", ["d/error"])])
def test_discovery_finds_the_planted_features(cli, on_neurons, planted_dictionary, monkeypatch, errors, expected):
    monkeypatch.chdir(planted_dictionary.parent.parent)
    (planted_dictionary.parent / "claims").mkdir()
    flags = "--dictionary", "D=saes/res1", "--errors", errors, "--faithfulness", 0.99
    assert cli("discover", *on_neurons, *flags, "--out", "saes/claims/found.yaml")[0] == 0
    monkeypatch.chdir("saes")
    assert yaml.safe_load(Path("claims/found.yaml").read_text())["features"] == [*expected, "d/3", "d/4"]
    status, printed, _ = cli("run", "faithfulness", *on_neurons, "--circuit", "claims/found.yaml")
    assert status == 0 and "faithfulness = 1.000" in printed and "carry 0.20 [0.200, 0.200] of the gap" in printed


def test_the_audit_and_its_rerun(cli, on_neurons, planted_dictionary, tmp_path):
    flags = "--dictionary", f"d={planted_dictionary}", "--heads", "d/3,d/4", "--n-null", 2
    assert cli("audit", *on_neurons, *flags, "--html", tmp_path / "page.html", "--out", tmp_path / "out.json")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "The strongest features" in page and "48 features at blocks.1.hook_resid_pre" in page
    saelens(planted_dictionary, "blocks.1.hook_resid_pre", d_in=planted.WIDTH)
    assert "sae_weights.safetensors has changed" in " ".join("".join(cli("rerun", tmp_path / "out.json")[1:]).split())


def test_a_changed_dictionary_is_not_answered_from_the_cache(tiny_folder, tmp_path):
    def value(architecture):
        saelens(tmp_path, "blocks.1.hook_resid_pre", architecture)
        flags = {"dictionary": {"d": tmp_path}, "heads": CLAIM, "n_prompts": 12, "n_null": 0, "score": "kl"}
        report = circuit_assay.run("mediation_v2", model=tiny_folder("llama"), **flags)
        return report["results"][0]["value"], report["provenance"]["cached_results"]

    (first, _), again, (other, cached) = map(value, ("standard", "standard", "topk"))
    assert again == (first, 1) and other != first and not cached


def test_a_notebook_keeps_its_dictionaries(start, planted_dictionary):
    subject = start(
        planted.neurons, None, circuit={"features": ["d/3"], "dictionaries": {"d": str(planted_dictionary)}}
    )
    assert subject.with_circuit(["d/4"]).measure("faithfulness").value == near(0.3 / 0.8)
    assert subject.measure("compare", against="d/4").value == near(0.2 / 0.8)


def test_a_dictionary_on_the_hub(tiny_model, tmp_path, hub):
    model, snapshot = tiny_model("neox", "float64"), hub / "snapshots" / ("a" * 40)
    sparse_coder(snapshot / "layers.1")
    (hub / "refs" / "main").write_text("a" * 40)
    assert patched(on(model, "lab/planted:layers.1")) == near(patched(on(model, snapshot / "layers.1")))
    with pytest.raises(ValueError, match="not found in pretrained SAEs"):
        on(model, "no-such-release:layer")


def test_explained_variance_is_the_usual_one_and_a_poor_fit_is_warned_of(tiny_folder, tiny_model, tmp_path):
    sae = saelens(tmp_path, "blocks.1.hook_resid_pre", "topk", about={"model_name": "gpt2-small"})
    subject = on(tiny_model("llama", "float64"), tmp_path, prompts=MIXED[:4], batch_size=3)
    own = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(False)
    texts = [text.tokens for example in subject.examples for text in (example.clean, example.twin)]
    vectors = torch.cat([own(torch.tensor([t]), output_hidden_states=True).hidden_states[1][0, 1:] for t in texts])
    expected = 1 - (vectors - sae(vectors)).square().sum() / (vectors - vectors.mean(0)).square().sum()
    found = result_of("logit_diff", subject)
    fit = found.dictionaries.by_name["d"]
    assert (fit.explained_variance, fit.mean_active) == near((float(expected), 6))
    assert "was trained on gpt2-small" in str(found.warnings) and "may mean nothing here" in str(found.warnings)


@pytest.mark.parametrize(
    ("site", "config", "message"),
    [
        ("blocks.1.hook_resid_pre", {"d_in": 24}, "vectors of 24 numbers"),
        ("blocks.7.hook_resid_pre", {}, "has no site blocks.7"),
        ("blocks.1.hook_resid_mid", {}, "has no site"),
        ("blocks.1.attn.hook_q", {}, "is not a layer's residual stream"),
        ("blocks.1.mlp.hook_in", {}, "reconstructs an MLP's input"),
        ("blocks.1.hook_resid_pre", {"architecture": "transcoder"}, "does not lead from one MLP's"),
        ("blocks.1.hook_resid_pre", {"normalize_activations": "layer_norm"}, "rescales its input"),
        (None, {}, "must name a site"),
    ],
)
def test_a_dictionary_that_does_not_fit_is_refused(tiny_model, tmp_path, site, config, message):
    saelens(tmp_path, site, **config)
    with pytest.raises(ValueError, match=message):
        on(tiny_model("neox", "float64"), tmp_path)


def test_mistakes(cli, tiny_folder, tmp_path, monkeypatch):
    def error(*flags, claim="d/1"):
        status, printed, said = cli("run", "pse", "--model", tiny_folder("neox"), "--heads", claim, *flags)
        assert (status, printed) == (2, "")
        return said

    saelens(folder := tmp_path / "good", "blocks.1.hook_resid_pre")
    assert "need a dictionary" in error()
    assert "needs a name" in error("--dictionary", folder)
    assert "is no folder" in error("--dictionary", "d=saes/missing")
    assert "given as a file" in error("--dictionary", f"d={folder}/cfg.json")
    assert "holds neither" in error("--dictionary", f"d={tmp_path}")
    assert "numbered 0 to 39" in error("--dictionary", f"d={folder}", claim="d/40")
    assert "--dictionary e=FOLDER" in error("--dictionary", f"d={folder}", claim="e/4")
    assert "the same vector" in error("--dictionary", f"d={folder},e={folder}")
    assert "--level is heads" in error("--dictionary", f"d={folder}", "--level", "heads")
    assert "--errors is for" in error("--errors", "ablate", claim="L0H0")
    shutil.copytree(folder, tmp_path / "cut")
    (tmp_path / "cut" / "sae_weights.safetensors").write_bytes(b"")
    assert "cannot be used" in error("--dictionary", f"d={tmp_path / 'cut'}")
    monkeypatch.setattr("circuit_assay.common.models.latents.dictionary_makers.find_spec", lambda name: None)
    assert "--extra dictionaries" in error("--dictionary", f"d={folder}")


def test_a_transcoders_explained_variance_is_sparsifys_own(tiny_folder, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("sparsify.sparse_coder.decoder_impl", sparsify.utils.eager_decode)  # the default needs a GPU
    coder = sparse_coder(tmp_path / "layers.1.mlp", transcode=True, skip_connection=True)
    subject, seen = on(tiny_model("neox", "float64"), tmp_path / "layers.1.mlp"), []
    own = AutoModelForCausalLM.from_pretrained(tiny_folder("neox"), dtype=torch.float64).requires_grad_(False)
    own.base_model.layers[1].mlp.register_forward_hook(lambda _, x, y: seen.append((x[0][0, 1:], y[0, 1:])))
    for text in (text for example in subject.examples for text in (example.clean, example.twin)):
        own(torch.tensor([text.tokens]))
    expected = 1 - float(coder(*map(torch.cat, zip(*seen, strict=True))).fvu)
    assert result_of("logit_diff", subject).dictionaries.by_name["d"].explained_variance == near(expected)
