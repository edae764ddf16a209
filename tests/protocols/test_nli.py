"""Input-level effects, for predictors whose behaviour is known."""

import json
import random

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import circuit_assay
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.protocols.studies.nli_effects.effects import draw_variants, effects
from circuit_assay.protocols.studies.nli_effects.items import (
    Context,
    Input,
    WordPair,
    built_in_contexts,
    built_in_word_pairs,
    read_contexts,
    read_word_pairs,
)
from circuit_assay.protocols.studies.nli_effects.predictors import load_predictor
from testbed import tiny, tiny_encoders
from tests.helpers import near, settings_with

PARTS = ["context", "words"]


def measured(part, answer, contexts=None, pairs=None, seed=0):
    units = draw_variants(part, contexts or built_in_contexts(), pairs or built_in_word_pairs(), 60, seed)
    found = effects(part, units, lambda inputs: list(map(answer, inputs)), seed)
    return {name: estimate.point for name, estimate in {"flip_rate": found.value, **found.quantities}.items()}


@pytest.mark.parametrize("part", PARTS)
def test_a_perfect_model_on_four_inputs_flips_every_answer_with_no_signed_effect(part):
    contexts = [Context("some {x}", "up"), Context("no {x}", "down")]
    pairs = [WordPair("dogs", "animals", "narrower"), WordPair("animals", "dogs", "broader")]
    found = measured(part, lambda item: item.entailed, contexts, pairs)
    assert (found["flip_rate"], found["signed_effect"]) == (1, 0)


@pytest.mark.parametrize("part", PARTS)
def test_following_only_the_features_is_wholly_mediated(part):
    found = measured(part, lambda item: item.entailed)
    assert (found["mediated_share"], found["surface_effect"], found["flip_rate_when_kept"]) == pytest.approx((1, 0, 0))


def test_following_only_the_wording_is_not_mediated():
    found = measured("context", lambda item: len(item.context.frame) % 2 == 0)
    assert found["flip_rate"] > 0.3
    assert found["mediated_share"] == 0


def test_a_one_sided_model_has_a_signed_effect():
    assert measured("context", lambda item: item.context.feature == "up")["signed_effect"] == pytest.approx(1)


@given(st.sampled_from(PARTS), st.integers(0, 10**6), st.sampled_from(["frame", "feature"]))
def test_any_model_that_reads_one_side_has_that_part_as_its_total(part, seed, reads):
    """Its answer is a random function of the other part, and of this one's wording or else its feature."""
    contexts, pairs = built_in_contexts(), [pair for pair in built_in_word_pairs() if pair.feature != "none"]

    def answer(item):
        seen = getattr(getattr(item, part), reads)
        other = item.words if part == "context" else item.context
        return random.Random(f"{seed}{sorted(seen)}{other}").random() < 0.5

    found = measured(part, answer, contexts, pairs, seed)
    read, unread = ("surface_effect", "mediated_effect")[:: 1 if reads == "frame" else -1]
    assert (found[read], found[unread]) == pytest.approx((found["flip_rate"], 0))
    assert found["flip_rate"] > 0


def test_own_items_in_any_spelling(tmp_path):
    (tmp_path / "c.csv").write_text("Context;Monotonicity\nsome {x} ran;Upward\n\nno {X} ran;down\n")
    (tmp_path / "w.jsonl").write_text(json.dumps({"premise": "dogs", "hypothesis": "animals", "relation": "⊑"}))
    assert read_contexts(tmp_path / "c.csv") == [Context("no {x} ran", "down"), Context("some {x} ran", "up")]
    assert read_word_pairs(tmp_path / "w.jsonl") == [WordPair("dogs", "animals", "narrower")]
    (tmp_path / "c.csv").write_text("context,monotonicity\nsome dogs ran,up")
    with pytest.raises(InputError, match="line 2"):
        read_contexts(tmp_path / "c.csv")


def classifier(folder, labels, favourite):
    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = "<s>"
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(labels)), **sizes)
    model = transformers.BertForSequenceClassification(config)
    model.classifier.bias.data[labels.index(favourite)] = 100
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("labels", [["ENTAILMENT", "neutral", "contradiction"], ["not_entailment", "ENTAILMENT"]])
def test_the_entailment_label_comes_from_the_config(tmp_path, labels):
    (tmp_path / "c.csv").write_text("context,monotonicity\nsome {x},up\nno {x},down")
    (tmp_path / "w.csv").write_text("premise,hypothesis,relation\na,b,narrower\nb,a,broader\na,c,none")
    files = {"contexts": str(tmp_path / "c.csv"), "word_pairs": str(tmp_path / "w.csv")}
    report = run(
        find_script("nli_effects"),
        settings_with(model=classifier(tmp_path / "m", labels, "ENTAILMENT"), **files),
        Reporter(),
    )
    words = report.results[1]
    assert (words.value, words.quantities["mediated_share"]) == (0, None)
    assert words.quantities["accuracy"] == pytest.approx(2 / 6)


