"""The default null draws as many random circuits as the case needs, and its p-values stay valid."""

import json

import numpy as np
import pytest

from circuit_assay import Protocol, above, metric
from circuit_assay.common.evaluation import null
from circuit_assay.common.stats import sequential
from circuit_assay.common.stats.estimates import Estimate
from testbed import planted, sequential_null
from tests.helpers import experiment, result_of, verdict_of

CHAIN = "L0H0,L1H0,L2H0"


def ended(as_good):
    count = 0
    while wanted := sequential.next_count(as_good[:count]):
        count = wanted
    return count, sequential.p_value(as_good[:count])


def test_each_p_value_is_the_chance_of_one_as_small():
    draws = np.random.default_rng(0).random((20_000, 100))
    counts, p_values = np.array([ended(row[1:] >= row[0]) for row in draws]).T
    for p_value in np.unique(p_values):
        spread = (p_value * (1 - p_value) / len(draws)) ** 0.5
        assert np.mean(p_values <= p_value) == pytest.approx(p_value, abs=4 * spread)
    assert counts.mean() < 19


@pytest.mark.parametrize(
    ("as_good", "count", "passes"),
    [
        (range(99), 6, False),
        ((), 29, True),
        ((40, 41, 42, 43), 29, True),
        ((3,), 99, True),
        ((3, 9, 20, 30), 60, False),
    ],
)
def test_only_a_close_case_goes_on(as_good, count, passes):
    drawn, p_value = ended(np.isin(np.arange(99), as_good))
    assert (drawn <= count if not passes else drawn == count, p_value <= 0.05) == (True, passes)


@pytest.mark.parametrize("threshold", [-9, 0.5])
def test_a_protocols_p_value_is_valid_and_has_more_power_than_19_circuits(threshold):
    p_values, _ = sequential_null.sample(600, 0, threshold)
    assert 0.02 < np.mean(p_values <= 0.05) < 0.07
    assert np.mean(p_values <= 0.25) < 0.29
    stopping, fixed = (np.mean(sequential_null.sample(150, 1.8, threshold, n)[0] <= 0.05) for n in (None, 19))
    assert stopping > fixed


def test_a_wrong_circuit_ends_early_and_a_given_number_is_exact(plant):
    def null_of(heads, n_null):
        return result_of("faithfulness", experiment(plant(planted.chain), planted.pairs(), heads, n_null=n_null)).null

    right, wrong, given = null_of(CHAIN, None), null_of("L0H5,L1H5", None), null_of("L0H5,L1H5", 19)
    assert (right.n >= 29, right.p_value < 0.05) == (True, True)
    assert (wrong.n, wrong.n_as_good, wrong.p_value) == (6, 6, 1)
    assert (given.n, given.values[:6]) == (19, pytest.approx(wrong.values))


def test_a_protocol_runs_a_metric_again_only_on_circuits_that_meet_the_other_thresholds(plant):
    subject = experiment(plant(planted.chain), planted.pairs(), CHAIN, n_null=None)
    rivals, seen = null.random_circuits(subject, 99), []

    @metric(passes=above(0.5))
    def stern(experiment):
        return Estimate.fixed({subject.circuit: 2, rivals[20]: 1}.get(experiment.circuit, 0), 1)

    @metric(passes=above(0.5))
    def lax(experiment):
        seen.append(experiment.circuit)
        return Estimate.fixed(1 if experiment.circuit in (subject.circuit, *rivals[:6]) else 0.7, 1)

    assert subject.circuit not in rivals[:29] and rivals[:29].count(rivals[20]) == 1
    decided = verdict_of(Protocol("both", None, [*lax.table, *stern.table]), subject)
    assert (decided.verdict, decided.p_value) == ("pass", 1 / 30)
    assert seen == [subject.circuit, *rivals[:6], rivals[20]]


def test_a_sequential_result_is_cached_whole_and_repeats(cli, on_chain, tmp_path, monkeypatch):
    command = "run", "a11", *on_chain, "--heads", CHAIN, "--json"
    first = json.loads(cli(*command, "--out", tmp_path / "r.json")[1])
    assert (first["config"]["n_null"], first["config"]["sequential_null"]) == (99, True)
    assert max(r["null"]["n"] for r in first["results"] if r["null"] and r["null"]["subtracted"]) == 19
    again = json.loads(cli("rerun", tmp_path / "r.json", "--json")[1])
    assert (again["config"]["sequential_null"], again["protocols"]) == (True, first["protocols"])
    command = "run", "a10", *command[2:]
    first = json.loads(cli(*command)[1])
    monkeypatch.setattr("circuit_assay.common.evaluation.running.evaluator.load", None)
    assert json.loads(cli(*command)[1])["protocols"] == first["protocols"]
    assert first["protocols"][0]["verdict"] == "pass"
