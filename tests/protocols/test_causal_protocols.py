"""A01, A03, A04, A10 and A11 on planted models, against what theory predicts."""

import random
from dataclasses import replace
from itertools import permutations

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from circuit_assay import Estimate, Protocol, Site
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.protocols.metrics.shapley_interactions import shapley_index, subsets
from testbed import planted
from testbed.planted import CUE, both_ways, chain_claim, claim
from tests.helpers import experiment, near, own_scores, scores, verdict_of

TWO = claim({"a": "L0H0", "b": "L1H1"}, "a -> b")


def test_the_logit_difference_and_direct_attribution(measure):
    result = measure("logit_diff", planted.chain, "L0H0,L1H0,L2H0")
    assert result.value == near(2)
    assert result.quantities["direct_per_head"] == near({"L0H0": 0, "L1H0": 0, "L2H0": 4})


@pytest.mark.parametrize(
    ("build", "regained", "lost"),
    [
        (planted.conjunction, (0, 0), (1, 1)),
        (planted.redundancy, (1, 1), (0, 0)),
        (planted.backup, (1, 0), (0, 0)),
        (planted.shares, (0.6, 0.3), (0.6, 0.3)),
    ],
)
def test_patching_and_ablating_each_part(measure, build, regained, lost):
    assert tuple(measure("activation_patching", build, TWO).quantities["recovery_per_head"].values()) == near(regained)
    result = measure("role_ablation", build, TWO)
    assert (*result.quantities["effect_per_role"].values(), result.value) == near((*lost, max(lost)))


def test_scrubbing_keeps_all_with_the_true_variable_and_nothing_with_another(measure):
    def kept(circuit):
        return measure("causal_scrubbing", planted.chain, circuit, both_ways(48)).value

    assert kept(chain_claim(variable="cue")) == near(1)
    assert kept(chain_claim(variable="word")) < 0.3
    assert kept(chain_claim(1, variable="cue")) == near(0)


def test_scrubbing_fails_a_claim_that_has_only_the_last_role_right(measure):
    circuit = claim({"a": "L0H1", "b": "L1H1", "c": "L2H0"}, "a -> b", "b -> c", variable="cue")
    result = measure("causal_scrubbing", planted.chain, circuit, both_ways(48))
    assert (result.quantities["kept_per_scrub"]["all roles"], result.value) == near((1, 0))


def test_meeting_the_thresholds_is_no_pass_where_random_circuits_do_as_well(plant):
    """Any circuit with one head of the chain mediates all of the effect, and a third of random ones have one."""
    with_null, without = (
        verdict_of("a06", experiment(plant(planted.chain), planted.pairs(), "L0H0,L1H5,L2H5", n_null=n))
        for n in (99, 0)
    )
    assert (with_null.verdict, without.verdict, without.p_value) == ("incomplete", "pass", None)
    assert with_null.p_value == pytest.approx(1 - (7 / 8) ** 3, abs=0.12)
    assert "random circuits do as well" in with_null.reason


def test_the_ladder_names_its_rung(plant):
    def reached(circuit):
        found = verdict_of("a01", experiment(plant(planted.chain), both_ways(48), circuit))
        return found.verdict, found.conclusion.partition("of 3: ")[2]

    assert reached(chain_claim(variable="cue")) == (
        "pass",
        "counterfactual. These variables hold: cue in a, cue in b, cue in c.",
    )
    assert reached(chain_claim(variable="word")) == ("fail", "intervention.")
    assert reached("L0H0,L1H0") == ("incomplete", "intervention.")
    assert reached(chain_claim(1, variable="cue")) == ("fail", "association.")


def test_strata_uncover_effects_that_cancel(measure):
    pairs = [replace(p, variables={"sign": "-+"[number % 2]}) for number, p in enumerate(planted.pairs())]
    result = measure("cate", planted.cancellation, "L0H1", pairs)
    assert (result.value, result.outcome) == (near(0), "fail")
    # Where the sign is minus, the head takes the whole gap away, so there is nothing to be a share of.
    assert result.quantities["gap_per_stratum"] == near({"sign=+": 8, "sign=-": 0})
    assert result.quantities["effect_per_stratum"] == {"sign=+": near(0.5), "sign=-": None}


def louder_on_some():
    """L0H0 carries a gap of 4 on every prompt, and L0H1 another 8 where the first filler is even."""
    model = planted.Planted(tokens={word: {"loud": 1} for word in planted.FILLERS[::2]})
    model.head(0, 0, "cue", "out", at=CUE).head(0, 1, "cue", "a", at=CUE).head(0, 2, "loud", "b", at=CUE + 1)
    return model.relu(1, {"a": 1, "b": 1, "one": -1}, {"out": 2})


