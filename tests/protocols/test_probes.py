"""The linguistic probes: their stimuli, their readers, and a planted model that binds reflexives."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, Site
from circuit_assay.common.circuits.schema import to_document
from circuit_assay.common.errors import InputError
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.models.loading import load_model
from circuit_assay.protocols.support.probes.files import read_stimuli
from circuit_assay.protocols.support.probes.items import PROBES, by_context, by_continuation
from circuit_assay.protocols.support.probes.scoring import Probe, _stimuli
from circuit_assay.protocols.support.probes.stimuli import built_in
from testbed import planted, relay
from tests.helpers import MIXED, experiment, near, own_log_probs, result_of


@pytest.mark.parametrize("probe", PROBES)
def test_each_probe_has_64_distinct_items(probe):
    assert len(set(built_in(probe))) >= 64


def test_primes_share_no_content_word_with_their_targets():
    for ((same, other),) in built_in("priming"):
        prime, target = (set(text.lower().strip(" .").split()) for text in same)
        assert prime & target <= {"the", "a", "to"}
        assert (" to " in same.context) == (" to " in same.continuation) != (" to " in other.context)


def test_each_reflexive_is_right_as_often_as_wrong():
    contrasts = [contrast for item in built_in("binding_theory") for contrast in item]
    assert Counter(c.likelier.continuation for c in contrasts) == Counter(c.other.continuation for c in contrasts)


def blimp(path, rows, uid="anaphor_gender_agreement"):
    path.write_text("\n".join(json.dumps({"UID": uid, **row}) for row in rows))
    return str(path)


def test_blimp_rows_use_their_narrowest_method(tmp_path):
    rows = [
        {"one_prefix_prefix": "Ann hurt", "one_prefix_word_good": "herself", "one_prefix_word_bad": "himself"},
        {"two_prefix_prefix_good": "Ann", "two_prefix_prefix_bad": "The rock", "two_prefix_word": " spoke"},
        {"sentence_good": "Ann likes her cats.", "sentence_bad": "Ann likes herself cats."},
    ]
    assert read_stimuli([blimp(tmp_path / "b.jsonl", rows)]) == {
        "binding_theory": [
            (by_continuation("Ann hurt", " herself", " himself"),),
            (by_context("Ann", "The rock", " spoke"),),
            (by_continuation("Ann likes", " her cats.", " herself cats."),),
        ]
    }
    unknown = blimp(tmp_path / "u.jsonl", rows, uid="wh_island")
    assert list(read_stimuli([f"Animacy={unknown}"])) == ["animacy"]
    with pytest.raises(InputError, match="say which probe"):
        read_stimuli([unknown])


def test_a_syntaxgym_suite_gives_its_simple_comparisons(tmp_path):
    def condition(name, *texts):
        return {"condition_name": name, "regions": [{"region_number": n, "content": t} for n, t in enumerate(texts, 1)]}

    formula = "[(4;%amb%) > (4;%comma%) ] & [[(4;%amb%) - (4;%comma%)] > [(3;%amb%) - (3;%comma%)]]"
    conditions = [
        condition("amb", "As he ate", "", " the pie", "fell"),
        condition("comma", "As he ate", ",", "the pie", "fell"),
    ]
    suite = {
        "meta": {},
        "predictions": [{"type": "formula", "formula": formula}],
        "items": [{"conditions": conditions}],
    }
    (tmp_path / "s.json").write_text(json.dumps(suite))
    expected = by_context("As he ate, the pie", "As he ate the pie", " fell")
    assert read_stimuli([str(tmp_path / "s.json")]) == {"garden_path": [(expected,)]}


def test_margins_are_the_models_own_log_probabilities(tiny_model, tiny_folder):
    subject = experiment(tiny_model("gpt2"), MIXED, "L0H0").first(4)
    plain, encoder = AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2")), subject.prompts.encoder

    def log_probability(phrase):
        start, whole = 1 + len(encoder.tokens(phrase.context)), [0, *encoder.tokens("".join(phrase))]
        return (
            plain(torch.tensor([whole]))
            .logits[0]
            .log_softmax(-1)[range(start - 1, len(whole) - 1), whole[start:]]
            .sum()
            .item()
        )

    expected = [log_probability(a) - log_probability(b) for ((a, b),) in built_in("priming")[:4]]
    assert Probe(subject, "priming").full.values[:, 0] == pytest.approx(expected, abs=1e-3)


def test_the_overall_mean_is_over_all_tokens_but_the_first(plant):
    """L0H0 gives 1 at the four tokens from the cue on, in the twins that have it: half of them."""
    subject = experiment(plant(planted.shares), planted.both_ways(), "L0H0")
    assert subject.clean.patch(subject.sites(), Fill.OVERALL).score.values[0] == near(4 * (0.6 / 2 + 0.4) - 2)


@pytest.fixture
def cue_items(tmp_path):
    rows = [
        {
            "one_prefix_prefix": pair.clean,
            "one_prefix_word_good": pair.answers[0],
            "one_prefix_word_bad": pair.wrong_answers[0],
        }
        for pair in planted.both_ways()
    ]
    return blimp(tmp_path / "cue.jsonl", rows)


@pytest.mark.parametrize("probe", ["binding_theory", "animacy"])
def test_only_the_true_head_gets_the_items_right(measure, cue_items, probe):
    true, idle = (
        measure(probe, planted.shares, heads, stimuli=(f"{probe}={cue_items}",)) for heads in ("L0H0", "L0H1")
    )
    assert (true.value, true.quantities["full_model"], true.n_prompts) == (near(1), near(1), 24)
    assert idle.outcome == "fail"


@pytest.mark.parametrize("probe", ["priming", "garden_path"])
def test_an_effect_is_the_planted_share_of_the_full_one(measure, cue_items, probe):
    found = measure(probe, planted.shares, "L0H0", stimuli=(f"{probe}={cue_items}",), n_null=3).quantities
    assert (found[f"raw_{probe}"], found["full_model"]) == near((1.2, 2))


def test_a_probe_that_the_model_fails_is_not_applicable(measure):
    assert "full model shows no effect" in measure("animacy", planted.shares, "L0H0").reason


def test_a_space_that_is_a_token_of_its_own_counts_in_a_phrase(tiny_model, tmp_path):
    path = blimp(tmp_path / "b.jsonl", [{"sentence_good": "Mary gave 5", "sentence_bad": "Mary gave John"}])
    subject = experiment(tiny_model("gpt2"), MIXED, "L0H0")
    _, engine = _stimuli(subject.engine, "binding_theory", (path,), subject.settings)
    assert [engine.prompts.decode(example.answers[0]) for example in engine.examples] == [" 5", " John"]


def test_a_true_claim_of_edges_keeps_the_positions_by_which_its_heads_attend(tmp_path):
    """It lists no edge into a key, since a twin has the same positions. A mean over all tokens would erase them."""
    edges = to_document(relay.true_circuit()) | {"edges": ["embed->L0H0.v", "embed->L0H1.v"], "level": "edges"}
    model = load_model(relay.build().save(tmp_path), dtype="float64")
    stimuli = (f"animacy={relay.write_stimuli(tmp_path / 'items.jsonl', 20, 0)}",)

    def accuracy(claim):
        return result_of("animacy", experiment(model, PromptSpec.of(relay.Relay()), claim, stimuli=stimuli)).value

    assert (accuracy(edges), accuracy(edges | {"edges": ["embed->L0H0.k", "embed->L0H1.k"]})) == (1, 0)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_the_overall_mean_of_the_embedding_is_the_mean_token_at_each_position(tiny_model, tiny_folder, backend):
    subject = experiment(tiny_model("gpt2", "float64"), MIXED[:4], "L0H0", backend=backend, score="logprob")
    plain = AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2"), dtype=torch.float64)
    tokens = [token for example in subject.examples for token in example.twin.tokens[1:]]
    mean = plain.transformer.wte.weight[tokens].mean(0)
    plain.transformer.wte.register_forward_hook(
        lambda _, __, out: torch.cat([out[:, :1], mean.expand_as(out[:, 1:])], dim=1)
    )
    expected = [own_log_probs(plain, e.clean.tokens, e.answers).logsumexp(0) for e in subject.examples]
    assert subject.clean.patch([Site("embed")], Fill.OVERALL).score.values == near(np.array(expected))
