"""`diagnose`, `completeness` and the hypothesis tests, on planted models."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from circuit_assay.common.circuits.files import find_circuit
from circuit_assay.common.diagnosis.parts import parts_of
from circuit_assay.common.diagnosis.trials import alone
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.evaluation.verdicts import verdict
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.methods.references import quantile_p
from circuit_assay.common.units.graph import head, mlp
from circuit_assay.protocols.metrics.equivalence import equivalence_p
from circuit_assay.protocols.metrics.independence import independence_p
from testbed import planted, relay
from testbed.planted import CHAIN_EDGES
from testbed.trials import without
from tests.helpers import experiment, near, result_of

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
CHAIN = "L0H0,L1H0,L2H0"


@pytest.fixture
def on_relay(plant):
    return lambda circuit, **flags: experiment(plant(relay.build), PromptSpec.of(relay.Relay()), circuit, **flags)


@BACKENDS
def test_the_gradient_in_the_circuits_run_points_at_the_broken_link(plant, backend):
    subject = experiment(plant(planted.chain), planted.pairs(), "L0H0,L2H0,MLP1", backend=backend)
    gains = {unit: both[0] for unit, both in subject.ranking.switches(alone(subject)).items()}
    assert gains == near(dict.fromkeys(subject.universe, 0) | {head(1, 0): 4})
    losses = subject.ranking.switches(subject.clean)
    assert [losses[unit][1] for unit in (head(0, 0), head(2, 0), mlp(1))] == near([4, 4, 0])


@pytest.mark.parametrize(
    ("build", "claim", "missing", "idle"),
    [
        (planted.chain, CHAIN, {}, []),
        (planted.chain, "L0H0,L2H0,L1H5", {"L1H0": 1}, ["L1H5"]),
        (planted.conjunction, "L0H0,L1H1,MLP0", {"MLP2": 1}, ["MLP0"]),
        (planted.chain, {"edges": [*CHAIN_EDGES[1:], "L0H3->L1H0.q"]}, {CHAIN_EDGES[0]: 1}, ["L0H3->L1H0.q"]),
        (planted.neurons, "L0N1,L1N0,L1N7", {"L0N0": 0.75}, ["L1N7"]),
    ],
)
def test_missing_and_idle_units_at_every_level(measure, tmp_path, build, claim, missing, idle):
    found = measure("diagnose", build, claim, repair=str(tmp_path / "mended.yaml"))
    assert (found.quantities["missing"], list(found.quantities["idle"])) == (near(missing), idle)
    assert (found.quantities["faithfulness"], found.value) == near((1 - sum(missing.values()), 1))
    again = measure("diagnose", build, find_circuit(str(tmp_path / "mended.yaml")))
    assert (again.level, again.quantities["faithfulness"]) == (found.level, near(1))
    assert again.reading.startswith("No unit was found missing, and none idle.")


def test_units_that_help_only_together(measure):
    found = measure("diagnose", planted.chain, "L2H0")
    assert (found.quantities["missing"], sorted(found.quantities["missing_together"])) == ({}, ["L0H0", "L1H0"])
    assert found.value == near(1)


def test_a_missing_suppressor_lowers_f(measure):
    def opposed():
        return planted.chain().head(2, 3, "b", {"out": -0.4})

    found = measure("diagnose", opposed, CHAIN)
    assert (found.quantities["faithfulness"], found.quantities["missing"]) == (
        near(1 / 0.6),
        near({"L2H3": -0.4 / 0.6}),
    )


def test_of_two_that_replace_each_other_only_one_is_idle(measure):
    found = measure("diagnose", planted.redundancy, "L0H0,L1H1")
    assert len(found.quantities["idle"]) == 1 and found.value == near(1)


def test_a_needed_unit_is_not_idle_in_a_circuit_that_cannot_be_mended(measure):
    def narrow_chain():
        model = planted.Planted(layers=4, heads=3).head(0, 0, "cue", "a", at=planted.CUE)
        return model.head(1, 0, "a", "b").head(2, 0, "b", "out")

    found = measure("diagnose", narrow_chain, "L2H0,L1H2")  # too few heads for a group to be tried
    assert (found.value, list(found.quantities["idle"])) == (near(0), ["L1H2"])


def test_a_backup_shows_once_its_role_is_ablated(measure):
    found = measure("diagnose", planted.backup, {"roles": {"main": ["L0H0"]}}).quantities
    (name,) = found["backups"]
    assert (found["effect_before"][name], found["backups"][name], found["ablated_role"][name]) == (
        near(0),
        near(1),
        "main",
    )
    assert not found["missing"]


@pytest.mark.parametrize(("role", "feeds"), [("fetch", "relay"), ("relay", "write"), ("write", "logits")])
def test_a_role_that_is_taken_out_is_found_and_wired_in_again(on_relay, tmp_path, role, feeds):
    true, path = relay.true_circuit(), tmp_path / "mended.json"
    found = result_of("diagnose", on_relay(without(true, role), repair=str(path))).quantities
    heads = set(map(str, true.role(role).heads))
    assert set(list(found["missing"])[:2]) == heads and {found["feeds"][name] for name in heads} == {feeds}
    mended = find_circuit(str(path))
    assert heads <= set(map(str, mended.role("added").heads)) and f"added -> {feeds}" in map(str, mended.pathways)


def test_a_missing_head_resembles_its_role(on_relay):
    found = result_of("diagnose", on_relay(relay.true_circuit().with_stand_ins({head(1, 1): head(1, 5)}))).quantities
    assert next(iter(found["resembles"].items())) == ("L1H1", "relay")


def test_completeness_sees_the_backup_that_faithfulness_misses(measure):
    assert measure("completeness", planted.chain, CHAIN).value == near(0)
    assert measure("completeness", planted.chain, "L0H1,L1H1,L2H1").value == near(1)
    found = measure("completeness", planted.backup, "L0H0")
    assert (found.value, found.quantities["gap_per_ablation"]["nothing"]) == near((1, 0))
    assert found.quantities["ablated"] == ["L0H0"]


def many_heads():
    model = planted.Planted(layers=4, heads=48).head(0, 0, "cue", "a", at=planted.CUE)
    return model.head(1, 0, "a", "b").head(2, 0, "b", "out")


@pytest.mark.parametrize(
    ("claim", "failing"),
    [
        (CHAIN, set()),
        (f"{CHAIN},L3H4", {"minimality"}),
        ("L0H1,L1H1,L2H1", {"equivalence", "minimality", "sufficiency", "partial_necessity"}),
    ],
)
def test_the_hypothesis_tests(plant, claim, failing):
    def result(name, n_prompts=24, n_null=500):
        return result_of(name, experiment(plant(many_heads), planted.pairs(n_prompts), claim, n_null=n_null))

    results = [result(name) for name in ("equivalence", "independence", "minimality")]
    # One random circuit in 16 breaks the chain, so it takes hundreds to show that fewer than one in ten do.
    results += [result("sufficiency", n_null=None), result("partial_necessity", n_prompts=10)]
    assert {result.metric for result in results if result.outcome == "fail"} == failing
    assert verdict(find_script("hypothesis_tests"), results, 500, None).verdict == ("fail" if failing else "pass")


def test_independence_fails_for_a_circuit_that_holds_nothing(on_relay):
    assert result_of("independence", on_relay("L0H9")).outcome == "fail"


def test_too_few_random_circuits_test_no_quantile(measure):
    assert "takes 29" in measure("sufficiency", planted.chain, CHAIN, n_null=28).reason


def test_p_values_against_scipy_and_by_simulation():
    assert quantile_p(29, 29, 0.9, above=True) < 0.05 < quantile_p(28, 28, 0.9, above=True)
    assert quantile_p(35, 46, 0.9, above=False) == pytest.approx(binomtest(35, 46, 0.9, "less").pvalue)
    rng = np.random.default_rng(0)
    assert 0.02 < np.mean([equivalence_p(wins, 200, 0.1) < 0.05 for wins in rng.binomial(200, 0.6, 600)]) < 0.07
    assert equivalence_p(10, 50, 0.1) < 0.01 and equivalence_p(25, 50, 0.1) == pytest.approx(1)
    samples = rng.normal(size=(100, 2, 20))
    assert np.mean([independence_p(*pair, rng)[1] < 0.05 for pair in samples]) < 0.1
    uncorrelated = rng.normal(size=60)
    assert independence_p(uncorrelated, uncorrelated**2, rng)[1] < 0.01


def test_the_audit_says_what_is_missing_before_its_scorecard(cli, on_chain, tmp_path):
    flags = "--heads", "L0H0,L2H0,L1H5", "--n-null", 1, "--repair", tmp_path / "mended.json"
    # The second is answered from the cache, and must write the file all the same.
    for outputs in ((), ("--html", tmp_path / "page.html")):
        (tmp_path / "mended.json").unlink(missing_ok=True)
        status, printed, _ = cli("audit", *on_chain, *flags, *outputs)
        assert json.loads((tmp_path / "mended.json").read_text())["heads"] == CHAIN.split(",")
    opening = " ".join(printed.partition("random mean")[0].split())
    assert status == 0 and "Something is missing: L1H0." in opening and "drop L1H5" in opening
    assert "takes F from 0.00 to 1.00" in (tmp_path / "page.html").read_text()


def test_a_repair_never_overwrites_the_claim(cli, on_chain, saved):
    claim = saved("claim.yaml", "heads: [L0H0]")
    status, _, said = cli("run", "diagnose", *on_chain, "--circuit", claim, "--repair", claim)
    assert (status, claim.read_text()) == (2, "heads: [L0H0]") and "would overwrite" in said


def test_the_numbers_come_from_prompts_that_chose_nothing(plant):
    """L1H1 matters only against the twin `maybe`. One such twin either keeps it from being idle, or lowers F."""

    def rare():
        model = planted.Planted(tokens={"maybe": {"rare": -1}}).head(0, 0, "cue", "out", at=planted.CUE)
        return model.head(1, 1, "rare", "out", at=planted.CUE)

    def diagnosed(part):
        odd = part.prompts.decode(part.examples[0].clean.tokens)
        pairs = [replace(p, twin=f"maybe{p.twin[3:]}") if odd.endswith(p.clean) else p for p in planted.pairs()]
        found = result_of("diagnose", experiment(plant(rare), pairs, "L0H0,L1H1"))
        return list(found.quantities["idle"]), found.value

    parts = parts_of(experiment(plant(rare), planted.pairs(), "L0H0,L1H1"))
    # Seven prompts have a gap of 4 and one has 8, of which L0H0 carries 4.
    assert list(map(diagnosed, parts)) == [([], near(1)), ([], near(1)), (["L1H1"], near(32 / 36))]


def test_a_task_gives_new_prompts_to_choose_on(on_relay, tmp_path):
    subject = on_relay(without(relay.true_circuit(), "relay"), repair=str(tmp_path / "m.yaml"))
    found = result_of("diagnose", subject)
    mended = find_circuit(str(tmp_path / "m.yaml"))
    again = result_of("faithfulness", on_relay(mended))
    assert (len(mended.found_on), found.n_prompts, again.n_prompts, again.value) == (100, 50, 50, near(found.value))


def test_an_added_edge_is_tried_where_its_sender_acts(measure):
    """L0H0 is said to act at the cue, and only its output at the last token is read."""
    roles = {"a": {"heads": "L0H0", "position": "cue"}, "b": ["L1H0", "L2H0"]}
    claim = {"level": "edges", "roles": roles, "edges": [CHAIN_EDGES[0], *CHAIN_EDGES[2:]]}
    found = measure("diagnose", planted.chain, claim)
    assert CHAIN_EDGES[1] not in found.quantities["missing"] and found.value == near(0)