@pytest.mark.parametrize(("heads", "loud", "soft"), [("L0H0,L0H1", 1, 1), ("L0H0", 1 / 3, 1), ("L0H1", 2 / 3, 0)])
def test_a_stratum_is_judged_by_its_own_gap(measure, heads, loud, soft):
    pairs = [replace(p, variables={"kind": ("loud", "soft")[n % 2]}) for n, p in enumerate(planted.pairs())]
    found = measure("cate", louder_on_some, heads, pairs).quantities
    assert found["effect_per_stratum"] == near({"kind=loud": loud, "kind=soft": soft})


def two_tasks():
    """L0H0 serves the cue and L0H1 serves heat; L1H0 passes on all of the first and half of the second."""
    model = planted.Planted(tokens={"hot": {"heat": 1}, "cold": {}}).head(0, 0, "cue", "a", at=CUE)
    return model.head(0, 1, "heat", {"a": 0.5, "out": 0.5}, at=CUE).head(1, 0, "a", "out")


@pytest.mark.parametrize(("heads", "expected"), [("L0H0", 1), ("L1H0", 1 / 1.5), ("L0H0,L0H1", 0.5), ("L0H1", 0)])
def test_specificity(measure, tmp_path, heads, expected):
    rows = (f"hot {word} w0 ?,cold {word} w0 ?,yes,no" for word in planted.FILLERS)
    (tmp_path / "heat.csv").write_text("\n".join(["clean,corrupt,answer,wrong_answer", *rows]))
    assert measure("intervention_specificity", two_tasks, heads, controls=(str(tmp_path / "heat.csv"),)).value == near(
        expected
    )


def test_specificity_needs_a_control_that_the_model_does(measure):
    assert "--controls" in measure("intervention_specificity", planted.chain, "L0H0").reason


def test_stability_is_one_minus_the_coefficient_of_variation(measure):
    """The four ablations differ in strength here, but a head has the same share of each."""
    for heads, share, value in (("L0H0", 0.6, 1), ("L1H1", 0.3, 1), ("L2H2", 0.1, 0)):
        result = measure("sigma_ablation", planted.shares, heads, both_ways())
        assert (*result.quantities["effect_per_ablation"].values(), result.value) == near((*[share] * 4, value))


def with_a_bias():
    """The chain, and L1H1, which adds the same to `out` on every prompt."""
    return planted.chain().head(1, 1, "one", "out")


def test_a_head_that_only_zero_ablation_notices_is_not_stable(measure):
    result = measure("sigma_ablation", with_a_bias, "L1H1", both_ways(48)[:32])
    shares = result.quantities["effect_per_ablation"]
    assert (shares["mean"], shares["resample"], shares["twin"], result.value) == near((0, 0, 0, 0))
    assert shares["zero"] > 0.3


def test_stability_has_no_value_where_an_ablation_of_all_heads_does_nothing(measure):
    """No prompt has the cue, so every head's output is 0 already."""
    assert measure("sigma_ablation", planted.chain, "L1H0", planted.both_ways(48)[24:]).outcome == "not_applicable"


@pytest.mark.parametrize(
    ("build", "heads", "kept"),
    [(planted.chain, "L0H0,L1H0,L2H0", 1), (planted.chain, "L0H0,L2H0", 0), (planted.shares, "L0H0,L2H2", 0.7)],
)
def test_invariance(measure, build, heads, kept):
    assert measure("resample_complement", build, heads, both_ways()).value == near(kept)


@pytest.mark.parametrize(
    ("build", "heads", "expected"),
    [
        (planted.chain, "L1H0", 0),
        (planted.conjunction, "L0H0", 1),
        (planted.redundancy, "L0H0", 1),
        (planted.redundancy, "L0H0,L1H1", 0),
        (planted.chain, "L1H5", 1),
    ],
)
def test_misalignment(measure, build, heads, expected):
    assert measure("misalignment", build, heads).value == near(expected)


@pytest.mark.parametrize(
    ("build", "classes", "sets"),
    [
        (planted.conjunction, ["necessary", "necessary", "idle"], [["L0H0", "L1H1"]]),
        (planted.redundancy, ["INUS", "INUS", "idle"], [["L0H0"], ["L1H1"]]),
        (planted.backup, ["INUS", "INUS", "idle"], [["L0H0"], ["L1H1"]]),
        (planted.suppressed, ["necessary", "suppressor", "idle"], [["L0H0"]]),
        (planted.chain, ["idle"] * 3, []),
    ],
)
def test_inus_classes(measure, build, classes, sets):
    result = measure("minimality_class", build, "L0H0,L1H1,L2H5")
    assert list(result.quantities["class_per_head"].values()) == classes
    assert list(result.quantities["heads_per_set"].values()) == sets
    assert result.value == near(len({head for heads in sets for head in heads}) / 3)


def test_the_share_of_needed_heads_has_the_doubt_of_a_rate_over_heads(measure):
    twelve = ",".join(f"L{layer}H{number}" for layer in range(2) for number in range(6))
    result = measure("minimality_class", planted.redundancy, twelve)
    exact = stats.binomtest(2, 12).proportion_ci()
    assert result.value == near(2 / 12)
    assert result.ci == pytest.approx(tuple(exact), abs=0.03)