def test_unnamed_labels_are_refused(tmp_path):
    with pytest.raises(InputError, match="LABEL_0, LABEL_1"):
        run(find_script("nli_effects"), Settings(classifier(tmp_path, ["LABEL_0", "LABEL_1"], "LABEL_0")), Reporter())


def test_a_causal_model_is_prompted(tiny_folder):
    report = run(find_script("nli_effects"), Settings(tiny_folder("llama"), n_prompts=5), Reporter())
    assert [(r.outcome, r.n_prompts) for r in report.results] == [("report", 5)] * 2
    assert report.provenance.backend == "fast"


def test_an_encoder_predicts_as_its_own_forward_pass_and_its_interventions_become_prompts(tmp_path):
    model, tokenizer = tiny_encoders.build("bert", id2label=dict(enumerate(["neutral", "entailment", "contradiction"])))
    (tmp_path / "c.csv").write_text("context,monotonicity\nthe {x} was a good film,up\ni liked a {x},down")
    (tmp_path / "w.csv").write_text(
        "premise,hypothesis,relation\nfilm,show,narrower\nshow,film,broader\nfilm,meal,none"
    )
    contexts, pairs = read_contexts(tmp_path / "c.csv"), read_word_pairs(tmp_path / "w.csv")
    inputs = [Input(context, words) for context in contexts for words in pairs]

    def leads():
        logits = torch.cat([model(**tokenizer(*item.sentences, return_tensors="pt")).logits for item in inputs])
        return logits[:, 1] - logits[:, [0, 2]].amax(1)

    model.classifier.bias.data[1] -= leads().detach().sort().values[2:4].mean()  # so that half are called entailed
    folder = tiny_encoders.save((model, tokenizer), tmp_path / "m")
    loaded = load_predictor(Settings(folder), Reporter())
    assert (loaded.provenance.backend, loaded.predict(inputs)) == ("hooks", (leads() > 0).tolist())

    files = {"contexts": tmp_path / "c.csv", "word_pairs": tmp_path / "w.csv", "save_prompts": tmp_path / "out"}
    circuit_assay.run("nli_effects", model=folder, **files)
    subject = circuit_assay.experiment(model=folder, prompts=tmp_path / "out" / "context_effect.jsonl", heads="L0H0")
    by_tokens = {tuple(tokenizer(*item.sentences).input_ids): item for item in inputs}
    assert len(subject.examples) == 4
    for example in subject.examples:
        base, changed = by_tokens[example.clean.tokens], by_tokens[example.twin.tokens]
        assert base.words == changed.words and base.entailed != changed.entailed
        assert (example.answers if base.entailed else example.wrong_answers) == ((1,),)
        for text, item in ((example.clean, base), (example.twin, changed)):
            slot = item.context.text.split().index("{x}")
            assert (text.position("premise_word"), text.position("hypothesis_word")) == (
                1 + slot,
                text.position("sep") + 1 + slot,
            )

    # All heads together carry the whole effect, since nothing else reaches the first token.
    prompts = tmp_path / "out" / "word_pair_effect.jsonl"
    subject = circuit_assay.experiment(model=folder, prompts=prompts, heads="L0H0")
    every = [circuit_assay.Site(head) for head in subject.graph.heads]
    assert abs(subject.clean.score.values - subject.twin.score.values).min() > 1e-3
    assert subject.twin.patch(every, subject.clean).score.values == near(subject.clean.score.values)


def test_an_encoder_decoder_predicts_as_its_own_forward_pass(tmp_path):
    tokenizer, labels = tiny_encoders.tokenizer_of("roberta"), ["contradiction", "neutral", "entailment"]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    sizes |= {"vocab_size": len(tokenizer), "d_model": 8}
    config = transformers.BartConfig(**sizes, init_std=1, id2label=dict(enumerate(labels)))
    torch.manual_seed(0)
    model = transformers.BartForSequenceClassification(config).eval()
    inputs = [Input(context, words) for context in built_in_contexts()[:3] for words in built_in_word_pairs()[:2]]
    logits = torch.cat([model(**tokenizer(*item.sentences, return_tensors="pt")).logits for item in inputs]).detach()
    leads = logits[:, 2] - logits[:, :2].amax(1)
    model.classification_head.out_proj.bias.data[2] -= (middle := leads.sort().values[2:4].mean())
    loaded = load_predictor(Settings(tiny_encoders.save((model, tokenizer), tmp_path)), Reporter())
    assert (loaded.provenance.backend, loaded.predict(inputs)) == ("transformers", (leads > middle).tolist())
