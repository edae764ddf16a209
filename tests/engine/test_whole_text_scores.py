"""The scores that read more than the last token, against the Hugging Face model."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Site
from circuit_assay.common.engine.readings.direct import direct_effects
from tests.helpers import MIXED, experiment
from tests.plain_hooks import PlainHooks


def steps(model, tokens):
    return model(tokens).logits[0].double().log_softmax(-1)


@pytest.mark.parametrize(("family", "backend"), [("llama", "fast"), ("llama", "hooks"), ("granite", "hooks")])
def test_loss_and_kl_over_the_answer_in_a_patched_run(tiny_model, tiny_folder, family, backend):
    model = AutoModelForCausalLM.from_pretrained(tiny_folder(family)).requires_grad_(False)
    loss, kl = (experiment(tiny_model(family), MIXED, "L1H2", backend=backend, score=s) for s in ("loss", "kl_answer"))
    plain, losses, divergences = PlainHooks(model, []), [], []
    for example in loss.examples:
        answer, at = example.answers[0], example.clean.positions["name"] + 1
        clean, twin = (torch.tensor([text.tokens + answer]) for text in (example.clean, example.twin))
        before, theirs = steps(model, clean), plain.read(plain.head(1, 2), twin)[:, at, None]
        with plain.head(1, 2).edited(lambda own, at=at, new=theirs: own.index_copy(1, torch.tensor([at]), new)):
            losses.append(-float(model(clean, labels=clean).loss))
            divergences.append(float((before.exp() * (steps(model, clean) - before))[-len(answer) - 1 : -1].sum()))
    found = [one.clean.patch([Site("L1H2", "name+1")], one.twin).score.values for one in (loss, kl)]
    np.testing.assert_allclose(found, [losses, divergences], atol=2e-5)
    assert abs(found[0] - loss.clean.score.values).max() > 1e-3


def test_other_scores_are_read_from_the_records_of_loss(tiny_model):
    loss, usual = (experiment(tiny_model("gpt2"), MIXED, "L1H2", score=score) for score in ("loss", "logit_diff"))
    found, expected = (one.clean.patch(one.sites(), one.twin).score.values for one in (loss.contrasted, usual))
    assert found == pytest.approx(expected, abs=1e-4)
    assert direct_effects(loss.engine, loss.rows).sum(1) == pytest.approx(loss.clean.score.values, abs=1e-3)


def test_a_users_score_can_ask_for_every_token_of_the_answer(tiny_folder):
    rows = [{"clean": p.clean, "corrupt": p.twin, "answer": p.answers[0]} for p in MIXED]
    usual = circuit_assay.experiment(model=tiny_folder("gpt2"), prompts=rows, heads="L1H2", score="logprob")
    tokens = {usual.prompts.decode(example.answers[0]).strip(): example.answers[0] for example in usual.examples}

    def whole_answer(logits, rows, answer_logits):
        pairs = zip(answer_logits, (list(tokens[row["answer"]]) for row in rows), strict=True)
        return [own.log_softmax(-1)[range(len(own)), answer].sum() for own, answer in pairs]

    own = circuit_assay.experiment(model=tiny_folder("gpt2"), prompts=rows, heads="L1H2", score=whole_answer)
    assert max(map(len, tokens.values())) > 1
    assert own.twin.score.values == pytest.approx(usual.twin.score.values, abs=1e-5)
