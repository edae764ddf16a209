"""Tokens with which all prompts begin are computed once, against Hugging Face on one whole text at a time."""

import numpy as np
import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import Fill, Site
from circuit_assay.common.engine.fast import decoder
from circuit_assay.common.engine.fast.forward import LayerLoop
from testbed import tiny
from tests.engine.test_decoders import OPENING, calls_of, mixed_runs
from tests.engine.test_responses import LENGTH, by_hugging_face, direction, ids_of, start_on, tokenizer, tokens_of
from tests.helpers import edge_attributions, near
from tests.plain_hooks import PlainHooks

LONG = " ".join([OPENING] * 9)
ENDINGS = "Mary", "and the park Adam gave a ring to", "Amy gave a book", "Amy gave Tom"
TEXTS = [f"{LONG} {ending}" for ending in ENDINGS]
ROWS = [
    {"clean": f"{LONG} {name} {ending}", "corrupt": f"{LONG} Emma {ending}", "answer": "Tom gave", "wrong_answer": "a"}
    for name, ending in zip(("Mary", "Jane", "Amy", "Adam"), ENDINGS, strict=True)
]


@pytest.fixture
def loaded(tiny_folder):
    return lambda family: transformers.AutoModelForCausalLM.from_pretrained(
        tiny_folder(family), attn_implementation="eager"
    )


def on_rows(model, rows=ROWS, **flags):
    flags = {"heads": "L1H1", "bos": True, "backend": "fast"} | flags
    return circuit_assay.experiment(model=model, tokenizer=tokenizer(), prompts=rows, **flags)


@pytest.mark.parametrize("family", [*tiny.FAST, "long_rope"])
def test_every_family_scores_as_on_whole_texts(loaded, family):
    subject = on_rows(model := loaded(family), batch_size=3)
    assert subject.clean.score.values == near(PlainHooks(model, subject.examples).scores())


def test_an_opening_is_not_shared_across_the_length_at_which_the_frequencies_change(loaded):
    rows = [row | {name: row[name].replace(LONG, OPENING) + " to a" for name in ("clean", "corrupt")} for row in ROWS]
    subject = on_rows(model := loaded("long_rope"), rows)
    assert len(subject.engine.clean.opening.texts[0].tokens) in range(8, 11)
    assert subject.clean.score.values == near(PlainHooks(model, subject.examples).scores())


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2"])
def test_patches_and_gradients_start_from_such_a_record(loaded, family):
    subject = on_rows(model := loaded(family))
    plain = PlainHooks(model, subject.examples)
    patched = subject.clean.patch([Site("L1H1")], subject.twin)
    assert abs((expected := plain.noised(plain.head(1, 1))) - plain.scores()).max() > 1e-3
    assert patched.score.values == near(expected)
    other = on_rows(model, backend="hooks")
    own, theirs = (one.clean.patch([Site("L1H1")], Fill.MEAN).score.values for one in (subject, other))
    assert abs(theirs - plain.scores()).max() > 1e-3
    assert own == near(theirs)
    own, theirs = (edge_attributions(one.engine, one.rows, one.engine.twin) for one in (subject, other))
    assert abs(theirs).max() > 0.01
    assert own == near(theirs)


def test_a_loss_counts_the_openings_own_tokens(loaded):
    subject = start_on(model := loaded("llama"), prompts=TEXTS, score="loss", backend="fast")
    with torch.no_grad():
        losses = [float(model(ids := torch.tensor([one.clean.tokens]), labels=ids).loss) for one in subject.examples]
    assert subject.clean.score.values == near(-np.array(losses))


def test_noise_in_the_opening_is_each_prompts_own(loaded):
    rows = [{name: row[name] for name in ("clean", "answer", "wrong_answer")} | {"position:x": "2"} for row in ROWS]
    own, theirs = (
        on_rows(loaded("llama"), rows, twins="noise", noise_at="x", backend=backend) for backend in ("fast", "hooks")
    )
    own.engine.records.clear()
    record = own.engine.record(own.engine.batch(own.rows), own.engine.twin)
    expected = theirs.engine.record(theirs.engine.batch(theirs.rows), theirs.engine.twin)
    assert record.output.numpy() == near(expected.output.numpy())


def test_a_record_computes_the_opening_once_for_all_chunks(loaded, monkeypatch):
    subject = start_on(loaded("llama"), prompts=TEXTS, backend="fast")
    subject.engine.records.clear()
    work = calls_of(monkeypatch, LayerLoop, "_layer", lambda _, layer, stream, __: len(stream) * (layer == 0))
    for row in subject.rows:
        subject.engine.record(subject.engine.batch((row,)), subject.engine.clean)
    opening = len(ids_of(LONG))
    assert sum(work) == opening + sum(len(ids_of(text)) - opening for text in TEXTS)


@pytest.mark.parametrize("family", tiny.FAST)
def test_every_family_attends_to_a_long_opening_apart(loaded, monkeypatch, family):
    """Some rows end early."""
    model = loaded(family)
    model.generation_config.eos_token_id = [by_hugging_face(model, texts=TEXTS[1:2], length=3)[0][-1]]
    subject = start_on(model, prompts=TEXTS, backend="fast")
    apart = calls_of(monkeypatch, decoder._PooledStep, "_attended", lambda step, *_: len(step._read) == 2)
    assert tokens_of(subject, subject.clean) == by_hugging_face(model, texts=TEXTS)
    assert apart[-1]


@pytest.mark.parametrize("together", [(0, 1, 3, 5), (0, 1, 2, 4)])
def test_each_run_attends_to_its_own_opening(loaded, together):
    subject = start_on(model := loaded("llama"), direction(), TEXTS, backend="fast")
    runs, edits = zip(*map(mixed_runs(subject, model).__getitem__, together), strict=True)
    runs[0].responses(LENGTH, 0, runs)
    expected = [[by_hugging_face(model, one, [text])[0] for text, one in zip(TEXTS, own, strict=True)] for own in edits]
    assert len(set(map(tuple, expected))) > 2
    assert [tokens_of(subject, run) for run in runs] == expected


def test_attention_to_a_word_of_the_opening_can_be_blocked_in_responses(loaded):
    rows = [{"clean": text, "position:words": "0..60"} for text in TEXTS]
    heads = ",".join(f"L{layer}H{head}" for layer in range(3) for head in range(4))
    own, theirs = (
        start_on(loaded("llama"), heads, rows, backend=backend).measure("responses", key="words", max_new_tokens=LENGTH)
        for backend in ("fast", "hooks")
    )
    assert own.quantities["patched_responses"] == theirs.quantities["patched_responses"] != own.quantities["responses"]
