"""A claim with no heads is set against other MLPs and other positions."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations

import pytest

from circuit_assay.common.circuits.schema import from_document
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.units.graph import mlp
from testbed import planted, recall
from tests.helpers import experiment, near, result_of, verdict_of

PAIRS = recall.pairs(12, 0)


@pytest.fixture(scope="module")
def base(plant):
    return experiment(plant(recall.build), PAIRS, recall.claim(), n_null=None)


@pytest.fixture(scope="module")
def claiming(base):
    def fit(claim, **settings):
        blank = replace(base, settings=replace(base.settings, **settings))
        return fitted(blank, from_document(claim, "the test", "planted"))

    return fit


def rivals(subject):
    return list(map(subject.with_circuit, random_circuits(subject, 10_000)))


def places(subject):
    """List the claim's sites by layer and token, so that spelling does not matter."""
    return tuple((site.unit.layer, site.at and subject.examples[0].clean.span(site.at)[0]) for site in subject.sites())


def test_the_true_claim_beats_every_other_and_passes(base):
    null = result_of("mediation", base).null
    # Two neighbours fit in 11 pairs of layers, at each of six tokens.
    assert (null.n, null.n_as_good, null.p_value, null.least_p_value) == (65, 0, 1 / 66, 1 / 66)
    found = verdict_of("a06", base)
    assert (found.verdict, found.p_value) == ("pass", 1 / 66)
    necessity = result_of("partial_necessity", base)
    assert (necessity.outcome, necessity.value, necessity.quantities["n_random"]) == ("pass", near(1 / 66), 65)


@pytest.mark.parametrize("claim", [recall.claim(first=7), recall.claim(position="end")])
def test_a_wrong_claim_does_not(claiming, claim):
    assert result_of("mediation", claiming(claim)).null.p_value > 0.05


def test_three_of_all_66_claims_of_one_shape_reach_significance(claiming):
    claims = [recall.claim(first, 2, at) for first in range(11) for at in recall.POSITIONS]
    subject = claiming(claims[0])
    effects = {places(one): float(one.noising(one.sites())) for one in (subject, *rivals(subject))}
    ranks = [1 + sum(effects[places(r)] >= effects[places(s)] for r in rivals(s)) for s in map(claiming, claims)]
    assert sum(rank / 66 <= 0.05 for rank in ranks) == 3


def test_a_null_that_cannot_reach_significance_gives_no_pass_and_says_why(claiming):
    subject = claiming({"mlps": "MLP4,MLP5"})
    result, found = result_of("mediation", subject), verdict_of("a06", subject)
    assert (result.null.n, result.null.p_value, found.verdict) == (10, 1 / 11, "incomplete")
    necessity = result_of("partial_necessity", subject)
    assert necessity.outcome == "not_applicable"
    assert all("p cannot be under 0.091" in text for text in (str(result.warnings), found.reason, necessity.reason))
    assert result_of("mediation", claiming({"mlps": "MLP4,MLP5"}, n_null=99)).null.n == 10


def test_many_circuits_are_drawn_one_by_one_and_none_twice(claiming):
    subject = claiming({"roles": {"r": {"mlps": "MLP1,MLP4,MLP5", "position": "subject"}}})
    drawn = list(map(places, rivals(subject)))
    assert len(set(drawn)) == len(drawn) == 45 * 6 - 1
    null = result_of("mediation", claiming(recall.claim(), n_null=19)).null
    assert (null.n, null.p_value, null.least_p_value) == (19, 0.05, None)
    null = result_of("mediation", subject).null
    assert (null.n < 100, null.least_p_value) == (True, None)


def test_neighbours_stay_neighbours_and_others_stay_apart(claiming):
    subject = claiming({"mlps": "MLP0,MLP1,MLP7"})
    drawn = sorted(tuple(unit.layer for unit in one.units) for one in (subject, *rivals(subject)))
    assert drawn == [(a, b, c) for a, b, c in combinations(range(12), 3) if b == a + 1 and c > b + 1]


