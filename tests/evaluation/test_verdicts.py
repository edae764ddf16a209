"""What a pass must earn, and what a result must say of itself."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuit_assay import Measurement, NotApplicable, Protocol, above, metric
from circuit_assay.common.evaluation import null
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.joint import joint_null
from circuit_assay.common.evaluation.results import MetricResult
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.evaluation.verdicts import judged, verdict
from circuit_assay.common.report.numbers import value_of
from testbed import planted
from testbed.planted import CUE, chain_claim
from tests.helpers import experiment, near, result_of, verdict_of

CHAIN = "L0H0,L1H0,L2H0"
HIGHER = find_script("cate")


def result(values=None, **fields):
    """The first value is the circuit's own."""
    blank = dict.fromkeys(("metric", "id", "model", "task", "headline", "title"), "x")
    summary = None if values is None else null.summary(HIGHER, values[0], np.array(values[1:], float), 50)
    return MetricResult(**blank | {"comparison": ">", "threshold": 0} | fields, n_prompts=50, null=summary)


def joint_p_value(results):
    return joint_null(results, results[0].null.n)[:2]


def true_shares(plant, pairs=None, n_null=19):
    # With seed 0, one of the random circuits is this very circuit.
    return experiment(plant(planted.shares), pairs or planted.pairs(), "L0H0,L1H1,L2H2", n_null=n_null, seed=1)


def fussy_verdict(subject, scores_for):
    @metric("fussy", "X", passes=above(0.5))
    def fussy(experiment):
        if not scores_for(experiment.circuit):
            raise NotApplicable("no value")
        return Measurement(experiment.denoising(experiment.sites()))

    found = judged(evaluate(fussy, subject).result, fussy.threshold)
    return found, verdict(Protocol("x", find_script("a10").about.text, fussy.table), [found], 19, None)


def test_a_random_circuit_with_no_value_counts_as_doing_as_well(plant):
    subject = true_shares(plant)
    assert fussy_verdict(subject, lambda _: True)[1].verdict == "pass"
    only = null.random_circuits(subject, 19)[0]
    found, decided = fussy_verdict(subject, lambda circuit: circuit in (subject.circuit, only))
    assert (found.outcome, found.null.p_value, len(found.null.unscored)) == ("pass", 19 / 20, 18)
    assert "18 of 19 random circuits could not be scored" in " ".join(found.warnings)
    assert (decided.verdict, decided.p_value) == ("incomplete", 19 / 20)


def test_no_pass_where_no_random_circuit_has_a_value(plant):
    subject = true_shares(plant)
    found, decided = fussy_verdict(subject, lambda circuit: circuit == subject.circuit)
    assert (found.outcome, found.null, decided.verdict) == ("pass", None, "incomplete")


@pytest.mark.parametrize(("n_null", "expected"), [(3, "incomplete"), (18, "incomplete"), (19, "pass")])
def test_a_null_too_small_for_significance_gives_no_pass(plant, n_null, expected):
    subject = true_shares(plant, n_null=n_null)
    decided = verdict_of("a06", subject)
    assert (decided.verdict, decided.p_value) == (expected, 1 / (1 + n_null))
    assert ("p cannot reach 0.05" in (decided.reason or "")) == (expected != "pass")


def test_without_a_null_the_verdict_says_so_and_how_much_is_claimed(plant):
    model = plant(planted.chain)
    decided = verdict_of("a06", experiment(model, planted.pairs(), ",".join(map(str, model.graph.heads))))
    assert "No control was run" in decided.reason and "24 of the model's 24 heads (100%)" in decided.reason


def test_each_claim_has_its_own_random_circuits_whatever_its_order(plant):
    def drawn(heads, seed=0):
        subject = experiment(plant(planted.chain), planted.pairs(), heads, n_null=19, seed=seed)
        return [set(circuit.heads) for circuit in null.random_circuits(subject, 19)]

    assert drawn("L0H0,L1H0") == drawn("L1H0,L0H0")
    assert drawn("L0H0,L1H1") != drawn("L0H0,L1H0") != drawn("L0H0,L1H0", seed=1)


def test_the_joint_p_value_pairs_each_random_circuit_with_itself():
    """The first has no value on one metric. If the others moved up to fill its place, two would beat the circuit."""
    results = result([5, np.nan, 9, 0, 1]), result([5, 0, 1, 9, 2])
    assert joint_p_value(results) == (2 / 5, 4)


def test_a_random_circuit_that_misses_a_threshold_does_not_do_as_well():
    """It leads on two metrics of three, as idle heads can on ratios."""
    results = [result([1, 2]), result([1, 2])]
    assert [joint_p_value([*results, result([1, third])])[0] for third in (-1, 0.5)] == [0.5, 1]


