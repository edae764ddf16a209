"""Other choices, spare units, the direct path and the joint control, on planted models and against plain hooks."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay.common.engine.engine import Engine
from circuit_assay.unstable import InputError
from testbed import planted
from tests.helpers import near
from tests.plain_hooks import PlainHooks

ROWS = planted.rows(planted.both_ways(48))
CHAIN = "L0H0,L1H0,L2H0"


def saturated():
    """L0H0 gives 3/4 of the logit difference, and L1H1 the rest. But without L1H1 the model still answers no."""
    model = planted.Planted().head(0, 0, "cue", {"out": 0.75}, at=planted.CUE)
    return model.head(1, 1, "cue", {"out": 0.25}, at=planted.CUE).logit("yes", {"out": 20, "one": -18})


def probability_gap(model, out):
    """P(yes) − P(no) where all other tokens have the logit 0."""
    odds = np.exp(20 * out - 18)
    return (odds - 1) / (odds + len(model.vocabulary) - 1)


def test_a_score_that_turns_the_answer_is_named(start):
    found = start(saturated, "L0H0", n_null=0).measure("robustness")
    ends = [probability_gap(saturated(), out) for out in (0, 0.75, 1)]
    kept = found.quantities["enough_per_choice"]
    assert (kept["logit_diff, twin"], kept["prob_diff, twin"]) == near(
        (0.75, (ends[1] - ends[0]) / (ends[2] - ends[0]))
    )
    assert (found.outcome, found.quantities["matters_most"]) == ("fail", "the score prob_diff")
    assert start(saturated, "L0H0,L1H1", n_null=0).measure("robustness").value == 1


@pytest.mark.parametrize(
    ("build", "heads", "conclusion", "reason"),
    [
        (saturated, "L0H0,L1H1", "supported", "it is needed and enough"),
        (saturated, "L0H0", "depends", "with the score prob_diff it is not enough"),
        (saturated, "L1H1", "not_supported", "it is not enough"),
        (saturated, "L0H0,L1H1,L2H0,L2H1,L2H2", "not_supported", "most of it can go"),
        (planted.Planted, "L0H0", "not_supported", "the model does not do the task"),
    ],
)
def test_the_review_opens_with_its_conclusion(start, build, heads, conclusion, reason):
    review = start(build, heads).review()
    assert (review.conclusion, reason in review.summary) == (conclusion, True)
    assert review.to_dict()["reviews"][0]["conclusion"] == conclusion
    for text in (review.to_markdown(), review.to_latex(), review._repr_html_()):
        assert text.index(review.summary.partition(":")[0]) < text.index("Is the claim needed?")


def test_too_few_prompts_or_no_control_leave_a_true_claim_unsettled(start):
    for flags in ({"prompts": planted.rows()[:8]}, {"n_null": 0}):
        assert start(saturated, "L0H0,L1H1", **flags).review().conclusion == "unsettled"


def test_check_keeps_its_rule_whatever_the_new_rows_say(cli, on_chain, plant_folder):
    status, screen, _ = cli(
        "review",
        "--check",
        *on_chain[2:],
        "--model",
        plant_folder(planted.shares),
        "--heads",
        "L0H0,L1H1,L2H2,L0H1,L0H2,L1H2,L1H3",
    )
    assert (status, screen.splitlines()[0]) == (0, "The claim is not supported: most of it can go.")


def test_each_score_equals_plain_hooks_and_costs_no_run(tiny_folder, monkeypatch):
    flags = {"model": tiny_folder("llama"), "dtype": "float64", "tasks": "ioi", "n_prompts": 12, "n_null": 0}
    subject = circuit_assay.experiment(**flags, heads="L0H1,L1H0")
    own = AutoModelForCausalLM.from_pretrained(flags["model"], dtype=torch.float64).requires_grad_(False)
    hooks, made, run = PlainHooks(own, subject.examples), [], Engine.run
    monkeypatch.setattr(
        Engine, "run", lambda self, batch, runs, *more: made.extend(runs) or run(self, batch, runs, *more)
    )
    # A random model has no gap in its answers that can be told from 0, but it has one in KL divergence.
    found = circuit_assay.experiment(**flags, heads="L0H1,L1H0", score="kl").measure("robustness").quantities
    patched = [one for one in made if one.patches]
    assert len(patched) == len(set(patched))

    def divergence(example, heads):
        clean, twin = (torch.tensor([text.tokens]) for text in (example.clean, example.twin))
        values = [hooks.read(head, twin) for head in heads or ()]
        with ExitStack() as stack:
            for head, value in zip(heads or (), values, strict=True):
                stack.enter_context(head.edited(lambda _, value=value: value))
            other = own(clean if heads else twin).logits[0, -1].log_softmax(0)
        whole = own(clean).logits[0, -1].log_softmax(0)
        return float(whole.exp() @ (whole - other))

    lost, gap = (
        np.mean([divergence(e, heads) for e in subject.examples])
        for heads in ([hooks.head(0, 1), hooks.head(1, 0)], None)
    )
    assert found["needed_per_choice"]["kl, twin"] == near(lost / gap)
    assert "kl, twin, swapped twins" in found["needed_per_choice"]


@pytest.mark.parametrize("score", ["logit_diff", "prob_diff", "logprob", "kl"])
def test_a_choice_has_the_value_that_its_own_flags_give(start, score):
    flags = {"heads": "L0H0,L2H2", "prompts": ROWS, "n_null": 0}
    found = start(planted.shares, **flags).measure("robustness").quantities
    alone = start(planted.shares, score=score, **flags)
    assert found["needed_per_choice"][f"{score}, twin"] == near(alone.measure("mediation_v2").value)
    assert found["enough_per_choice"][f"{score}, twin"] == near(alone.measure("faithfulness").value)
    assert found["enough_per_choice"][f"{score}, resample"] == near(alone.measure("resample_complement").value)


def test_a_user_adds_positions_and_twins_of_their_own(start, saved):
    claim = planted.claim({"mover": "L0H0"}, position="end")
    rows = [f"{pair.clean},{pair.twin},yes,no" for pair in planted.pairs(36)[24:]]
    file = saved("other.csv", "\n".join(["clean,corrupt,answer,wrong_answer", *rows]))
    subject = start(planted.shares, None, circuit=claim, positions="declared", n_null=0)
    lost = subject.measure("robustness", vary=["Positions", file, "noise"]).quantities["needed_per_choice"]
    assert [lost[f"logit_diff, twin, {name}"] for name in ("all positions", f"the twins of {file}")] == near([0.6, 0.6])
    assert "logit_diff, twin, noisy twins" in lost
    with pytest.raises(InputError, match="'position' is no choice"):
        subject.measure("robustness", vary="position")


@pytest.mark.parametrize(
    ("build", "heads", "spare"),
    [
        (planted.chain, CHAIN, []),
        (planted.chain, f"{CHAIN},L0H1,L1H1,L2H1,L2H2", ["L0H1", "L1H1", "L2H1", "L2H2"]),
        (planted.shares, "L0H0,L1H1,L2H2,L2H0", ["L2H0"]),
        (planted.redundancy, "L0H0,L1H1,L2H2", ["L2H2", "L0H0"]),
    ],
)
def test_the_spare_units_are_those_that_do_nothing_or_have_a_stand_in(start, build, heads, spare):
    found = start(build, heads).measure("spare_units")
    assert (found.quantities["spare"], found.value) == (spare, near(len(spare) / len(heads.split(","))))


def test_a_claim_of_nearly_all_heads_is_not_lean(start):
    heads = ",".join(f"L{layer}H{index}" for layer in range(3) for index in range(7))
    lean = start(planted.chain, heads, prompts=ROWS).review(n_null=0).answers["lean"]
    assert (lean.word, lean.value) == ("no", near(18 / 21))


def two_routes():
    """Before layer 1, `a` reaches the logits by L1H0, and `out` by itself. Each carries a half."""
    model = planted.Planted(layers=2).head(0, 0, "cue", {"a": 1, "out": 0.5}, at=planted.CUE)
    return model.head(1, 0, "a", {"out": 0.5})


@pytest.mark.parametrize(("features", "direct", "word"), [("a", 0, "yes"), ("out", 1, "no")])
def test_a_direction_that_is_the_answer_itself_is_told_so(start, features, direct, word):
    flags = {"vector": two_routes().vector(features), "site": "blocks.1.hook_resid_pre", "at": "end", "n_null": 0}
    review = start(two_routes, None, **flags).review()
    lean = review.answers["lean"]
    assert (lean.word, lean.value, "the answer itself" in review.summary) == (word, near(direct), bool(direct))


def test_the_joint_control_tells_a_chain_from_random_claims_that_hold_a_link(start):
    subject = start(planted.chain, CHAIN, prompts=ROWS, n_null=99)
    own, joint = (
        subject.measure(name).to_dict()["results"][0]["null"] for name in ("mediation_v2", "needed_and_enough")
    )
    assert own["p_value"] > 0.2 and joint["p_value"] <= 0.05
    assert start(planted.chain, "L0H0,L1H0,L2H1", prompts=ROWS).measure("needed_and_enough").value == near(0.5)
