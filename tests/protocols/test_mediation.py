"""The mediation metrics on planted models. The total effect is 4 in each."""

from dataclasses import replace
from functools import partial

import pytest

from testbed import planted
from tests.helpers import experiment, near, verdict_of


@pytest.fixture(params=["fast", "hooks"])
def measure(request, measure):
    return partial(measure, backend=request.param)


def test_additive_heads_get_their_planted_shares(measure):
    effects = {"L0H0": 2.4, "L1H1": 1.2}
    pearl, ablation, pse = (measure(name, planted.shares, "L0H0,L1H1") for name in ("mediation", "mediation_v2", "pse"))
    assert (pearl.value, ablation.value, pse.value) == near((0.9, 0.9, 1))
    assert (pearl.quantities["nde"], pearl.quantities["interaction"]) == near((0.4, 0))
    assert pearl.quantities["nie_per_head"] == near(effects)
    assert ablation.quantities["nie_per_head"] == near(effects)
    assert ablation.quantities["nde_per_head"] == near({"L0H0": 1.6, "L1H1": 2.8})
    assert ablation.quantities["mean_prop_mediated"] == near(0.45)
    assert ablation.quantities["flip_rate_nie_per_head"] == near({"L0H0": 1, "L1H1": 0})
    assert pse.quantities["pse_per_head"] == near(effects)


def test_a_redundant_head_is_sufficient_but_not_needed(measure):
    pearl = measure("mediation", planted.redundancy, "L0H0")
    assert (pearl.value, pearl.quantities["interaction"]) == near((1, -4))
    assert measure("mediation_v2", planted.redundancy, "L0H0").value == near(0)
    pse = measure("pse", planted.redundancy, "L0H0,L1H1")
    assert pse.value == near(2)
    assert "redundant" in pse.reading


def test_half_of_a_conjunction_is_needed_but_not_sufficient(measure):
    pearl = measure("mediation", planted.conjunction, "L0H0")
    assert (pearl.value, pearl.quantities["interaction"]) == near((0, 4))
    assert measure("mediation_v2", planted.conjunction, "L0H0").value == near(1)
    pse = measure("pse", planted.conjunction, "L0H0,L1H1")
    assert pse.value == near(0)
    assert "synergy" in pse.reading


def test_only_the_last_link_of_an_ablated_chain_acts_alone(measure):
    pse = measure("pse", planted.chain, "L0H0,L1H0,L2H0")
    assert pse.quantities["pse_per_head"] == near({"L0H0": 0, "L1H0": 0, "L2H0": 4})
    assert "L2H0 dominates" in pse.reading


def test_effects_that_cancel_are_shown_and_warned_of(measure):
    result = measure("mediation_v2", planted.cancellation, "L0H1")
    assert result.quantities["nie_per_head"] == near({"L0H1": 0})
    assert result.quantities["mean_abs_nie_per_head"] == near({"L0H1": 4})
    assert result.quantities["flip_rate_nie_per_head"] == near({"L0H1": 0.5})
    assert any("cancel" in warning and "L0H1" in warning for warning in result.warnings)


def test_a_head_counts_only_at_its_declared_position(measure):
    def at(position, **settings):
        circuit = {"roles": {"mover": {"heads": "L0H0", "position": position}}}
        return measure("mediation_v2", planted.chain, circuit, **settings).value

    assert (at("end"), at("cue"), at("cue+3"), at("cue", positions="all")) == near((1, 0, 1, 1))


@pytest.mark.parametrize(("ablation", "lost"), [("twin", 1), ("mean", 5 / 8), ("zero", 3 / 4), ("resample", 1 / 2)])
def test_each_ablation_takes_its_own_donor(measure, ablation, lost):
    """Three of the four prompts of each template have the cue, and each is resampled from the next."""
    on, off = planted.both_ways(36)[:18], planted.both_ways(36)[18:24]
    pairs = [replace(pair, template=str(number % 6)) for number, pair in enumerate(on + off)]
    assert measure("mediation_v2", planted.chain, "L1H0", pairs, ablation=ablation).value == near(lost)


def test_no_effect_is_not_applicable_and_never_zero(measure):
    same = [replace(pair, twin=pair.clean) for pair in planted.pairs()]
    results = [measure(name, planted.chain, "L0H0", same) for name in ("mediation", "mediation_v2")]
    for result in [*results, measure("pse", planted.chain, "L0H3")]:
        assert (result.outcome, result.value) == ("not_applicable", None)
        assert "cannot be told from" in result.reason


def test_the_null_separates_the_real_head_from_an_idle_one(measure):
    real, idle = (measure("mediation", planted.chain, heads, n_null=39) for heads in ("L1H0", "L1H5"))
    hits = sum(value > 0.5 for value in real.null.values)
    assert 0 < hits < 13  # one random head in 8 is the real one
    assert real.null.p_value == pytest.approx((1 + hits) / 40)
    assert idle.null.p_value == 1
    assert any("random circuits do as well" in warning for warning in idle.warnings)


@pytest.mark.parametrize(
    ("build", "heads", "expected"),
    [
        (planted.chain, "L0H0,L1H0,L2H0", "pass"),
        (planted.chain, "L0H1,L1H1", "fail"),
        (planted.conjunction, "L0H0,L1H1", "fail"),
    ],
)
def test_the_protocol(plant, build, heads, expected):
    assert verdict_of("a06", experiment(plant(build), planted.pairs(), heads)).verdict == expected


def test_a_protocol_with_nothing_to_measure_is_incomplete(plant):
    same = [replace(pair, twin=pair.clean) for pair in planted.pairs()]
    assert verdict_of("a06", experiment(plant(planted.chain), same, "L0H0")).verdict == "incomplete"
