"""The fast back end against hooks on real models of the other families, and on a GPU if there is one."""

import numpy as np
import pytest
import torch

from circuit_assay.common.engine.gradients.nodes import node_attributions
from circuit_assay.common.models.loading import load_model
from testbed import tiny
from tests.helpers import MIXED, edge_attributions, experiment, random_runs, scores


def everything(model, backend="auto", runs=10, pairs=MIXED):
    subject = experiment(model, pairs, "L0H0", backend=backend)
    engine = subject.engine
    return scores(random_runs(subject, 0, runs)), edge_attributions(engine, (0, 1), engine.twin)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"])
def test_fast_equals_hooks_on_a_real_model(name):
    model = load_model(name, device="cpu")
    for fast, hooks in zip(
        *(everything(model, backend, pairs=MIXED[:2]) for backend in ("fast", "hooks")), strict=True
    ):
        assert np.linalg.norm(fast - hooks) < 5e-3 * np.linalg.norm(hooks)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", ["gpt2", "neox", "llama"])
def test_half_precision_stays_on_the_fast_back_end_and_near_float32(tiny_model, family, dtype):
    for half, full in zip(everything(tiny_model(family, dtype), "fast"), everything(tiny_model(family)), strict=True):
        assert np.linalg.norm(half - full) < (0.15 if dtype == "bfloat16" else 0.02) * np.linalg.norm(full)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("family", tiny.FAST)
def test_cuda_equals_the_cpu(tiny_model, tiny_folder, family, backend):
    on_gpu = load_model(tiny_folder(family), device="cuda")
    for gpu, cpu in zip(everything(on_gpu, backend, 40), everything(tiny_model(family), runs=40), strict=True):
        np.testing.assert_allclose(gpu, cpu, atol=1e-3, rtol=1e-3)
    engines = (experiment(model, MIXED, "L0H0", backend=backend).engine for model in (on_gpu, tiny_model(family)))
    np.testing.assert_allclose(
        *(node_attributions(engine, (0, 1), engine.clean) for engine in engines), atol=1e-3, rtol=1e-3
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_spread_over_gpus_equals_the_cpu(tiny_model, tiny_folder):
    model = load_model(tiny_folder("neox"), device="spread")
    for spread, whole in zip(everything(model, runs=40), everything(tiny_model("neox"), runs=40), strict=True):
        np.testing.assert_allclose(spread, whole, atol=1e-3, rtol=1e-3)
