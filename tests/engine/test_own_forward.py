"""Scores against Hugging Face's own forward pass, which shares no code with ours or with TransformerLens."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from circuit_assay import NotApplicable, Site
from circuit_assay.common.engine.readings.direct import direct_effects
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.experiment.encoders import encoder_for
from circuit_assay.common.interventions import Intervention, Source
from circuit_assay.common.models.loading import borrow, load_model
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.runs import Run
from circuit_assay.common.settings import Settings
from testbed import tiny
from testbed.planted import claim
from tests.helpers import MIXED, experiment, own_log_probs, own_scores, result_of, scores

EVERY = [family for family in tiny.FAST | tiny.HOOKS_ONLY | tiny.ODD if family != "opt_350m"]


@pytest.fixture
def own(tiny_folder):
    return lambda family: AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")


@pytest.mark.parametrize("family", EVERY)
def test_prompts_of_mixed_lengths_score_as_in_the_model_itself(tiny_model, own, family):
    """With all heads kept the score is the prompt's. With every head, MLP and embedding corrupted it is the twin's."""
    subject = experiment(tiny_model(family), MIXED, "L0H0")
    every = [Site(head) for head in subject.graph.heads]
    runs = [subject.clean, subject.alone(every), subject.clean.patch(every, subject.clean), subject.twin]
    clean, corrupt = (own_scores(own(family), subject.examples, side) for side in ("clean", "twin"))
    np.testing.assert_allclose(scores(runs), [clean, clean, clean, corrupt], atol=2e-4)
    # One-token answers follow a last token that the twin shares, so only heads can tell the two apart.
    np.testing.assert_allclose(scores([subject.alone([])])[0, :2], corrupt[:2], atol=2e-4)


@pytest.mark.parametrize("family", ["unscaled", "llama_window", "neox_window"])
def test_an_odd_config_keeps_the_fast_back_end(tiny_model, family):
    assert experiment(tiny_model(family), MIXED, "L0H0").engine.backend.name == "fast"


def test_hooks_that_would_run_another_model_are_refused(tiny_model):
    with pytest.raises(InputError, match=r"own logits .* Try --backend fast"):
        experiment(tiny_model("unscaled"), MIXED, "L0H0", backend="hooks")


def test_a_fault_that_shows_only_on_long_prompts_is_caught(tiny_model, own, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.engine.packing.Packed.visible", lambda tokens, _: tokens.distance >= 0)
    short, mixed = (experiment(tiny_model("mistral"), pairs, "L0H0") for pairs in (MIXED[:2], MIXED))
    assert [subject.engine.backend.name for subject in (short, mixed)] == ["fast", "hooks"]
    np.testing.assert_allclose(mixed.clean.score.values, own_scores(own("mistral"), mixed.examples), atol=2e-4)


def with_offset(folder, offset, dtype=torch.float32):
    """Its logits all lie this much higher, as GPT-2's lie 100 lower and Pythia's 1,000 higher."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model.lm_head.bias = torch.nn.Parameter(torch.full((model.lm_head.out_features,), offset, dtype=dtype))
    return borrow(model, AutoTokenizer.from_pretrained(folder))


