"""The calibration benchmark's shortcuts against the product's own evaluation."""

import random

import pytest

from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import PromptSpec
from testbed import relay
from testbed.trials import Trial, padded, swapped, without
from tests.helpers import experiment, result_of, verdict_of


@pytest.fixture(scope="module")
def subject(plant):
    return experiment(plant(relay.build), PromptSpec.of(relay.Relay()), relay.true_circuit(), n_null=19, n_prompts=24)


def test_a_trial_judges_as_the_product_does(subject):
    true, rng = subject.circuit, random.Random(0)
    claims = [true, without(true, "relay"), padded(true, subject.graph, rng), swapped(true, *true.roles[:2])]
    trial, seen = Trial(subject), set()
    for circuit in claims:
        for metric in map(find_script, ("composition_test", "shapley_interactions")):
            passes = result_of(metric.name, subject.with_circuit(circuit)).outcome == "pass"
            assert trial.passes(metric, metric.threshold, circuit) == passes
            seen.add(passes)
    assert seen == {True, False}


@pytest.mark.parametrize("name", ["mediation", "composition_test", "shapley_interactions"])
def test_a_trial_has_the_products_null(subject, name):
    """One null uses all prompts, one the first few, and one is subtracted."""
    ours, theirs = Trial(subject).summary(find_script(name), subject.circuit), result_of(name, subject).null
    assert (ours.n_prompts, ours.p_value) == (theirs.n_prompts, theirs.p_value)
    assert ours.values == pytest.approx(theirs.values)


def test_the_null_stops_random_circuits_that_meet_the_thresholds(subject):
    a06, rng, trial = find_script("a06"), random.Random(1), Trial(subject)
    meeting = [c for c in (subject.random_circuits.draw(rng) for _ in range(30)) if trial.meets(a06, c)]
    passing = [circuit for circuit in meeting if trial.beats_null(a06, circuit)]
    assert len(passing) <= 2 < len(meeting)
    assert trial.beats_null(a06, subject.circuit)
    assert verdict_of("a06", subject).verdict == "pass"
