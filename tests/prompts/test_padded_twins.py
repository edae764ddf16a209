"""The true circuit passes when its twins get filler tokens, and random ones do not."""

from pathlib import Path

import numpy as np
import pytest

from circuit_assay.common.evaluation.scripts import find_script
from testbed import relay
from testbed.relay_trials import LEVELS, draw_with_padded_twins, planted_experiment
from tests.helpers import own_scores


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Path(relay.write_controls(tmp_path_factory.mktemp("relay") / "controls.csv")).parent


def test_the_model_does_the_task_on_the_longer_twins(plant, folder):
    examples = planted_experiment(plant(relay.build_by_content), folder, 0, 12, task=relay.PaddedRelay).examples
    assert {len(example.twin.tokens) - len(example.clean.tokens) for example in examples} == {1, 2, 3}
    model = relay.build_by_content().model.eval()
    assert own_scores(model, examples) == pytest.approx(own_scores(relay.build().model.eval(), examples), abs=1e-6)
    assert np.all(own_scores(model, examples, "twin") < -1)


@pytest.mark.parametrize("level", LEVELS)
def test_the_true_circuit_passes_and_at_most_one_of_20_random_ones(plant, folder, level):
    def n_passing(n_random):
        seen = draw_with_padded_twins(plant(relay.build_by_content), folder, level, 0, n_random, [find_script("a01")])
        return sum(counts for _, column, counts in seen if column.endswith("passes"))

    assert n_passing(0) == 1
    assert n_passing(20) <= 1