@given(st.integers(0, 10**6))
def test_the_joint_p_value_ignores_each_metrics_scale_and_direction(seed):
    one, other = np.random.default_rng(seed).normal(size=(2, 20))
    rescaled = result(1000 * one + 7, threshold=7), result(-np.exp(other), comparison="<", threshold=-1)
    assert joint_p_value(rescaled) == joint_p_value([result(one), result(other)])


def test_one_random_circuit_in_twenty_has_a_significant_joint_p_value():
    rng = np.random.default_rng(0)
    draws = (rng.normal(size=20) + rng.normal(size=(3, 20)) for _ in range(2000))
    rate = np.mean([joint_p_value(list(map(result, values)))[0] <= 0.05 for values in draws])
    assert 0.03 < rate < 0.06


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (planted.pairs(2), "incomplete"),
        (planted.pairs(9), "incomplete"),
        (planted.pairs(2) * 10, "incomplete"),
        (planted.pairs(10), "pass"),
    ],
)
def test_under_ten_distinct_prompts_nothing_passes(plant, pairs, expected):
    subject = true_shares(plant, pairs)
    decided, single = verdict_of("a06", subject), result_of("cate", subject)
    assert (decided.verdict, single.outcome == "pass") == (expected, expected == "pass")
    assert any("distinct prompt" in warning for warning in single.warnings) == (expected != "pass")


def test_what_is_said_of_the_rows_stands_in_the_result_even_from_the_cache(cli, on_chain):
    with on_chain[-1].open("a") as file:
        file.write("\non ?,off w1 ?,yes,no\non w0 w0 ?,off w0 w0 ?,yes,no")
    for cached in (0, 1):
        report = json.loads(cli("run", "pse", *on_chain, "--heads", "2.0", "--skip-unequal", "--json")[1])
        said = " ".join(report["results"][0]["warnings"])
        assert (report["provenance"]["cached_results"], "Skipped 1 of 26" in said, "repeat" in said) == (cached, 1, 1)


def mostly_wrong():
    """The score is 14 where the first filler is one of three words, and -1 on the other nine."""
    model = planted.Planted(tokens={word: {"loud": 1} for word in planted.FILLERS[:3]})
    return model.head(0, 0, "cue", {"out": 0.25}, at=CUE).head(0, 1, "loud", {"out": 3.75}, at=CUE + 1)


def test_the_accuracy_stands_beside_the_outcome_where_the_model_is_mostly_wrong(cli, on_chain, plant_folder):
    command = "run", "a01", *on_chain, "--model", plant_folder(mostly_wrong), "--heads", "0.0", "--n-null", 0
    found = json.loads(cli(*command, "--json")[1])["results"][0]
    assert (found["metric"], found["value"], found["accuracy"]) == ("logit_diff", near(2.75), 0.25)
    assert "prefers the right answer on only 25% of the cue prompts" in found["warnings"][0]
    assert "pass (accuracy 25%)" in cli(*command)[1]


def one_wild_word():
    return (
        planted.Planted(tokens={"w5": {"wild": 1}})
        .head(0, 0, "cue", "out", at=CUE)
        .head(0, 1, "wild", {"out": -50}, at=CUE + 1)
    )


def test_prompts_that_carry_the_mean_are_named(measure):
    (warning,) = (w for w in measure("logit_diff", one_wild_word, "L0H0").warnings if "carry the mean" in w)
    assert all(part in warning for part in ("2 of the 24", "number 6,", "number 18,", "(-198)", "2 without"))
    assert measure("logit_diff", planted.chain, "L0H0").warnings == []


@pytest.mark.parametrize(
    ("extra", "words"),
    [({"mlps": ["0"]}, "MLPs (MLP0) were not tested"), ({"edges": ["L0H0 -> L1H0.v"]}, "1 edges were not tested")],
)
def test_a_verdict_says_what_of_the_claim_was_not_tested(plant, extra, words):
    def said(circuit):
        return " ".join(
            verdict_of("a04", experiment(plant(planted.chain), planted.both_ways(), circuit, level="heads")).warnings
        )

    assert words in said({"heads": CHAIN, **extra})
    assert "not tested" not in said({"heads": CHAIN}) + said(chain_claim())


@pytest.mark.parametrize(
    ("value", "shown"), [(0.79996, "0.79996"), (0.8, "0.800"), (0.8004, "0.8004"), (-1e-9, "0.000")]
)
def test_a_value_shows_its_side_of_the_threshold(value, shown):
    assert value_of(result(value=value, threshold=0.8)) == shown


def test_a_metric_reports_the_positions_that_it_used(measure):
    pairs, declared = planted.both_ways(48), chain_claim(position="end")
    assert measure("iia_variants", planted.chain, declared, pairs).positions == "all"
    assert measure("cate", planted.chain, declared, pairs).positions == "declared"
    assert measure("counterfactual_consistency", planted.chain, chain_claim(), pairs).positions == "last"