def test_eap_ranks_the_chain_first(measure):
    assert measure("eap", planted.chain, chain_claim()).value > 0.99
    assert measure("eap", planted.chain, chain_claim(1)).value < 0.1


@pytest.mark.parametrize(
    ("build", "interaction", "values"),
    [
        (planted.conjunction, 1, (0.5, 0.5)),
        (planted.redundancy, -1, (0.5, 0.5)),
        (planted.backup, -1, (0.5, 0.5)),
        (planted.shares, 0, (0.6, 0.3)),
    ],
)
def test_shapley_values_and_interactions(measure, build, interaction, values):
    found = measure("shapley_interactions", build, TWO, n_null=3).quantities
    assert found["interaction_per_pathway"] == near({"a -> b": interaction})
    assert tuple(found["shapley_per_role"].values()) == near(values)


def test_a_chain_is_synergistic_and_a_sum_is_not(measure):
    # One of the first 19 random circuits is the chain itself.
    chain = measure("pairwise_synergy", planted.chain, chain_claim(), n_null=59)
    assert chain.quantities["synergy_per_pair"] == near({"L0H0->L1H0": 1, "L1H0->L2H0": 1})
    assert (chain.value, chain.outcome) == (near(1 - chain.null.p95), "pass")
    shapley = measure("shapley_interactions", planted.chain, chain_claim(), n_null=59)
    assert (shapley.value, shapley.outcome) == (near(0.5 - shapley.null.p95), "pass")
    for name in ("pairwise_synergy", "shapley_interactions"):
        assert measure(name, planted.shares, TWO, n_null=19).outcome == "fail"
        assert "--n-null" in measure(name, planted.chain, chain_claim()).reason


@given(st.integers(0, 10**6))
def test_shapley_values_are_mean_gains_over_all_orders(seed):
    rng, players = random.Random(seed), "abcd"
    payoffs = {coalition: rng.random() for coalition in subsets(players)}
    before = [frozenset(order[: order.index("b")]) for order in permutations(players)]
    expected = sum(payoffs[others | {"b"}] - payoffs[others] for others in before) / len(before)
    assert float(shapley_index(lambda s: Estimate.fixed(payoffs[s], 9), players, "b", rng)) == pytest.approx(expected)


def test_sampled_shapley_is_close_for_many_players():
    """Players 0, 1 and 2 win together, so each is worth a third, and any two interact by a half."""

    def index(*focus):
        return float(shapley_index(lambda s: Estimate.fixed({0, 1, 2} <= s, 9), range(12), focus, random.Random(0)))

    assert (index(0), index(0, 1), index(5), index(0, 5)) == pytest.approx((1 / 3, 1 / 2, 0, 0), abs=0.15)


def test_a_preempted_backup_is_no_actual_cause_but_is_the_witness(measure):
    found = measure("actual_cause", planted.backup, TWO).quantities
    assert found["cause_per_role"] == {"a": True, "b": False}
    assert found["witness_per_role"] == {"a": "b", "b": None}


def test_redundant_heads_are_a_cause_only_together(measure):
    assert measure("actual_cause", planted.redundancy, "L0H0,L1H1").value == 0
    together = measure("actual_cause", planted.redundancy, claim({"both": "L0H0,L1H1"})).quantities
    assert (together["cause_per_role"], together["minimal_per_role"]) == ({"both": True}, {"both": True})


def test_a_role_with_a_spare_head_is_not_minimal(measure):
    found = measure("actual_cause", planted.conjunction, claim({"a": "L0H0,L0H4"})).quantities
    assert (found["minimal_per_role"], found["smaller_per_role"]) == ({"a": False}, {"a": ["L0H0"]})


@pytest.mark.parametrize("name", ["a01", "a04", "a10", "a11"])
def test_the_true_chain_passes_and_idle_heads_fail(plant, name):
    true, idle = (
        verdict_of(name, experiment(plant(planted.chain), both_ways(48), chain_claim(index, variable="cue"), n_null=19))
        for index in (0, 1)
    )
    assert (true.verdict, idle.verdict) == ("pass", "fail")


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_all_heads_score_as_the_model_does_and_none_as_it_does_on_the_twins(plant, plant_folder, backend):
    """These raw scores are the 1 and the 0 of faithfulness."""
    subject = experiment(plant(planted.shares), both_ways(), "L0H0", backend=backend)
    own = transformers.AutoModelForCausalLM.from_pretrained(plant_folder(planted.shares))
    every, none = scores([subject.alone([Site(head) for head in subject.graph.heads]), subject.alone([])])
    assert every == near(own_scores(own, subject.examples))
    assert none == near(own_scores(own, subject.examples, "twin"))
    assert every - none == near([4] * 24)


def test_a_metric_has_the_same_threshold_alone_and_in_its_protocol():
    rows = [row for script in all_scripts().values() if isinstance(script, Protocol) for row in script.table]
    assert [metric.name for metric, threshold in rows if "." in metric.id and threshold != metric.threshold] == []
