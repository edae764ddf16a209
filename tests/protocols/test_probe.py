"""`probe` keeps what can be read apart from what is used."""

import numpy as np
import pytest

import circuit_assay
from circuit_assay.common.stats.probes import Erasers, fitted_probe
from testbed import planted_behaviour as planted
from tests.helpers import near

ROWS = planted.labelled(288, 0)


@pytest.fixture
def probed(plant_folder, loaded_once):
    def run(variable, name="probe", **flags):
        usual = {"prompts": ROWS, "site": planted.SITE, "at": "end", "dtype": "float64", "variable": variable}
        return circuit_assay.run(name, model=plant_folder(planted.build), **usual | flags)

    return run


@pytest.mark.parametrize("at", ["end", None])
def test_a_variable_that_is_never_used_can_be_read_and_one_that_is_used_is_needed(probed, at):
    idle, used = (probed(variable, at=at)["results"][0] for variable in ("odd", "cue"))
    assert (idle["outcome"], used["outcome"], used["null"]["p_value"] <= 0.05) == ("fail", "pass", True)
    assert (
        "can be read" in idle["reading"]
        and "It is not used there" in idle["reading"]
        and "It is used" in used["reading"]
    )
    # An eraser moves both classes to their middle, which is half of the gap.
    assert (idle["value"], used["value"]) == pytest.approx((0, 0.5), abs=0.05)
    for found in (idle["quantities"], used["quantities"]):
        assert found["accuracy"] == 1 and found["erased_accuracy"] < 0.65 and found["control_accuracy"] < 0.7


def test_the_layer_is_chosen_where_the_variable_can_be_read(probed):
    found = probed("cue", site="blocks.*.hook_resid_pre", n_null=0)["results"][0]["quantities"]
    assert (found["site"], found["accuracy_per_layer"]) == (planted.SITE, near({"0": 0.5, "1": 1}))


def test_a_word_that_is_its_own_class_is_read_as_well_by_heart_and_untrained(probed):
    rows = [row | {"position:word": row["text"].split()[1]} for row in ROWS if len(set(row["text"].split())) == 4]
    found = probed("odd", prompts=rows, at="word", site="blocks.0.hook_resid_pre", n_null=0)["results"][0]["quantities"]
    assert min(found[name] for name in ("accuracy", "untrained_accuracy")) > 0.9 and found["control_accuracy"] > 0.7


def test_the_review_of_a_direction_has_both_rows_if_it_has_a_variable(probed):
    for name, feature, used in (("cue", "a", "yes"), ("odd", "odd", "no")):
        (review,) = probed(name, "review", vector=planted.build().vector(feature))["reviews"]
        words = {answer["name"]: answer["word"] for answer in review["answers"]}
        assert (words["readable"], words["used"]) == ("yes", used)


def test_too_few_rows_or_no_variable_are_not_applicable(probed):
    assert "a probe needs 5 in each half" in probed("cue", prompts=ROWS[136:152])["results"][0]["reason"]
    assert "needs a variable" in probed(None, twins="shuffle")["results"][0]["reason"]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_an_eraser_is_the_published_closed_form_and_leaves_a_probe_nothing(n_classes):
    rng = np.random.default_rng(n_classes)
    labels = rng.integers(n_classes, size=400)
    every = (rng.normal(size=(400, 6)) + rng.normal(size=(n_classes, 6))[labels]) @ (
        np.eye(6) + rng.normal(0, 0.2, (6, 6))
    )
    mean, reads, writes = Erasers(every, every).of(labels)
    erased = every - (every - mean) @ reads.T @ writes
    values, axes = np.linalg.eigh(np.cov(every.T))
    whitening = axes / values**0.5 @ axes.T
    crossed = whitening @ (every - mean).T @ np.eye(n_classes)[labels]
    projection = np.linalg.inv(whitening) @ crossed @ np.linalg.pinv(crossed, rtol=1e-9) @ whitening
    assert erased == pytest.approx(every - (every - mean) @ projection.T, abs=0.02)
    assert abs(fitted_probe(erased, labels).weights).max() < 1e-4 < abs(fitted_probe(every, labels).weights).max()