WIRED = {
    "roles": {"a": {"mlps": "2", "position": "subject"}, "b": {"mlps": "MLP5,MLP6", "position": "end-1"}},
    "pathways": [{"sender": "a", "receiver": "b"}],
}
SHAPES = [
    WIRED,
    WIRED | {"free": ["MLP0", "MLP4", "L3H0"]},
    WIRED | {"free": ["MLP6"]},
    recall.claim(3, 1, "subject.last"),
    {"edges": ["embed->MLP1", "MLP1->MLP4", "MLP4->logits"]},
    {"edges": ["MLP4->MLP7", "MLP7->logits"], "free": ["L2H0->MLP4", "embed->L2H0.v"]},
]


@pytest.mark.parametrize("claim", SHAPES)
def test_every_random_circuit_has_the_claim_among_its_own_and_the_same_wiring(claiming, claim):
    def every(subject):
        sites = (one.circuit.sites(one.circuit.mlps) for one in (subject, *rivals(subject)))
        text = subject.examples[0].clean
        return Counter(tuple((unit, at and text.span(at)) for unit, at in own) for own in sites)

    subject = claiming(claim)
    drawn, own = rivals(subject), every(subject)
    assert set(own.values()) == {1}
    assert every(drawn[0]) == every(drawn[-1]) == own
    for rival in drawn[:60]:
        assert [len(rival.units), len(rival.free)] == [len(subject.units), len(subject.free)]
        edges = rival.circuit.claimed_edges(rival.graph)
        assert len(edges) == len(subject.circuit.claimed_edges(subject.graph))
        assert all(unit in rival.graph for unit in (*edges, *rival.free))


def test_no_random_circuit_lies_where_a_patch_can_do_nothing(plant):
    late = [replace(p, twin=" ".join([*p.clean.split()[:4], "on", "?"])) for p in PAIRS]
    subject = experiment(plant(recall.build), late, recall.claim(3, 1, "end"))
    layers = defaultdict(set)
    for ((layer, token),) in map(places, (subject, *rivals(subject))):
        layers[token].add(layer)
    assert layers == {5: set(range(11)), 6: set(range(12))}


def test_a_role_that_writes_to_the_logits_stays_at_its_position(claiming):
    subject = claiming(recall.claim(position="end") | {"level": "edges"})
    assert {site.at for rival in rivals(subject) for site in rival.sites()} == {None, "end"}


def test_a_span_of_several_tokens_is_not_set_against_single_ones(plant):
    pairs = [replace(pair, positions={"subject": range(1, 3)}) for pair in PAIRS]
    subject = experiment(plant(recall.build), pairs, recall.claim(position="subject.all"))
    assert Counter(site.at for rival in rivals(subject) for site in rival.sites()) == {"subject.all": 20}


def test_beside_heads_the_mlps_and_positions_stay(claiming):
    subject = claiming({"roles": {"r": {"heads": "L9H0", "mlps": "4", "position": "end"}}})
    assert {(one.mlps, *one.labels) for one in random_circuits(subject, 30)} == {((mlp(4),), "end")}


def test_a_claim_of_every_mlp_has_no_null(plant):
    result = result_of(
        "mediation", experiment(plant(planted.conjunction), planted.pairs(), "MLP0,MLP1,MLP2", n_null=19)
    )
    assert result.null is None
    assert "fit in no other layers" in " ".join(result.warnings)


def test_stand_ins_are_other_mlps_and_a_senders_still_feed_its_receiver(claiming):
    found = result_of("replacement_test", claiming(recall.claim() | {"free": ["L0H0", "L9H0"]}, n_null=0))
    assert found.value > 0.7
    assert {"MLP4", "MLP5"}.isdisjoint(found.quantities["stand_ins"])
    subject, rng = claiming(WIRED), random.Random(0)
    draws = [subject.random_circuits.stand_ins(rng, only=[mlp(2)]) for _ in range(40)]
    assert {draw[mlp(2)].layer for draw in draws} == {0, 1, 3, 4}


def test_overlap_by_chance_is_that_of_the_other_claim_in_any_layers(base):
    found = result_of("compare", experiment(base.model, PAIRS, "MLP4,MLP5", against="MLP5,MLP6"))
    assert found.quantities["n_shared_by_chance"] == pytest.approx(4 / 11, abs=0.12)
