"""Model folders as training runs leave them."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.running.fingerprints import of_weights
from circuit_assay.common.models.loading import load_model
from testbed import tiny
from tests.helpers import MIXED, experiment, own_scores, result_of


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder("llama"), tmp_path / "model")


def rewrite(file, change):
    save_file(change(load_file(file)), file, {"format": "pt"})


def adapted(folder, targets=("q_proj", "down_proj")):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=8, target_modules=list(targets), init_lora_weights=False)
    return peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).eval()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {f"_orig_mod.{key}": w for key, w in weights.items()}, r"_orig_mod\.lm_head.* while compiled"),
        (lambda weights: {key: w for key, w in weights.items() if "lm_head" not in key}, "Missing: lm_head.weight"),
        (lambda weights: weights | {"model.q.lora_A.weight": torch.ones(1)}, "lora_A.* merge_and_unload"),
        (
            lambda weights: {key.replace("q_proj.", "q_proj.base_layer."): w for key, w in weights.items()},
            "q_proj.weight",
        ),
        *(
            (lambda weights, key=key: weights | {key: torch.ones(32)}, f"Not used: {key}")
            for key in (
                *("model.layers.3.input_layernorm.weight", "model.layers.0.self_attn.q_proj.bias"),
                *("model.layers.0.self_attn.q_norm.weight", "model.layers.0.mlp.up_proj.weight_scale"),
            )
        ),
    ],
)
def test_weights_are_never_made_up(folder, change, message):
    rewrite(folder / "model.safetensors", change)
    with pytest.raises(InputError, match=message):
        load_model(str(folder))


def test_unused_weights_are_named_in_the_result(folder):
    idle = "value_head.weight", "visual.blocks.0.mlp.weight", "model.layers.0.self_attn.bias"  # the last is a mask
    rewrite(folder / "model.safetensors", lambda weights: weights | {key: torch.ones(1) for key in idle})
    result = result_of("logit_diff", experiment(load_model(str(folder)), MIXED, "L0H0"))
    assert any(f"does not use: {', '.join(sorted(idle))}" in warning for warning in result.warnings)


@pytest.mark.parametrize("place", ["model", "adapter"])
def test_an_adapter_is_merged_beside_its_base_or_alone(folder, tiny_model, place):
    tuned = adapted(folder)
    tuned.save_pretrained(folder.with_name(place))
    subject = experiment(load_model(str(folder.with_name(place))), MIXED, "L0H0", backend="fast")
    np.testing.assert_allclose(subject.clean.score.values, own_scores(tuned, subject.examples), atol=2e-4)
    assert (
        abs(subject.clean.score.values - experiment(tiny_model("llama"), MIXED, "L0H0").clean.score.values).max() > 0.1
    )


def test_an_adapter_does_not_hide_what_its_base_lacks(folder):
    adapted(folder).save_pretrained(folder)
    rewrite(folder / "model.safetensors", lambda weights: {k: w for k, w in weights.items() if "lm_head" not in k})
    with pytest.raises(InputError, match=r"Missing: lm_head\.weight"):
        load_model(str(folder))


def test_an_adapter_with_missing_weights_is_refused(folder):
    adapted(folder).save_pretrained(folder)
    rewrite(folder / "adapter_model.safetensors", lambda weights: dict(list(weights.items())[1:]))
    with pytest.raises(InputError, match=r"adapter does not fit.*lora_A"):
        load_model(str(folder))


def test_the_cache_sees_a_change_in_an_adapters_base(folder):
    adapted(folder).save_pretrained(folder.with_name("adapter"))
    before = of_weights(str(folder.with_name("adapter")), None)
    tiny.save("llama", folder, seed=1)
    assert of_weights(str(folder.with_name("adapter")), None) not in (before, None)


def test_an_unmerged_model_in_memory_is_refused(folder):
    with pytest.raises(ValueError, match="merge_and_unload"):
        circuit_assay.run("pse", model=adapted(folder), tokenizer=tiny.tokenizer(), heads="L0H0")


def test_a_folder_may_lack_a_tokenizer_and_has_no_revisions(folder):
    with pytest.raises(InputError, match="Leave out --revision"):
        load_model(str(folder), revision="step1000")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert not load_model(str(folder)).has_tokenizer


@pytest.mark.parametrize("in_memory", [False, True])
def test_no_token_stands_in_for_bos_unasked(folder, in_memory):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({k: v for k, v in config.items() if k != "bos_token"}))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    source = {"model": model, "tokenizer": tokenizer} if in_memory else {"model": folder}
    unasked, without, asked = (
        circuit_assay.run("logit_diff", **source, heads="L0H0", n_prompts=10, bos=bos) for bos in (None, False, True)
    )
    assert (unasked["config"]["bos"], unasked["config"]["bos_token"]) == (False, None)
    assert unasked["results"][0]["value"] == without["results"][0]["value"] != asked["results"][0]["value"]
    assert asked["config"]["bos_token"] == "<s>"
    assert any("--bos uses '<s>'" in warning for warning in asked["results"][0]["warnings"])


@pytest.mark.parametrize(("family", "backend"), [("llama", "fast"), ("granite", "hooks")])
def test_fp8_weights_are_dequantized_even_where_a_gpu_could_multiply_them(
    tiny_folder, tmp_path, monkeypatch, family, backend
):
    folder = shutil.copytree(tiny_folder(family), tmp_path / "fp8")
    exact, weights = AutoModelForCausalLM.from_pretrained(folder), load_file(folder / "model.safetensors")
    for key in [key for key in weights if key.endswith("_proj.weight")]:
        weights[f"{key}_scale_inv"] = torch.full([size // 16 for size in weights[key].shape], 0.25)
        weights[key] = (weights[key] * 4).to(torch.float8_e4m3fn)
        exact.get_parameter(key).data = weights[key].float() / 4
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    quantization = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 16]}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config))
    gpu = SimpleNamespace(is_available=lambda: True, get_device_capability=lambda: (9, 0))
    seen_by_transformers = SimpleNamespace(**vars(torch) | {"cuda": gpu})
    monkeypatch.setattr("transformers.quantizers.quantizer_finegrained_fp8.torch", seen_by_transformers)
    subject = experiment(load_model(str(folder), device="cpu"), MIXED, "L0H0")
    np.testing.assert_allclose(subject.clean.score.values, own_scores(exact, subject.examples), atol=2e-4)
    assert (subject.engine.backend.name, subject.engine.model.caveats) == (backend, [])
