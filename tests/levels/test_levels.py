"""Claims of nodes and of edges, on planted models."""

import json

import numpy as np
import pytest

import circuit_assay
from circuit_assay.common.evaluation.null import random_circuits
from testbed import planted
from testbed.planted import CHAIN_EDGES
from tests.helpers import experiment, near, result_of, verdict_of

CROSSED = [edge.replace("L1H0.v", "L1H0.k") for edge in CHAIN_EDGES]
BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])


@BACKENDS
def test_the_right_heads_with_the_wrong_wiring_pass_as_heads_and_fail_as_edges(plant, backend):
    def verdict(edges, level):
        claim, flags = {"edges": edges}, {"level": level, "backend": backend, "n_null": 19}
        return verdict_of("a04", experiment(plant(planted.chain), planted.both_ways(), claim, **flags)).verdict

    assert [verdict(CROSSED, "heads"), verdict(CROSSED, "edges"), verdict(CHAIN_EDGES, "edges")] == [
        "pass",
        "fail",
        "pass",
    ]


@BACKENDS
def test_an_mlp_that_does_the_work_must_be_claimed(measure, backend):
    def kept(mlps, **flags):
        claim = {"heads": "L0H0,L1H1", "mlps": mlps}
        return measure("faithfulness", planted.conjunction, claim, backend=backend, **flags)

    right, wrong, as_heads = kept("2"), kept(["0", "1"]), kept(["0", "1"], level="heads")
    assert [(r.level, r.value, r.units_claimed) for r in (right, wrong, as_heads)] == [
        ("nodes", near(1), (3, 27)),
        ("nodes", near(0), (4, 27)),
        ("heads", near(1), (2, 24)),
    ]
    assert ["were not tested" in " ".join(r.warnings) for r in (right, wrong, as_heads)] == [False, False, True]


@pytest.mark.parametrize(
    ("claim", "level"),
    [
        ({"heads": "L0H0"}, "heads"),
        ({"heads": "L0H0", "mlps": "1"}, "nodes"),
        ({"mlps": "1"}, "nodes"),
        ({"edges": CHAIN_EDGES}, "edges"),
        ({"heads": "L0H0", "edges": CHAIN_EDGES}, "heads"),
        ({"heads": "L0H0", "edges": CHAIN_EDGES, "level": "Edges"}, "edges"),
        ({"heads": "L0H0", "mlps": "1", "level": "heads"}, "heads"),
    ],
)
def test_the_level_follows_the_claim(measure, claim, level):
    assert measure("cate", planted.chain, claim).level == level


def test_heads_with_no_wiring_are_tested_with_all_their_edges(measure):
    result = measure("faithfulness", planted.chain, "L0H0,L1H0,L2H0", level="edges")
    assert (result.value, result.quantities["n_units"]) == (near(1), 9 + 9 + 3 + 1)


@pytest.mark.parametrize(
    ("free", "empty_score", "kept"),
    [([], -2, 0), (["embed->L0H0.v"], -2, 1), (["embed"], -2, 1), (["L0H0"], -2, 1)],
)
def test_free_edges_run_without_being_claimed(measure, free, empty_score, kept):
    result = measure("faithfulness", planted.chain, {"edges": CHAIN_EDGES[1:], "free": free})
    assert (result.value, result.quantities["empty_score"], result.free) == (near(kept), near(empty_score), free)
    assert ("No path of claimed edges" in " ".join(result.warnings)) == (not free)


@pytest.mark.parametrize("level", ["heads", "nodes"])
def test_what_free_units_do_is_the_zero_of_f(measure, level):
    result = measure("faithfulness", planted.shares, {"heads": "L1H1", "free": "L0H0"}, level=level)
    assert (result.value, result.quantities["empty_score"], result.quantities["necessity"]) == near((0.75, 0.4, 0.3))


def test_faithfulness_gives_the_divergence_and_the_worst_prompts(measure, plant):
    result = measure("faithfulness", planted.cancellation, "L0H0")
    others = len(plant(planted.cancellation).tokenizer) - 1  # each has the logit 0

    def divergence(full, own):
        p, q = (np.exp(logit) / (np.exp(logit) + others) for logit in (full, own))
        return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))

    assert (result.value, result.quantities["top_agreement"]) == near((1, 0.5))
    assert result.quantities["kl"] == near((divergence(6, 2) + divergence(-2, 2)) / 2)
    assert list(result.quantities["full_score_per_worst_prompt"].values()) == near([6] * 5)


