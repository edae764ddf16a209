"""Discovery at each level, the curve, and the comparison of two circuits."""

import json

import numpy as np
import pytest
import yaml

import circuit_assay
from circuit_assay.common.circuits.files import find_circuit
from circuit_assay.common.units.graph import Graph
from circuit_assay.protocols.metrics.faithfulness_curve import SHARES
from testbed import planted
from testbed.planted import CHAIN_EDGES
from tests.helpers import near

GRAPH = Graph.uniform(3, planted.HEADS)
# The edges of `shares`, strongest first. Each head needs its two.
STRONGEST = [f"{s}->{r}" for head in ("L0H0", "L1H1", "L2H2") for s, r in (("embed", f"{head}.v"), (head, "logits"))]


@pytest.fixture
def discover(plant_folder):
    def call(build, **flags):
        return circuit_assay.discover(model=plant_folder(build), dtype="float64", prompts=planted.rows(), **flags)

    return call


@pytest.mark.parametrize("method", ["eap", "eap-ig"])
def test_a_chains_edges_are_found_with_their_effects(discover, method):
    found = discover(planted.chain, level="edges", method=method)
    assert (found["edges"], found["stability"]) == (CHAIN_EDGES, dict.fromkeys(CHAIN_EDGES, 1))
    assert found["scores"] == near({str(edge): 4 * (str(edge) in CHAIN_EDGES) for edge in GRAPH.edges()})


@pytest.mark.parametrize("method", ["eap-ig", "exact"])
def test_nodes_are_found_with_their_mlp(discover, method):
    found = discover(planted.conjunction, level="nodes", method=method)
    assert (found["level"], found["heads"], found["mlps"]) == ("nodes", ["L0H0", "L1H1"], ["MLP2"])


def test_integration_sees_what_the_gradient_at_the_prompt_misses(discover):
    """Either head of `redundancy` suffices, so at the prompt neither has a slope."""
    eap, integrated = (
        discover(planted.redundancy, method=method, size=2, gradient_at="clean")["scores"]
        for method in ("eap", "eap-ig")
    )
    assert (eap["L0H0"], integrated["L0H0"] > 1) == (near(0), True)


@pytest.mark.parametrize(
    ("flags", "count"), [({"size": 5}, 4), ({"faithfulness": 0.5}, 2), ({"faithfulness": 0.95}, 6)]
)
def test_size_or_faithfulness_decides_and_loose_edges_go(discover, flags, count):
    assert set(discover(planted.shares, level="edges", **flags)["edges"]) == set(STRONGEST[:count])


def test_a_unit_that_few_prompts_need_is_unstable(plant_folder):
    def rare():
        model = planted.Planted(tokens={"maybe": {"cue": 1, "rare": 1}}).head(0, 0, "cue", "out", at=planted.CUE)
        model.head(1, 1, "cue", {"out": 0.1}, at=planted.CUE)
        return model.head(2, 2, "rare", {"out": 2.5}, at=planted.CUE)

    rows = [*planted.rows()[:19], planted.rows()[19] | {"clean": "maybe w7 w1 ?"}]
    found = circuit_assay.discover(model=plant_folder(rare), dtype="float64", prompts=rows, size=2)
    # A resample of 20 holds a given prompt 64% of the time.
    assert found["stability"] == {"L0H0": 1, "L2H2": pytest.approx(0.64, abs=0.12)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"size": 0}, "above 0"),
        ({"size": 1, "level": "edges"}, "join no path"),
        ({"size": 28, "level": "nodes"}, "has 27 nodes"),
        ({"method": "ig"}, "eap-ig"),
        ({"method": "eap", "score": "kl", "gradient_at": "clean"}, "gradient is 0"),
    ],
)
def test_a_bad_search_is_refused(discover, flags, message):
    with pytest.raises(ValueError, match=message):
        discover(planted.chain, **flags)


@pytest.mark.parametrize("name", ["c.yaml", "c.json"])
@pytest.mark.parametrize("level", ["heads", "nodes", "edges"])
def test_a_discovered_file_runs_at_its_level_and_has_a_curve(cli, on_chain, tmp_path, name, level):
    assert cli("discover", *on_chain, "--level", level, "--out", tmp_path / name)[0] == 0
    with on_chain[-1].open("a") as file:
        file.writelines(f"\n{pair.clean},{pair.twin},yes,no" for pair in planted.pairs(36)[24:])
    flags = *on_chain, "--circuit", tmp_path / name, "--n-null", 0, "--json"
    kept, curve = (json.loads(cli("run", m, *flags)[1])["results"][0] for m in ("faithfulness", "faithfulness_curve"))
    assert (kept["level"], kept["value"], curve["quantities"]["signed_per_share"]["20.0%"]) == (level, near(1), near(1))