def test_a_common_offset_of_the_logits_hides_no_fault(tiny_folder, own, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.engine.packing.Packed.visible", lambda tokens, _: tokens.distance >= 0)
    subject = experiment(with_offset(tiny_folder("mistral"), 3000.0), MIXED, "L0H0")
    np.testing.assert_allclose(subject.clean.score.values, own_scores(own("mistral"), subject.examples), atol=2e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("offset", [0.0, -100.0, 1000.0])
def test_rounding_in_half_precision_is_no_fault(tiny_folder, dtype, offset):
    assert experiment(with_offset(tiny_folder("mistral"), offset, dtype), MIXED, "L0H0").engine.backend.name == "fast"


def test_one_wrong_logit_among_many_is_a_fault_and_a_shift_of_all_is_none(tiny_model):
    logits = 3 * torch.randn(1, 50_000, generator=torch.Generator().manual_seed(0))
    model, one = tiny_model("gpt2"), torch.arange(50_000) == 7
    assert (model.predict_alike(logits, logits + 0.1 * one), model.predict_alike(logits, logits + 5)) == (False, True)


def test_a_norm_after_the_block_is_refused_in_words(cli, tiny_folder):
    status, _, err = cli("run", "pse", "--model", tiny_folder("opt_350m"), "--heads", "L0H0")
    assert (status, "does not run with hooks" in err, "Traceback" in err) == (2, True, False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["olmoe", "laguna"])
def test_edges_are_refused_where_one_norm_spans_all_heads_or_a_gate_reads_past_them(tiny_model, family, dtype):
    model = tiny_model(family, dtype)
    for head in model.graph.heads:
        with pytest.raises(NotApplicable, match="each head by itself"):
            model.require_edges(into=[head])


@pytest.mark.parametrize("family", ["gpt2", "bloom", "granite", "gemma2"])
def test_a_full_blend_gives_the_other_prompts_score(tiny_model, own, family):
    subject = experiment(tiny_model(family), MIXED, "L0H0")
    engine = subject.engine
    blended = Run(subject.selection, Intervention(Source(engine.clean.texts, engine.twin.texts, blend=1)))
    np.testing.assert_allclose(blended.score.values, own_scores(own(family), engine.examples, "twin"), atol=2e-4)


def test_noise_grows_with_the_embeddings_multiplier(tiny_model, own):
    deviation = own("granite").get_input_embeddings().weight.std().item()
    assert tiny_model("granite").embedding_deviation == pytest.approx(5 * deviation, rel=0.02)


@pytest.mark.parametrize("family", ["olmoe", "bloom", "granite", "unscaled", "long_rope"])
def test_no_metric_breaks_on_an_odd_model(tiny_model, family, monkeypatch):
    monkeypatch.setattr(
        "circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True
    )  # a random model has no gap
    declared = {"position": "end", "attends_to": "io", "copies": "io", "variable": "position"}
    subject = experiment(
        tiny_model(family), "ioi", claim({"a": "L0H0", "b": "L2H1"}, "a -> b", **declared), n_prompts=6
    )
    slow = ("das_iia", "multi_axis_iia", "intervention_specificity")
    metrics = [
        m
        for m in all_scripts().values()
        if isinstance(m, Metric) and not {"stimuli", "top_k"} & {k.name for k in m.keywords}
    ]
    results = [evaluate(metric, subject).result for metric in metrics if metric.name not in slow]
    assert {r.metric: r.reason for r in results if r.outcome == "error"} == {}
    assert sum(result.value is not None for result in results) >= 12


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("score", ["prob_diff", "logprob", "kl"])
def test_each_score(tiny_model, own, score, backend):
    subject, model = experiment(tiny_model("llama"), MIXED, "L0H0", score=score, backend=backend), own("llama")
    expected = []
    for example in subject.examples:
        right, wrong = (
            own_log_probs(model, example.twin.tokens, some).exp().sum()
            for some in (example.answers, example.wrong_answers)
        )
        with torch.no_grad():
            p, q = (model(torch.tensor([t.tokens])).logits[0, -1].softmax(0) for t in (example.clean, example.twin))
        expected.append({"prob_diff": right - wrong, "logprob": right.log(), "kl": -(p * (p / q).log()).sum()}[score])
    everything = [Site(node) for node in subject.graph.senders]
    found = scores([subject.twin, subject.clean.patch(everything, subject.twin)])
    np.testing.assert_allclose(found, [expected, expected], atol=1e-5, rtol=1e-3)


def test_each_continuation_counts_once(tiny_model, own):
    def score(right, wrong):
        subject = experiment(
            tiny_model("gpt2", "float64"), [Pair("When Mary went to", "When John went to", right, wrong)], "L0H0"
        )
        return subject.clean.score.values[0], subject.examples[0]

    assert score(("John", "John Smith", "John Smith Doe"), ("Amy",))[0] == pytest.approx(score(("John",), ("Amy",))[0])
    found, example = score(("John",), ("John Smith",))
    short, long = own_log_probs(own("gpt2"), example.clean.tokens, example.answers + example.wrong_answers).exp()
    assert found == pytest.approx(((short - long) / long).log().item(), abs=1e-4)


def test_without_wrong_answers_the_model_is_right_where_greedy_decoding_is(tiny_model, own):
    model, encoder = own("llama"), encoder_for(tiny_model("llama"), Settings())
    with torch.no_grad():
        ranked = [model(torch.tensor([encoder.encode(p).clean.tokens])).logits[0, -1].topk(2).indices for p in MIXED]
    pairs = [
        Pair(p.clean, p.twin, (int(top[int(row >= 2)]),), ())
        for row, (p, top) in enumerate(zip(MIXED, ranked, strict=True))
    ]
    result = result_of("logit_diff", experiment(tiny_model("llama"), pairs, "L0H0", score="logprob"))
    assert result.accuracy == result.quantities["accuracy"] == 2 / 5


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama"])
def test_direct_attribution_reads_a_head_through_the_frozen_norm(tiny_model, own, family):
    """By hand: the head's output goes through the norm's centring and gain, and the real stream's scale."""
    subject, model, seen = experiment(tiny_model(family), MIXED[:2], "L1H2"), own(family), {}
    modules = dict(model.named_modules())
    out, norm = {
        "gpt2": ("transformer.h.1.attn.c_proj", "transformer.ln_f"),
        "neox": ("gpt_neox.layers.1.attention.dense", "gpt_neox.final_layer_norm"),
        "llama": ("model.layers.1.self_attn.o_proj", "model.norm"),
    }[family]
    for name in (out, norm):
        modules[name].register_forward_pre_hook(lambda _, inputs, name=name: seen.update({name: inputs[0][0, -1]}))
    expected = []
    for example in subject.examples:
        model(torch.tensor([example.clean.tokens]))
        weight = modules[out].weight if family == "gpt2" else modules[out].weight.T
        written, stream = seen[out][16:24] @ weight[16:24], seen[norm]
        if family != "llama":
            written, stream = written - written.mean(), stream - stream.mean()
        right, wrong = model.get_output_embeddings().weight[[example.answers[0][0], example.wrong_answers[0][0]]]
        expected.append(((right - wrong) @ (modules[norm].weight * written / stream.square().mean().sqrt())).item())
    found = result_of("logit_diff", subject).quantities["direct_logit_attribution"]
    assert found == pytest.approx(np.mean(expected), abs=1e-4)


@pytest.mark.parametrize("score", ["logit_diff", "prob_diff"])
def test_direct_attributions_add_up_to_the_score(tiny_model, own, score):
    """Llama has no biases. Answers of several tokens, or several answers, are no linear readout and add up too."""
    subject, blank = experiment(tiny_model("llama"), MIXED, "L0H0", score=score), own("llama")
    blank.get_output_embeddings().weight.data.zero_()
    of_equal_logits = own_scores(blank, subject.examples, probabilities=score == "prob_diff")
    parts = direct_effects(subject.engine, subject.rows)
    np.testing.assert_allclose(parts[:, -1], of_equal_logits, atol=1e-5, rtol=1e-3)
    np.testing.assert_allclose(parts.sum(1), subject.clean.score.values, atol=1e-5, rtol=1e-3)


@pytest.mark.hub
def test_overlapping_answers_on_distilgpt2():
    pairs = [
        Pair(f"{who} from Boston to", f"{who} from London to", (" New", " New York"), (" Paris",))
        for who in ("He moved", "She flew")
    ]
    subject = experiment(load_model("distilgpt2", device="cpu"), pairs, "L0H0", bos=False)
    assert float(subject.clean.score.mean()) == pytest.approx(2.138, abs=2e-3)


@pytest.mark.hub
def test_induction_on_pythia_does_not_hang_on_the_seed():
    model = load_model("EleutherAI/pythia-70m", device="cpu")
    for seed in (0, 5):
        values = experiment(model, "induction", "L0H0", seed=seed).clean.score.values
        assert 2 < values.mean() < 12
        assert abs(values).max() < 30


def test_heads_may_differ_in_size_between_layers(tiny_model, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)  # a random model
    monkeypatch.setattr("circuit_assay.common.engine.gradients.subspaces._STEPS", 2)
    model = tiny_model("gemma4")
    circuit = claim({"a": "L0H0", "b": "L1H2,L2H1"}, "a -> b", position="end", variable="position")
    subject = experiment(model, "ioi", circuit, n_prompts=8)
    assert (model.has_edges, result_of("das_iia", subject).value is not None) == (False, True)
    assert result_of("intermediate_state_prediction", subject).value is not None
    assert [model.output_weight(layer).shape[1] for layer in range(3)] == [16, 8, 16]


class Int8(torch.nn.Linear):
    def forward(self, tensor):
        return torch.nn.functional.linear(tensor, self.weight / 64)


def test_quantized_weights_have_no_edges_and_their_heads_are_still_patched(own):
    model = own("llama")
    model.config.quantization_config = {"quant_method": "bitsandbytes"}
    for module in (module for module in model.model.layers.modules() if isinstance(module, torch.nn.Linear)):
        module.__class__, module.weight = Int8, torch.nn.Parameter((64 * module.weight).to(torch.int8), False)
    subject = experiment(borrow(model, tiny.tokenizer()), MIXED, "L0H0")
    assert result_of("logit_diff", subject).value is not None
    np.testing.assert_allclose(subject.clean.score.values, own_scores(model, subject.examples), atol=2e-4)
    with pytest.raises(NotApplicable, match="quantized"):
        subject.engine.model.require_edges()
