"""Which way a pair points is declared, and never read off the vector under test."""

from collections import Counter

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.methods.discovery import for_discovery
from circuit_assay.protocols.support.steering import best_random
from testbed import planted
from tests.helpers import near

SITE = {"site": "blocks.1.hook_resid_pre", "at": "end"}
DRAWN = planted.varied_rows(48, 0)
MIXED = [row for row in DRAWN if row["corrupt"] not in {other["clean"] for other in DRAWN}]
ONE_WAY, OTHER_WAY = ([row for row in MIXED if row["answer"] == answer] for answer in ("yes", "no"))


def without(rows, *columns):
    return [{name: cell for name, cell in row.items() if name not in columns} for row in rows]


@pytest.fixture
def flags(plant_folder):
    return {"model": plant_folder(planted.directions), "dtype": "float64"}


@pytest.fixture
def steered(flags):
    def measure(sign, prompts, **more):
        claim = more if "circuit" in more else {"vector": sign * planted.directions().vector("a"), **SITE, **more}
        experiment = circuit_assay.experiment(**flags, prompts=prompts, n_null=0, **claim)
        return experiment.measure("steering", strengths=[1]), float(experiment.gap)

    return measure


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("prompts", "more", "said"),
    [(ONE_WAY, {}, "added as given"), (MIXED, {"variable": "Cue"}, "added where cue is on and subtracted elsewhere")],
)
def test_a_reversed_vector_steers_the_wrong_way(steered, sign, prompts, more, said):
    """One unit of the feature `a` raises yes over no by 4."""
    result, gap = steered(sign, prompts, **more)
    found = result.quantities
    assert found["effect_per_strength"]["1"] == near(4 * sign / gap)
    assert found["wrong_way_per_strength"]["1"] == (sign < 0)
    assert result.value * sign > 0 and said in result.to_dict()["results"][0]["reading"]


@pytest.mark.parametrize(
    ("prompts", "sign"),
    [
        (MIXED, "the variable cue has two values"),
        (without(MIXED, "variable:cue"), "the answer has two values"),
        (ONE_WAY + OTHER_WAY[:8], "the variable cue has two values"),
        (planted.rows(planted.both_ways()), "the prompt of one and the twin of another"),
    ],
)
def test_pairs_that_point_both_ways_need_their_variable(flags, steered, prompts, sign):
    assert sign in steered(1, prompts)[0].reason
    with pytest.raises(ValueError, match=f"{sign}. Give --variable"):
        circuit_assay.discover(**flags, **SITE, prompts=prompts)


def test_a_found_direction_declares_its_variable(flags, steered):
    found = circuit_assay.discover(**flags, **SITE, prompts=MIXED, variable="cue")
    assert steered(1, MIXED, circuit=found)[0].quantities["wrong_way_per_strength"]["1"] < 0.3


def streams_at_the_end(experiment, texts):
    model = AutoModelForCausalLM.from_pretrained(experiment.model.name, dtype=torch.float64).requires_grad_(False)
    return (
        model(torch.tensor([text.tokens for text in texts]), output_hidden_states=True).hidden_states[1][:, -1].numpy()
    )


def searched_examples(flags, found, **more):
    every = circuit_assay.experiment(**flags, heads="L0H0", **more)
    left = {example.clean.tokens for example in every.with_circuit(found).examples}
    return every, [example for example in every.examples if example.clean.tokens not in left]


def test_pairs_whose_differences_cancel_but_point_one_way_give_their_mean(flags):
    """So do two-way choices with their letters balanced. Here the cue plays the letter."""
    more = {"prompts": without(MIXED, "variable:cue", "answer", "wrong_answer"), "score": "kl"}
    found = circuit_assay.discover(**flags, **SITE, **more)
    every, examples = searched_examples(flags, found, **more)
    clean, twin = (streams_at_the_end(every, [getattr(e, side) for e in examples]) for side in ("clean", "twin"))
    assert found["directions"]["found"]["values"][0] == near((clean - twin).mean(0))


@pytest.mark.parametrize("seed", range(3))
def test_the_half_that_finds_a_direction_has_its_letters_balanced_too(flags, seed):
    pairs = planted.both_ways(48)
    rows = without(planted.rows(pairs[:12] + pairs[36:]), "answer", "wrong_answer")
    half = for_discovery(
        circuit_assay.experiment(
            **flags, **SITE, vector=np.ones(96), level="directions", prompts=rows, score="kl", seed=seed
        )
    )
    assert Counter(example.cells["clean"].split()[0] for example in half.examples) == {"on": 6, "off": 6}


def test_with_shuffled_twins_the_direction_is_the_difference_of_the_classes(flags):
    """The classes differ in size, and no answer tells them apart."""
    more = {"prompts": without(ONE_WAY + OTHER_WAY[:10], "corrupt", "answer", "wrong_answer"), "twins": "shuffle"}
    found = circuit_assay.discover(**flags, **SITE, **more, variable="cue")
    every, examples = searched_examples(flags, found, **more)
    on, off = ([e.clean for e in examples if e.variables["cue"] == cue] for cue in ("on", "off"))
    expected = streams_at_the_end(every, on).mean(0) - streams_at_the_end(every, off).mean(0)
    assert found["directions"]["found"]["values"][0] == near(expected) and len(on) != len(off)
    for tested in (every.with_circuit(found), circuit_assay.experiment(**flags, **more, circuit=found)):
        assert np.all([example.clean.tokens[1] != example.twin.tokens[1] for example in tested.examples])


def test_a_row_that_lacks_the_variable_is_named(flags):
    prompts = [*MIXED[:3], *without(MIXED[3:4], "variable:cue"), *MIXED[4:]]
    with pytest.raises(ValueError, match="row 4 has no value of the variable 'cue'"):
        circuit_assay.experiment(**flags, heads="L0H0", prompts=prompts, twins="shuffle", variable="cue")


def test_a_script_with_a_variable_of_its_own_still_gets_it(flags):
    @circuit_assay.metric(null=None)
    def own(experiment, variable: int = 1):
        return experiment.gap * variable

    one, three = (
        circuit_assay.run(own, **flags, prompts=MIXED, heads="L0H0", **more) for more in ({}, {"variable": 3})
    )
    assert three["results"][0]["value"] == near(3 * one["results"][0]["value"])


def test_random_directions_take_the_better_sign_at_the_claims_damage(flags):
    vector = planted.directions().vector("a")
    subject = circuit_assay.experiment(**flags, **SITE, vector=vector, prompts=ONE_WAY)._core()
    rivals = best_random(list(map(subject.with_circuit, random_circuits(subject, 12))), 0.02)
    assert {np.sign(strength) for _, strength in rivals} == {1, -1}
    for steering, strength in rivals:
        assert float(steering.effect(strength)) > 0
        is_capped = abs(strength) > 1.9 * steering.scale
        assert is_capped or steering.damages([strength]) == pytest.approx([0.02], rel=0.05)
