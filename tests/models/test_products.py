"""oneDNN's products, forced on whatever the CPU and the size, against float64 and the hooks back end."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.gemma2.modeling_gemma2 import Gemma2RMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from circuit_assay.common.models.compute import products
from circuit_assay.common.models.layer import Norm
from testbed import tiny
from tests.helpers import MIXED, edge_attributions, experiment, random_runs, scores

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture(autouse=True)
def weights_used(monkeypatch):
    real, used = torch.ops.mkldnn._linear_pointwise, []
    monkeypatch.setattr(products, "PREFER_ONEDNN", True)
    monkeypatch.setattr(products, "LEAST_WORK", 1)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", lambda *args: used.append(args[1]) or real(*args))
    return used


@given(
    tokens=st.lists(st.integers(1, 9), min_size=1, max_size=2),
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    transposed=st.booleans(),
    gap=st.integers(0, 3),
    biased=st.booleans(),
)
def test_values_and_gradients_equal_float64_in_any_layout(weights_used, tokens, sizes, transposed, gap, biased):
    torch.manual_seed(0)
    weights_used.clear()
    weight = torch.randn(sizes[0], sizes[1] + gap)[:, gap:]
    weight = weight.T if transposed else weight
    bias = torch.randn(len(weight)) * biased
    tensor = torch.randn(*tokens, weight.shape[1] + gap)[..., gap:].requires_grad_()
    found = products.linear(tensor, weight, bias if biased else None)
    expected = tensor.double() @ weight.double().T + bias
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=0)
    slopes = (torch.autograd.grad(result.sin().sum(), tensor)[0] for result in (found, expected))
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=0)
    assert [used.is_contiguous() or used.T.is_contiguous() for used in weights_used] == [True, True]


@pytest.mark.parametrize("family", tiny.FAST)
def test_scores_and_attributions_equal_those_of_hooks(family, tiny_model, weights_used):
    def results(backend):
        subject = experiment(tiny_model(family), MIXED, "L0H0", backend=backend)
        engine = subject.engine
        return scores(random_runs(subject, 0, 20)), edge_attributions(engine, subject.rows, engine.twin)

    for fast, hooks in zip(results("fast"), results("hooks"), strict=True):
        np.testing.assert_allclose(fast, hooks, atol=5e-4)
    assert weights_used


def test_float64_stays_with_the_usual_library(tiny_model, weights_used):
    assert np.isfinite(experiment(tiny_model("gpt2", "float64"), MIXED, "L0H0").clean.score.values).all()
    assert not weights_used


MANY_SHAPES = """
import torch
from circuit_assay.common.process import take_over_process
from circuit_assay.common.models.compute.products import linear
take_over_process()
pages = lambda: int(open("/proc/self/statm").read().split()[1])
tensor, weight, before = torch.ones(1100, 768), torch.ones(768, 768).T, pages()
for tokens in range(1100, 100, -1):
    linear(tensor[:tokens], weight)
print(pages() - before)
"""


@pytest.mark.skipif(not products.PREFER_ONEDNN or sys.platform != "linux", reason="needs AMD with AVX-512, and /proc")
def test_kernels_of_past_shapes_do_not_pile_up():
    def growth(**limits):
        others = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
        return int(subprocess.check_output([sys.executable, "-c", MANY_SHAPES], env=others | limits))

    assert growth() < 0.5 * growth(ONEDNN_PRIMITIVE_CACHE_CAPACITY="1024", LRU_CACHE_CAPACITY="1024")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("kind", "offset"), [(LlamaRMSNorm, 0), (Gemma2RMSNorm, 1)])
def test_a_norm_gives_what_its_module_does_where_squares_would_overflow(kind, offset, dtype):
    torch.manual_seed(0)
    module, stream = kind(64, eps=0.5).to(dtype), torch.randn(2, 64).mul(torch.tensor([[0.1], [3000]])).to(dtype)
    torch.nn.init.normal_(module.weight)
    torch.testing.assert_close(Norm(module, offset)(stream), module(stream), atol=0, rtol=2 * torch.finfo(dtype).eps)


def test_another_librarys_products_are_made_our_way_and_keep_their_gradients(weights_used):
    torch.manual_seed(0)
    tensor, weight, layer = torch.randn(5, 7).requires_grad_(), torch.randn(7, 9), torch.nn.Linear(9, 4)
    with products.our_products():
        assert torch.autograd.grad(layer(tensor @ weight).sum(), layer.weight)[0].any()
        assert len(weights_used) == 1  # a matrix that takes a gradient is left to torch
        found = layer.requires_grad_(False)((tensor @ weight).relu())
    assert len(weights_used) == 3
    expected = layer((tensor @ weight).relu())
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sin().sum(), tensor)[0] for result in (found, expected)))
