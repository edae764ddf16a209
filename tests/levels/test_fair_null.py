"""At every level, random circuits have the claim's shape, and a random claim is as likely as each to come first."""

import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from circuit_assay import Site
from circuit_assay.common.circuits.circuit import OUTPUT, Pathway, Role
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.units.graph import EMBED, Edge, head
from testbed import planted, relay
from testbed.dictionaries import saelens
from testbed.planted import CHAIN_EDGES
from tests.helpers import experiment, result_of, verdict_of

N_CLAIMS, N_RIVALS = 800, 3


@pytest.fixture(scope="module")
def at_level(plant, tmp_path_factory):
    """An experiment at any level, on a model that has units of every kind."""
    folder = tmp_path_factory.mktemp("dictionary")
    saelens(folder, "blocks.1.hook_resid_pre", d_in=planted.WIDTH)
    claim = {"heads": "L0H0,MLP0", "neurons": "L0N0", "features": "res/0", "dictionaries": {"res": str(folder)}}
    return lambda level, **more: experiment(plant(planted.neurons), planted.pairs(), claim | more, level=level)


def random_claim(subject, rng):
    """Every choice treats the heads of a layer alike, and the latents of a basis, so the claim has no merit."""
    level, universe = subject.level, subject.universe
    circuit = level.circuit_of(rng.sample(universe, rng.randint(2, 6)), "random")
    members = rng.sample(circuit.members, len(circuit.members))
    groups = [group for group in (members[:1], members[1:3], members[3:]) if group]
    if groups and rng.random() < 0.7:
        roles = [Role(f"r{n}", (), rng.choice([(), ("end",), ("cue",)])).listing(one) for n, one in enumerate(groups)]
        links = [Pathway(one.name, rng.choice([*roles, Role(OUTPUT, ())]).name, (rng.choice("qkv"),)) for one in roles]
        circuit = replace(circuit, roles=tuple(roles), pathways=tuple(links[: rng.randint(0, 3)]))
    free = [
        *rng.sample(universe, rng.choice([0, 2, min(len(universe) // 2, 8)])),
        *rng.sample(subject.graph.heads, rng.choice([0, 0, 8])),
        *(Edge(EMBED, node, "v") for node in circuit.heads if rng.random() < 0.7),
    ]
    return replace(circuit, free=tuple(unit for unit in dict.fromkeys(free) if level.can_spare(unit, circuit)))


# Directions are drawn from no list, so test_directions.py has the same test for them.
@pytest.mark.parametrize("level", [name for name, level in LEVELS.items() if level.ranks_units])
def test_a_random_claim_comes_first_as_often_as_each_of_its_random_circuits(at_level, level):
    subject, rng = at_level(level), random.Random(0)
    worth = defaultdict(rng.random)  # stands for any metric: each site adds something, if it can reach the logits

    def merit(circuit):
        claim = subject.with_circuit(circuit)
        reaching = set(subject.level.connected([*claim.units, *claim.free]))
        return sum(worth[site] * (0.1 + (site.unit in reaching)) for site in claim.sites()), rng.random()

    first = 0
    for _ in range(N_CLAIMS):
        rivals = []
        while len(rivals) < N_RIVALS:  # a claim of MLPs alone may have fewer
            claim = random_claim(subject, rng)
            rivals = random_circuits(subject.with_circuit(claim), N_RIVALS)
        first += merit(claim) > max(map(merit, rivals))
    low, high = stats.binom.interval(0.999, N_CLAIMS, 1 / (1 + N_RIVALS))
    assert low <= first <= high


def random_directions(rng):
    """Some lie in every layer, some are spans, and some are multiples or parts of others."""
    vectors, entries = np.random.default_rng(rng.getrandbits(32)).normal(size=(4, planted.WIDTH)), {}
    for name in "abc"[: rng.randint(1, 3)]:
        rows = rng.choice([vectors[:1], vectors[:1], vectors[:2], vectors[2:3], vectors[3:]]) * rng.uniform(-3, 3)
        site = f"blocks.{rng.choice('01*')}.{rng.choice(['hook_resid_post', 'hook_mlp_out'])}"
        entries[name] = {
            "site": site,
            "values": rows if len(rows) > 1 else rows[0],
            "position": rng.choice(["all", "end"]),
        }
        entries[name] |= {"key": ":"} if len(rows) > 1 else {}
    return {"directions": entries}


def shape_of(claim):
    """What each role has where, and for each two of the units that carry vectors, the rank that they have together."""
    level, shape = claim.level, [len(claim.units), len(claim.free)]
    for role in claim.circuit.roles:
        layers = sorted(map(level.layer, level.members(role))) if claim.circuit.heads or role.latents else None
        shape.append((role.name, layers, len(role.members), len(role.positions)))
    members = (one for role in claim.circuit.roles for one in sorted(role.latents, key=str))
    rows = [one.subspace.rows for one in members if hasattr(one, "subspace")]
    ranks = [np.linalg.matrix_rank(np.vstack([one, other]), rtol=1e-6) for one in rows for other in rows]
    return shape, ranks, [round(np.linalg.norm(one), 6) for one in rows if len(one) == 1]


@pytest.mark.parametrize("level", LEVELS)
def test_a_random_claim_has_the_claims_shape(at_level, plant, level):
    rng, n_rivals = random.Random(0), 0
    for _ in range(25):
        if LEVELS[level].ranks_units:
            subject = at_level(level)
            claim = subject.with_circuit(replace(random_claim(subject, rng), free=()))
        else:
            claim = experiment(plant(relay.build), PromptSpec.of(relay.Relay()), random_directions(rng))
        for rival in random_circuits(claim, 3):
            assert shape_of(claim.with_circuit(rival)) == shape_of(claim)
            n_rivals += rival != claim.circuit
    assert n_rivals > 50


def test_random_circuits_claim_as_many_heads_beside_the_same_free_ones(plant):
    claim = {"heads": "L0H0,L0H1,L0H2", "free": ["L0H3", "L0H4", "L0H5", "L0H6"]}
    subject = experiment(plant(planted.chain), planted.pairs(), claim)
    drawn = [subject.with_circuit(circuit) for circuit in random_circuits(subject, 30)]
    assert {(len(one.units), tuple(one.free)) for one in drawn} == {(3, tuple(subject.free))}
    assert {unit.head for one in drawn for unit in one.units} == {0, 1, 2, 7}


def test_free_edges_move_with_their_heads_and_the_others_stay(plant):
    claim = {"edges": CHAIN_EDGES[1:], "free": ["embed->L0H0.v", "embed->MLP1"]}
    subject = experiment(plant(planted.chain), planted.pairs(), claim)
    for rival in map(subject.with_circuit, random_circuits(subject, 30)):
        assert set(map(str, rival.free)) == {f"embed->{min(rival.circuit.heads)}.v", "embed->MLP1"}
        assert len(rival.level.connected([*rival.units, *rival.free])) == 4


def test_a_stand_ins_own_free_edge_takes_nothing_from_its_claim(plant):
    subject = experiment(plant(planted.chain), planted.pairs(), {"edges": CHAIN_EDGES, "free": ["embed->L0H5.v"]})
    rival = subject.random_circuits.with_stand_ins({head(0, 0): head(0, 5)})
    assert Site("embed->L0H5.v") in subject.with_circuit(rival).sites()


def test_the_true_edges_pass_with_their_first_edge_free(plant):
    claim = {"edges": CHAIN_EDGES[1:], "free": CHAIN_EDGES[:1]}
    found = result_of("resample_complement", experiment(plant(planted.chain), planted.both_ways(), claim, n_null=19))
    assert found.outcome == "pass"


@pytest.mark.parametrize(
    ("level", "free"),
    [("heads", "L0N5"), ("nodes", "embed->L1H3.v"), ("edges", "L0N5"), ("neurons", "res/3"), ("features", "MLP1")],
)
def test_a_free_unit_that_the_level_cannot_spare_is_refused(at_level, level, free):
    with pytest.raises(ValueError, match="cannot leave it running"):
        at_level(level, free=[free])


@pytest.mark.parametrize("free", ["MLP1", "embed->L0H0.v"])
def test_what_runs_anyway_may_be_listed_as_free(at_level, free):
    assert result_of("faithfulness", at_level("heads", free=[free])).value == pytest.approx(1, abs=1e-4)


def test_a_null_that_could_draw_only_the_claim_is_not_run(plant):
    every = [f"L0H{index}" for index in range(planted.HEADS)]
    subject = experiment(plant(planted.chain), planted.pairs(), ",".join(every), n_null=None)
    found = result_of("cate", subject)
    assert (found.null, found.outcome, verdict_of("a06", subject).verdict) == (None, "report", "incomplete")
    assert "every random circuit is the claim" in " ".join(found.warnings)
    assert "every random circuit is the claim" in result_of("sufficiency", subject).reason
    # With roles, the same heads can still change places.
    roles = {"roles": {"a": {"heads": every[0], "position": "end"}, "b": {"heads": every[1:], "position": "cue"}}}
    assert result_of("cate", experiment(plant(planted.chain), planted.pairs(), roles, n_null=19)).null.mean < 0.5
