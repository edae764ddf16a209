"""Rounding that the user did not ask for: of q·k in half precision, and of float32's products."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay import Site
from circuit_assay.common.engine.readings.nodes import whole_patterns
from circuit_assay.common.models.loading import borrow
from circuit_assay.common.units.graph import Edge, head
from testbed import tiny
from tests.helpers import MIXED, experiment, scores

_STILL = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e30}}  # the last coordinate does not turn
_CONFIGS = {"qwen2": _STILL, "gemma2": {**_STILL, "attention_bias": True, "attn_logit_softcapping": 1e6}}


def with_large_logits(folder, family, dtype):
    """The last coordinate of every query and key is 64. It adds the same to all logits, which a softmax ignores."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(folder(family), dtype=dtype, **_CONFIGS.get(family, {}))
    for name, module in model.requires_grad_(False).named_modules():
        if name.endswith(("q_proj", "k_proj")):
            size = model.get_submodule(name.rpartition(".")[0]).head_dim
            weight, bias = module.weight[size - 1 :: size], module.bias[size - 1 :: size]
        elif name.endswith("query_key_value"):
            weight, bias = module.weight.view(4, 3, 8, 32)[:, :2, 7], module.bias.view(4, 3, 8)[:, :2, 7]
        elif name.endswith("c_attn"):
            weight, bias = module.weight[:, 7:64:8], module.bias[7:64:8]
        else:
            continue
        weight.zero_(), bias.fill_(64)
    return borrow(model, tiny.tokenizer())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *((family, backend) for family in ("gpt2", "neox", "qwen2", "gemma2") for backend in ("fast", "hooks")),
        ("bloom", "hooks"),
    ],
)
def test_large_attention_logits_are_not_rounded(tiny_folder, family, backend, dtype):
    def measured(dtype):
        subject = experiment(with_large_logits(tiny_folder, family, dtype), MIXED, "L0H0", backend=backend)
        units = [head(1, 2), *[Edge(head(0, 1), head(1, 2), "k")] * subject.engine.model.has_edges]
        runs = [subject.clean, *(subject.clean.patch([Site(unit)], subject.twin) for unit in units)]
        return scores(runs), whole_patterns(subject.engine, (0,), [head(0, 1)], 100)[0][1]

    for half, full in zip(measured(dtype), measured(torch.float32), strict=True):
        assert np.linalg.norm(half - full) < 0.05 * np.linalg.norm(full)


@pytest.fixture
def torchs_precision():
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.usefixtures("torchs_precision")
@pytest.mark.parametrize(
    ("turn_on", "is_on"),
    [
        (
            lambda: torch.set_float32_matmul_precision("medium"),
            lambda: torch.get_float32_matmul_precision() == "medium",
        ),
        (
            lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
            lambda: torch.backends.cuda.matmul.allow_tf32,
        ),
        (
            lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
            lambda: torch.backends.cuda.matmul.fp32_precision == "tf32",
        ),
    ],
)
def test_tf32_is_off_while_a_model_is_tested_and_on_again_afterwards(tiny_folder, turn_on, is_on):
    model, seen, kinds = AutoModelForCausalLM.from_pretrained(tiny_folder("llama")), set(), torch.backends
    turn_on()
    switches = kinds.cuda.matmul, kinds.mkldnn.matmul
    model.model.norm.register_forward_hook(lambda *_: seen.update(one.fp32_precision for one in switches))
    scores([experiment(borrow(model, tiny.tokenizer()), MIXED, "L0H0").clean])
    assert (seen, is_on()) == ({"ieee"}, True)
