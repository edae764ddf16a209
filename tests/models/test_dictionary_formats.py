"""Dictionaries in the forms in which they were published, against plain torch hooks."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sae_lens import SAE
from sae_lens.loading import pretrained_sae_loaders as loaders
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay.common.models.hub import may_be_same_model
from testbed import tiny
from testbed.dictionaries import FEATURES, WIDTH, saelens, sparse_coder
from tests.helpers import near, result_of
from tests.plain_features import BACKENDS, CLAIM, by_hand, on, patched


def arrays(width=WIDTH, skip=False):
    shapes = {"w_enc": (width, FEATURES), "w_dec": (FEATURES, width), "b_enc": FEATURES, "b_dec": width}
    shapes |= {"threshold": FEATURES} | ({"affine_skip_connection": (width, width)} if skip else {})
    rng = np.random.default_rng(0)
    drawn = {name: torch.tensor(0.3 * rng.normal(size=shape), dtype=torch.float32) for name, shape in shapes.items()}
    return drawn | {"threshold": drawn["threshold"].abs()}


def jump_relu(weights, scale=1):
    """Gemma Scope's encoder and decoder, for vectors that are `scale` times those that it was trained on."""

    def encode(vector):
        before = vector / scale @ weights["w_enc"].double() + weights["b_enc"]
        return torch.where(before > weights["threshold"], before, 0)

    return encode, lambda activations: scale * activations @ weights["w_dec"].double()


def save_npz(folder, weights):
    folder.mkdir(parents=True)
    np.savez(folder / "params.npz", **{name.replace("w_", "W_"): array.numpy() for name, array in weights.items()})