def test_a_circuit_that_beats_its_model_is_warned_of(measure):
    found = [measure("faithfulness", planted.suppressed, heads) for heads in ("L0H0,L2H2", "L0H0,L1H1,L2H2")]
    assert [(r.value, "beats its model" in " ".join(r.warnings)) for r in found] == [(near(1.8), 1), (near(1), 0)]


def test_random_edge_circuits_keep_the_wirings_shape(plant):
    claim = {"edges": [*CHAIN_EDGES, "L0H0->MLP1", "MLP1->L2H3.q", "L2H3->logits"]}
    subject = experiment(plant(planted.chain), planted.pairs(), claim, n_null=40)
    drawn = [subject.with_circuit(circuit).units for circuit in random_circuits(subject, 40)]

    def shape(edges):
        return sorted((sender[:2], receiver[:2], name) for sender, receiver, name in edges)

    assert all(shape(subject.level.connected(edges)) == shape(subject.units) for edges in drawn)
    assert len(set(map(tuple, drawn))) > 35


def test_one_mlp_of_three_has_too_few_random_circuits_to_pass(plant):
    subject = experiment(plant(planted.conjunction), planted.pairs(), {"mlps": "2"}, n_null=19)
    result = result_of("mediation", subject)
    assert (result.value, result.null.n, "p cannot be under 0.33" in " ".join(result.warnings)) == (near(1), 2, True)
    assert result.quantities["nie_per_mlp"] == near({"MLP2": 4})
    assert verdict_of("a06", subject).verdict != "pass"


def test_many_edges_are_detailed_by_layer_and_the_strongest_singly(measure, plant):
    idle = [f"L{layer}H{one}->L2H{other}" for layer in (0, 1) for one in range(2, 8) for other in range(2, 8)]
    result = measure("mediation_v2", planted.chain, {"edges": CHAIN_EDGES + idle})
    singly = result.quantities["nie_per_edge"]
    assert result.quantities["nie_per_layer"] == near({"embed": 4, "L0": 4, "L1": 4, "L2": 4})
    assert (len(singly), [singly[edge] for edge in CHAIN_EDGES]) == (20, near([4] * 4))
    assert "Attribution chose 20" in result.reading


def test_idle_edges_are_pruned(measure):
    result = measure("minimality_class", planted.chain, {"edges": [*CHAIN_EDGES, "L0H0->L2H0.q"]})
    assert result.quantities["class_per_edge"] == dict.fromkeys(CHAIN_EDGES, "necessary") | {"L0H0->L2H0.q": "idle"}


@pytest.mark.parametrize(("at", "kept"), [("end", 1), ("cue", 0)])
def test_roles_pathways_and_positions_hold_for_edges(measure, at, kept):
    claim = planted.chain_claim(position=at) | {"edges": "embed->L0H0.v", "level": "edges"}
    result = measure("faithfulness", planted.chain, claim)
    assert (result.value, result.positions, result.quantities["n_units"]) == (near(kept), "declared", 4)
    assert measure("role_ablation", planted.chain, claim).quantities["effect_per_role"] == near(
        dict.fromkeys("abc", kept)
    )


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("olmoe", {"circuit": {"edges": ["L0H0->logits"]}}, "no effect of its own. Use --level nodes"),
        ("gpt2", {"heads": "MLP1", "level": "heads"}, "claims no head"),
        ("gpt2", {"circuit": {"heads": "L0H0", "free": "MLP7"}}, "MLP7 is not in"),
        ("neox", {"circuit": {"edges": ["L0H0->MLP0"]}}, "has no edge L0H0->MLP0"),
    ],
)
def test_a_level_that_cannot_be_tested_is_refused(tiny_folder, family, flags, message):
    with pytest.raises(ValueError, match=message):
        circuit_assay.run("faithfulness", model=tiny_folder(family), n_prompts=4, **flags)


def test_a_released_result_is_repeated_as_heads(cli, on_chain, saved, tmp_path):
    claim = saved("c.json", json.dumps(CROSSED))
    cli("run", "mediation", *on_chain, "--circuit", claim, "--level", "heads", "--out", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    for part in (report["config"], report["results"][0], report["config"]["circuits"]["cue"]):
        del part["level"]
    status, out, _ = cli("rerun", saved("r.json", json.dumps(report)), "--check")
    assert (status, "tested as 3 heads" in out, "files are the same" in out) == (0, True, True)
