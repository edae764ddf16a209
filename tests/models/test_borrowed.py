"""A user's model in memory, in whatever state, gives what plain hooks give and is left as it was."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay
from circuit_assay import Measurement, Site
from circuit_assay.common.engine.gradients.latents import cell_attributions
from circuit_assay.common.units.graph import LOGITS, Edge, Kind, head, mlp
from circuit_assay.common.units.latents import Neuron
from tests.helpers import MIXED, scores
from tests.plain_hooks import PlainHooks, Vector

PAIRS = [MIXED[0], *MIXED[2:]]
ROWS = [
    {"clean": p.clean, "corrupt": p.twin, "answer": list(p.answers), "wrong_answer": list(p.wrong_answers)}
    for p in PAIRS
]
UNITS = head(1, 3), mlp(1), Neuron(0, 5), Edge(head(0, 2), LOGITS)
MODES = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": partial(torch.autocast, "cpu", torch.bfloat16),
}


@pytest.fixture(autouse=True)
def any_gap_counts(monkeypatch):
    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)


@pytest.fixture(scope="module")
def given(tiny_folder):
    def load(**options):
        folder = tiny_folder("llama")
        model = AutoModelForCausalLM.from_pretrained(folder, attention_dropout=0.5, **options)
        return {"model": model, "tokenizer": AutoTokenizer.from_pretrained(folder)}

    return load


@pytest.fixture(scope="module")
def bridge(tiny_folder):
    return lambda: {"model": TransformerBridge.boot_transformers(tiny_folder("llama"), device="cpu")}


def by_plain_hooks(model, examples):
    plain = PlainHooks(model, examples)
    patched = map(plain.noised, (plain.head(1, 3), plain.mlp(1), plain.neuron(0, 5)))
    return [*patched, plain.noised_edge(plain.head(0, 2), model.model.norm), plain.attribution(plain.head(0, 2))]


@pytest.fixture(scope="module")
def expected(given):
    return by_plain_hooks(given()["model"], start(given()).examples)


def measured(measure):
    """The values of `by_plain_hooks`, from inside a metric that is given to this function."""
    found = []

    @circuit_assay.metric(null=None)
    def reading(own):
        found.extend(scores([own.clean.patch([Site(unit)], own.twin) for unit in UNITS]))
        found.append(cell_attributions(own.engine, own.rows, Kind.HEAD, (None,), (1.0,))[:, 0, 0, 2])
        return Measurement(own.gap)

    measure(reading)
    return found


def start(objects, **flags):
    return circuit_assay.experiment(**objects, prompts=ROWS, heads="L1H3", **flags)


def state_of(model, tokenizer=None):
    tokenizer, config = tokenizer or model.tokenizer, getattr(model, "original_model", model).config
    return {
        "modules": [
            (module, module.training, module.forward, [*module._forward_hooks], [*module._forward_pre_hooks])
            for module in model.modules()
        ],
        "weights": [
            (id(p), p.requires_grad, p.tolist(), p.grad is None or p.grad.tolist()) for p in model.parameters()
        ],
        "config": (config.to_dict(), config._attn_implementation),
        "tokenizer": (tokenizer.padding_side, tokenizer.special_tokens_map, len(tokenizer)),
        "thread": (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")),
        "generator": torch.get_rng_state().tolist(),
    }


def in_training(objects):
    """With one layer frozen and in evaluation mode, and with the gradients of a step."""
    model = objects["model"].train()
    model.enable_input_require_grads()
    model.model.layers[0].eval().requires_grad_(False)
    model(torch.arange(4)[None]).logits.sum().backward()
    objects["tokenizer"].padding_side = "left"
    return objects


def compiled(objects):
    """In each way that torch offers. Nothing is compiled until it runs, and this compiler must never be reached."""
    model, options = objects["model"], {"backend": lambda *_: pytest.fail("The model was compiled.")}
    layers = getattr(model, "original_model", model).model.layers
    layers[0].compile(**options)
    if "tokenizer" in objects:
        layers[1] = torch.compile(layers[1], **options)
        model.forward = torch.compile(model.forward, **options)
    model.compile(**options)
    return objects | {"model": torch.compile(model, **options)}


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("prepare", [in_training, compiled])
def test_a_model_in_training_or_compiled(given, expected, prepare, backend):
    objects = prepare(given())
    before = state_of(**objects)
    np.testing.assert_allclose(measured(start(objects, backend=backend).measure), expected, atol=5e-5)
    assert state_of(**objects) == before


def test_a_compiled_bridge_in_training_that_pads_on_the_left(bridge, expected):
    objects = bridge()
    objects["model"].train().tokenizer.padding_side = "left"
    objects = compiled(objects)
    before = state_of(**objects)
    np.testing.assert_allclose(measured(start(objects, backend="hooks").measure), expected, atol=5e-5)
    assert state_of(**objects) == before


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("mode", MODES)
def test_a_model_that_is_made_and_tested_in_a_mode_of_torch(given, expected, mode, backend):
    with MODES[mode]():
        objects = given(dtype=torch.float64)
        objects["model"].float()  # which makes the weights anew
        before = state_of(**objects)
        found = measured(start(objects, backend=backend).measure)
        assert state_of(**objects) == before
    np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize("mode", MODES)
def test_a_model_by_name_is_run_and_searched_in_a_mode_of_torch(tiny_folder, expected, mode):
    flags = {"model": tiny_folder("llama"), "prompts": ROWS}
    with MODES[mode]():
        found = measured(partial(circuit_assay.run, **flags, heads="L1H3"))
        circuit = circuit_assay.discover(**flags, level="edges", size=60)
    np.testing.assert_allclose(found, expected, atol=5e-5)
    assert circuit == circuit_assay.discover(**flags, level="edges", size=60)


@pytest.mark.parametrize(("first", "then"), [(torch.inference_mode, nullcontext), (nullcontext, MODES["autocast"])])
def test_the_mode_may_change_between_setting_up_and_measuring(given, expected, first, then):
    with first():
        subject = start(given())
    with then():
        found = measured(subject.measure)
    np.testing.assert_allclose(found, expected, atol=5e-5)


def test_a_bridge_that_was_made_in_inference_mode(bridge, expected):
    with torch.inference_mode():
        objects = {"model": bridge()["model"].double()}
    before, subject = state_of(**objects), start(objects)
    np.testing.assert_allclose(measured(subject.measure), expected, atol=5e-5)
    assert (state_of(**objects), subject.engine.backend.name) == (before, "fast")


def test_a_model_that_runs_only_under_autocast_is_refused(given):
    objects = given(dtype=torch.bfloat16)
    objects["model"].lm_head.float()
    with MODES["autocast"](), pytest.raises(ValueError, match="Cast it to one"):
        start(objects)


@pytest.mark.parametrize("call", ["experiment", "discover", "run"])
def test_an_exception_leaves_everything_as_it_was(given, call):
    def score(logits, rows):
        raise KeyboardInterrupt

    objects, name = in_training(given()), ["pse"] if call == "run" else []
    with torch.no_grad(), MODES["autocast"]():
        before = state_of(**objects)
        with pytest.raises(KeyboardInterrupt):
            getattr(circuit_assay, call)(*name, **objects, tasks="ioi", n_prompts=4, score=score)
        assert state_of(**objects) == before


def scaled(module, factor):
    return Vector(module, False).edited(lambda value: value * factor())


def test_hooks_that_come_later_are_refused_until_they_are_gone(given, bridge, expected):
    objects, bridged = given(attn_implementation="eager"), bridge()
    model, subject, on_bridge = objects["model"], start(objects), start(bridged)
    model(torch.arange(4)[None], output_attentions=True)  # for which Transformers adds hooks of its own
    with (
        scaled(model.model.layers[1].mlp, lambda: 0),
        bridged["model"].hooks([("blocks.1.hook_in", lambda x, hook: -x)]),
    ):
        for act in (
            partial(subject.measure, "pse"),
            partial(on_bridge.measure, "pse"),
            lambda: subject.clean.score.values,
        ):
            with pytest.raises(ValueError, match="hooks have changed"):
                act()
    np.testing.assert_allclose([measured(subject.measure), measured(on_bridge.measure)], [expected] * 2, atol=5e-5)
    model.model.layers[1].mlp.forward = torch.zeros_like
    with pytest.raises(ValueError, match="hooks have changed"):
        subject.measure("pse")


def test_hooks_that_were_there_are_part_of_the_model(given):
    objects, factors = given(), [0.999]  # so slight that it could pass for rounding
    scaled(objects["model"].model.layers[0].self_attn.o_proj, lambda: factors[-1])
    objects["model"].model.layers[1].self_attn.register_forward_hook(lambda *_: None)
    subject = start(objects)
    np.testing.assert_allclose(
        measured(subject.measure)[:3], by_plain_hooks(objects["model"], subject.examples)[:3], atol=2e-5
    )
    factors.append(2)
    with pytest.raises(ValueError, match="hooks have changed"):
        subject.measure("pse")


def test_hooks_that_we_cannot_run_as_the_model_does_are_refused(given):
    objects = given(dtype=torch.bfloat16)
    layer = objects["model"].model.layers[1]
    with scaled(layer.self_attn, lambda: 0.98), pytest.raises(ValueError, match=r"hook on model\.layers\.1\.self_attn"):
        start(objects)

    def steer(stream):
        stream[:, -1] += 5
        return stream

    with Vector(layer, False).edited(steer), pytest.raises(ValueError, match="in a padded batch"):
        start(objects)