def rms_normalized(stream):
    return stream * (stream.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


@pytest.mark.parametrize(
    ("path", "module", "options", "backend"),
    [
        ("gemma-scope-2b-pt-res/layer_1", "layers.1", {}, "fast"),
        ("gemma-scope-2b-pt-res/embedding", "embed_tokens", {}, "fast"),
        ("gemma-scope-9b-pt-mlp/layer_1", "layers.1.post_feedforward_layernorm", {}, "fast"),
        (
            "models--google--gemma-scope-2b-pt-att/snapshots/a/layer_1",
            "layers.1.self_attn.o_proj",
            {"side": "in"},
            "fast",
        ),
        *(
            (
                "gemma-scope-2b-pt-transcoders/layer_1",
                "layers.1.post_feedforward_layernorm",
                {"read": ("layers.1.pre_feedforward_layernorm", rms_normalized)},
                backend,
            )
            for backend in ("fast", "hooks")
        ),
    ],
)
def test_gemma_scopes_path_gives_its_site(tiny_folder, tiny_model, tmp_path, path, module, options, backend):
    save_npz(folder := tmp_path / path / "width_16k/average_l0_71", weights := arrays(48 if "-att" in path else WIDTH))
    subject = on(tiny_model("gemma2", "float64"), folder / "params.npz", backend=backend)
    coder = jump_relu(weights, WIDTH**0.5 if "embedding" in path else 1)
    assert patched(subject) == near(by_hand(tiny_folder("gemma2"), subject.examples, module, *coder, **options))
    assert "trained on google/gemma-2-" in str(subject.caveats)


def test_a_moved_params_npz_needs_its_site_as_its_folders_name(tiny_folder, tiny_model, tmp_path):
    save_npz(tmp_path / "mine", arrays())
    with pytest.raises(ValueError, match="name the folder after the site"):
        on(tiny_model("gemma2", "float64"), tmp_path / "mine")
    subject = on(tiny_model("gemma2", "float64"), (tmp_path / "mine").rename(tmp_path / "blocks.1.hook_resid_post"))
    assert patched(subject) == near(by_hand(tiny_folder("gemma2"), subject.examples, "layers.1", *jump_relu(arrays())))


def test_a_pickle_in_params_npz_is_not_read(tiny_model, tmp_path):
    (folder := tmp_path / "layers.1").mkdir()
    np.savez(folder / "params.npz", W_enc=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="Object arrays cannot be loaded"):
        on(tiny_model("gemma2", "float64"), folder)


@pytest.mark.parametrize(
    ("kind", "reads", "writes", "options"),
    [
        ("resid_post", "output", "", {}),
        ("attn_out", "self_attn.o_proj.input", ".self_attn.o_proj", {"side": "input"}),
        ("mlp_out", "post_feedforward_layernorm.output", ".post_feedforward_layernorm", {}),
        (
            "transcoder",
            "pre_feedforward_layernorm.output",
            ".post_feedforward_layernorm",
            {"read": ("layers.1.mlp", lambda x: x)},
        ),
    ],
)
def test_gemma_scope_2_as_published_and_as_saelens_converts_it(
    tiny_folder, tiny_model, tmp_path, monkeypatch, kind, reads, writes, options
):
    inner, weights = f"{kind}/layer_1_width_16k", arrays(48 if kind == "attn_out" else WIDTH, skip="read" in options)
    (folder := tmp_path / inner).mkdir(parents=True)
    save_file(weights, folder / "params.safetensors")
    output = "post_feedforward_layernorm.output" if "read" in options else reads
    config = {"hf_hook_point_in": f"model.layers.1.{reads}", "hf_hook_point_out": f"model.layers.1.{output}"}
    config |= {"architecture": "jump_relu", "model_name": "gemma-v3-270m-pt", "affine_connection": "read" in options}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(loaders, "hf_hub_download", lambda *_, filename="config.json", **__: folder / filename)
    monkeypatch.setattr(loaders, "get_safetensors_tensor_shapes", lambda *_: {n: a.shape for n, a in weights.items()})
    converted = SAE.from_pretrained("lab/scope", inner, converter=loaders.gemma_3_sae_huggingface_loader)
    converted.save_model(tmp_path / "converted")
    subjects = [on(tiny_model("gemma3", "float64"), place) for place in (folder, tmp_path / "converted")]
    expected = by_hand(tiny_folder("gemma3"), subjects[0].examples, f"layers.1{writes}", *jump_relu(weights), **options)
    assert np.array([patched(subject) for subject in subjects]) == near(np.array([expected] * 2))
    one, other = (
        result_of("logit_diff", subject).dictionaries for subject in subjects
    )  # these hold b_dec and the skip
    assert one.by_name["d"].explained_variance == near(other.by_name["d"].explained_variance)


def test_a_model_that_does_more_to_its_embeddings_than_add_positions_is_refused(tiny_model, tmp_path):
    saelens(tmp_path, "hook_embed")
    with pytest.raises(ValueError, match="rescales or projects its token embeddings"):
        on(tiny_model("granite"), tmp_path)


BEFORE_GAIN, AFTER_GAIN = ("h.1.ln_2", torch.nn.LayerNorm(WIDTH).double()), ("h.1.mlp", lambda x: x)


@pytest.mark.parametrize(
    ("family", "wrapper", "processing", "read"),
    [
        ("gpt2", None, {"fold_ln": False}, AFTER_GAIN),
        ("gpt2", "HookedTransformer", {}, AFTER_GAIN),  # SAELens folds nothing unless it is told to
        ("gpt2", "HookedTransformer", {"fold_ln": True}, BEFORE_GAIN),
        ("gpt2", "TransformerBridge", {"fold_ln": False}, BEFORE_GAIN),
        ("llama", "HookedTransformer", {"fold_ln": False}, ("layers.1.post_attention_layernorm", rms_normalized)),
    ],
)
def test_hook_normalized_is_where_it_was_in_training(
    tiny_folder, tiny_model, tmp_path, family, wrapper, processing, read
):
    about = {"model_class_name": wrapper, "model_from_pretrained_kwargs": processing}
    sae = saelens(tmp_path, "blocks.1.ln2.hook_normalized", "transcoder", about=about)
    subject, mlp = on(tiny_model(family, "float64"), tmp_path), "h.1.mlp" if family == "gpt2" else "layers.1.mlp"
    assert patched(subject) == near(
        by_hand(tiny_folder(family), subject.examples, mlp, sae.encode, sae.decode, read=read)
    )


def old_sparsify(folder, **config):
    """As it was saved before February 2025. Returns the encoder and decoder of that time."""
    coder = sparse_coder(folder, **config)
    saved = json.loads((folder / "cfg.json").read_text())
    (folder / "cfg.json").write_text(
        json.dumps({k: v for k, v in saved.items() if k not in ("transcode", "activation")})
    )

    def encode(vector):
        every = coder.encoder(vector - coder.b_dec).relu()
        top = every.topk(coder.cfg.k)
        return torch.zeros_like(every).scatter(1, top.indices, top.values)

    return encode, lambda activations: activations @ coder.W_dec


@BACKENDS
@pytest.mark.parametrize(
    ("skip", "training"), [(True, {}), (False, {"transcode": True}), (False, {"transcode": False})]
)
def test_an_old_sparsify_transcoder_is_known_by_its_skip_or_its_trainers_config(
    tiny_folder, tiny_model, tmp_path, backend, skip, training
):
    coder = old_sparsify(tmp_path / "layers.1.mlp", skip_connection=skip)
    (tmp_path / "config.json").write_text(json.dumps(training))
    subject = on(tiny_model("neox", "float64"), tmp_path / "layers.1.mlp", backend=backend)
    read = ("layers.1.mlp", lambda x: x) if training.get("transcode", True) else None
    assert patched(subject) == near(by_hand(tiny_folder("neox"), subject.examples, "layers.1.mlp", *coder, read=read))


@pytest.mark.parametrize("transcodes", [True, False])
def test_with_no_word_on_it_an_old_sparsify_dictionary_is_what_it_fits_as(tiny_folder, tmp_path, transcodes):
    """In a model whose MLP is ReLU and has no output bias, its neurons are an exact transcoder."""
    own = AutoModelForCausalLM.from_pretrained(tiny_folder("neox"), hidden_act="relu").requires_grad_(False)
    mlp, folder = own.base_model.layers[1].mlp, tmp_path / "layers.1.mlp"
    mlp.dense_4h_to_h.bias.zero_()
    both = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH)])
    exact = (mlp.dense_h_to_4h.weight, mlp.dense_h_to_4h.bias, mlp.dense_4h_to_h.weight.T)
    encoder, bias, decoder = exact if transcodes else (both, torch.zeros(len(both)), both)
    weights = {"encoder.weight": encoder, "encoder.bias": bias, "W_dec": decoder, "b_dec": torch.zeros(WIDTH)}
    folder.mkdir()
    save_file({name: tensor.clone().contiguous() for name, tensor in weights.items()}, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": WIDTH, "num_latents": len(bias), "k": len(bias)}))
    flags = {"dictionary": {"d": folder}, "heads": CLAIM, "n_prompts": 4, "n_null": 0, "score": "kl"}
    report = circuit_assay.run("logit_diff", model=own, tokenizer=tiny.tokenizer(), **flags)
    assert report["results"][0]["dictionaries"]["by_name"]["d"]["explained_variance"] == near(1)


def test_an_old_sparsify_dictionary_that_fits_neither_way_is_refused_until_it_is_settled(tiny_folder, tmp_path):
    def value():
        flags = {"dictionary": {"d": tmp_path / "layers.1.mlp"}, "heads": CLAIM, "n_prompts": 12, "score": "kl"}
        return circuit_assay.run("mediation_v2", model=tiny_folder("neox"), n_null=0, **flags)["results"][0]["value"]

    old_sparsify(tmp_path / "layers.1.mlp")
    with pytest.raises(ValueError, match=r'config.json beside the folder layers.1.mlp: {"transcode": true} or false'):
        value()
    (tmp_path / "config.json").write_text('{"transcode": true}')
    first = value()
    (tmp_path / "config.json").write_text('{"transcode": false}')
    assert value() != first  # so the cache's key holds that file too


def test_a_models_name_needs_no_owner(tiny_folder, tiny_model, tmp_path):
    same = [("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M"), ("gpt2-small", "openai-community/gpt2")]
    others = [("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"), ("one/model", "other/model")]
    assert [may_be_same_model(*names) for names in (*same, *others)] == [True, True, False, False]
    saelens(tmp_path, "blocks.1.hook_resid_pre", about={"model_name": Path(tiny_folder("llama")).name})
    assert "trained on" not in str(on(tiny_model("llama", "float64"), tmp_path).caveats)
