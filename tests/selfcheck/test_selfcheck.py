"""The self-check passes a sound engine, and names each fault that is planted in it."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay.common.engine.editor import Editor
from circuit_assay.common.engine.fast.attention import Attended
from circuit_assay.common.engine.fast.decoder import _PooledStep
from circuit_assay.common.engine.fast.openings import AfterOpening
from circuit_assay.common.engine.gradients.trace import Trace
from circuit_assay.common.models.latents.bases import LoadedDictionary
from circuit_assay.common.models.loading import borrow, load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.selfcheck import run
from circuit_assay.common.selfcheck.findings import IN_TURN, Finding
from testbed import tiny_encoders
from tests import devices

EDGES = {"edges into heads", "edges into an MLP", "edges into logits", "gradients of edges"}
OPENING = {"heads, system prompt", "generation, system prompt"}


def with_outcome(found, *outcomes):
    return {name for name, own in found.checks.items() if any(one.outcome in outcomes for one in own.values())}


@pytest.mark.parametrize(
    ("family", "absent"),
    [
        ("gpt2", set()),
        ("gemma2", {"gradients of edges"}),
        ("falcon_h1", EDGES),
        ("laguna", {"gradients of edges", "edges into heads"}),  # has experts, and gates on its heads
    ],
)
def test_all_that_a_model_has_passes(tiny_model, family, absent):
    found = run.check(tiny_model(family), Reporter())
    assert with_outcome(found, "not applicable") == absent
    assert with_outcome(found, "ok") == found.checks.keys() - absent
    assert not with_outcome(found, "MISMATCH", "unclear")


def test_an_encoder_is_checked_and_a_model_of_images_is_refused(cli, tmp_path):
    bert, vit = (tiny_encoders.save(tiny_encoders.build(name), tmp_path / name) for name in ("bert", "vit"))
    found = run.check(load_model(bert), Reporter())
    assert with_outcome(found, "ok") == found.checks.keys() - EDGES - {"steered generation"} - OPENING
    status, _, said = cli("selfcheck", "--model", vit)
    assert (status, "reads only images" in said) == (2, True)


@pytest.mark.parametrize(("family", "dtype"), [("gemma2", "bfloat16"), ("qwen3_moe", "float16")])
def test_rounding_is_no_mismatch(tiny_model, family, dtype):
    found = run.check(tiny_model(family, dtype), Reporter())
    assert not with_outcome(found, "MISMATCH")
    assert with_outcome(found, "ok") >= {"heads", "MLPs", "directions"}


@pytest.mark.parametrize(
    ("effect", "rounding", "difference", "outcome"),
    [(1, 0.2, 0, "unclear"), (0, 0, 0, "unclear"), (1, np.nan, 0, "unclear"), (1, 0.01, np.nan, "MISMATCH")],
)
def test_what_cannot_be_told_from_rounding_is_no_pass(effect, rounding, difference, outcome):
    sizes = np.full(16, effect), np.full(16, rounding), np.array([difference, *[0] * 15])
    assert Finding.of(*sizes, allowance=4, has_experts=True).outcome == outcome


@pytest.mark.parametrize(("mode", "place"), [(devices.Devices, devices.spread), (devices.Metal, devices.on_one)])
def test_every_tensor_is_on_its_device(tiny_folder, monkeypatch, mode, place):
    monkeypatch.setattr(torch.nn.Parameter, "__new__", devices.parameter)
    with mode():
        found = run.check(borrow(place(AutoModelForCausalLM.from_pretrained(tiny_folder("llama")))), Reporter())
    assert {one.reason or one.outcome for own in found.checks.values() for one in own.values()} == {"ok"}


def test_with_no_model_both_back_ends_run_a_random_one(cli, monkeypatch):
    monkeypatch.setattr(run, "_RANDOM_SIZES", {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, output, _ = cli("selfcheck", "--device", "cpu")
    assert (status, output.splitlines()[-1]) == (0, "32 ok.")
    assert re.search(rf"torch {re.escape(torch.__version__)}.*in float32.*fast \d.*hooks \d", output, re.DOTALL)
    assert cli("selfcheck", "--revision", "main")[0] == cli("selfcheck", "--device", "abacus")[0] == 2


def after(owner, name, change):
    """Return what plants a change of a method's result."""
    sound = getattr(owner, name)
    return lambda monkeypatch: monkeypatch.setattr(owner, name, lambda *args, **kw: change(sound(*args, **kw)))


def broken(_):
    raise RuntimeError(f"No kernel in {Path.home()}/build")


PATCHES = {"heads", "heads at positions", IN_TURN}
GRADIENTS = {"gradients of heads", "gradients of edges"}
FAULTS = {
    "wrong head": (after(Editor, "_chosen", lambda mask: mask.roll(1, 1)), PATCHES, {"MLPs", "directions"}),
    "wrong token": (after(Editor, "_chosen", lambda mask: mask.roll(1, 0)), {"heads at positions"}, {"heads"}),
    "weak edit": (after(LoadedDictionary, "written", lambda change: 0.99 * change), {"features"}, PATCHES),
    "crash": (after(LoadedDictionary, "written", broken), {"features"}, PATCHES),
    "gradient": (after(Trace, "gradients", lambda parts: [1.01 * part for part in parts]), GRADIENTS, PATCHES),
    "cache": (after(_PooledStep, "_with_earlier", lambda cache: cache.roll(1, 0)), {"steered generation"}, PATCHES),
    "opening's record": (
        after(AfterOpening, "_with_earlier", lambda keys: keys.roll(1, 0)),
        {"heads, system prompt"},
        PATCHES,
    ),
    "opening's keys": (after(Attended, "mixed", torch.zeros_like), {"generation, system prompt"}, PATCHES),
}


@pytest.mark.parametrize(("fault", "dtype"), [*((fault, "float32") for fault in FAULTS), ("wrong head", "bfloat16")])
def test_a_planted_fault_is_named(cli, tiny_folder, monkeypatch, fault, dtype):
    plant, failing, sound = FAULTS[fault]
    plant(monkeypatch)
    status, output, _ = cli("selfcheck", "--model", folder := tiny_folder("llama"), "--dtype", dtype)
    named = set(re.findall(r"^(\S.*?)  .*MISMATCH", output, re.MULTILINE))
    assert (status, failing - named, sound & named) == (1, set(), set())
    assert folder not in output
    assert f"{Path.home()}/" not in output