def test_an_edge_circuit_is_discovered_on_the_fly_and_tested_on_other_prompts(cli, on_chain):
    (result,) = json.loads(cli("run", "pse", *on_chain, "--circuit", "auto", "--level", "edges", "--json")[1])[
        "results"
    ]
    assert (result["n_prompts"], list(result["quantities"]["pse_per_edge"])) == (12, CHAIN_EDGES)


def scored(order, sign=1, every=True):
    rest = {str(edge): 0.0 for edge in GRAPH.edges() if every}
    return {"edges": order[:2], "scores": rest | {edge: sign * (9.0 - rank) for rank, edge in enumerate(order)}}


@pytest.mark.parametrize(("sign", "convention"), [(1, "positive"), (-1, "negative")])
def test_the_curve_has_the_planted_shares_and_their_area(start, sign, convention):
    """Of 802 edges, the first shares are 0, 1, 4 and 8."""
    claim = scored(STRONGEST, sign)
    claim["scores"]["embed->L0H7.q"] = -0.5 * sign
    result = start(planted.shares, None, circuit=claim).measure("faithfulness_curve")
    found, kept = result.quantities, np.array([0, 0, 0.9, *[1] * 7])
    assert (list(found["signed_per_share"].values()), found["helpful_scores"]) == (near(kept), convention)
    assert list(found["n_units_absolute_per_share"].values())[:3] == [0, 0, 4]
    assert (result.value, found["cmd"]) == near((np.trapezoid(kept, SHARES), np.trapezoid(1 - kept, SHARES)))
    assert found["random_cpr"] < 0.8


def test_the_two_rankings_differ_on_a_unit_that_hinders(start):
    scores = {str(head): 0.0 for head in GRAPH.heads} | {"L0H0": 4.0, "L1H1": -3.3, "L2H2": 3.2}
    found = start(planted.suppressed, None, circuit={"heads": "L0H0", "scores": scores}).measure("faithfulness_curve")
    assert [found.quantities[f"{name}_per_share"]["10.0%"] for name in ("signed", "absolute")] == near([1.8, 0.2])


def test_a_file_with_some_scores_gets_its_points_and_no_area(start):
    result = start(planted.shares, None, circuit=scored(STRONGEST, every=False)).measure("faithfulness_curve")
    assert (result.value, result.outcome, "scores 6 of the 802 edges" in result.reason) == (None, "not_applicable", 1)
    assert result.quantities["absolute_per_share"] == near({"0.1%": 0, "0.2%": 0, "0.5%": 0.9})


def test_edited_scores_are_noticed_and_a_result_holds_those_that_it_read(cli, on_chain, plant_folder, saved, tmp_path):
    def area(order):
        flags = "--model", plant_folder(planted.shares), "--circuit", saved("c.yaml", yaml.safe_dump(scored(order)))
        cli("run", "faithfulness_curve", *on_chain, *flags, "--out", tmp_path / "r.json")
        return json.loads((tmp_path / "r.json").read_text())["results"][0]["value"]

    assert area(STRONGEST) > area([*STRONGEST[:2], *STRONGEST[:1:-1]]) + 1e-4
    (tmp_path / "c.yaml").unlink()
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0


def test_top_edges_takes_the_strongest_of_our_own_file(saved):
    circuit = find_circuit(str(saved("c.yaml", yaml.safe_dump(scored(STRONGEST, -1)))), top_edges=4)
    assert (set(map(str, circuit.edges)), len(circuit.scores)) == (set(STRONGEST[:4]), GRAPH.n_edges)


def test_two_circuits_are_compared(cli, on_chain, plant_folder, saved):
    def compare(first, second):
        files = saved("a.json", json.dumps(first)), saved("b.json", json.dumps(second))
        return json.loads(cli("compare", *files, *on_chain, "--model", plant_folder(planted.shares), "--json")[1])

    (result,) = compare(STRONGEST[:4], STRONGEST[2:])["results"]
    found = result["quantities"]
    assert (result["value"], found["faithfulness_second"], found["jaccard"]) == near((0.5, 0.4, 1 / 3))
    assert (found["only_in_first"], found["only_in_second"]) == (STRONGEST[:2], STRONGEST[4:])
    # One relabelling in eight keeps the shared head, and with it both of its edges.
    assert (found["n_shared"], found["n_shared_by_chance"]) == (2, pytest.approx(0.25, abs=0.15))
    assert compare(STRONGEST[:4], STRONGEST[:4])["results"][0]["quantities"]["overlap_p_value"] < 0.05
    assert "Choose one --level" in compare(STRONGEST, {"heads": ["L0H0"]})["results"][0]["reason"]
