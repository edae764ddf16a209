"""Cross-task overlap on a model whose tasks vary along planted directions."""

from dataclasses import replace

import numpy as np
import pytest

from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.experiment.setup import partner_beside
from circuit_assay.common.prompts.pairs import Pair
from testbed import planted
from tests.helpers import experiment, result_of


def diverging():
    """Every token has three shared features. Layer 2 makes a louder copy of them, into other features for b-words."""
    values = np.random.default_rng(0).normal(size=(20, 3))
    tokens = {
        f"{task}{number}": {f"{kind}{axis}": row[axis] for axis in range(3) for kind in ("x", f"hidden_{task}")}
        for task in "ab"
        for number, row in enumerate(values)
    }
    model = planted.Planted(tokens=tokens)

    def copies(source, target, gain):
        first, *rest = ((f"{source}{axis}", {f"{target}{axis}": gain}) for axis in range(3))
        return {"reads": first[0], "writes": first[1], "also": rest, "at": planted.CUE}

    model.head(0, 0, **copies("x", "shared", 1))
    return model.head(2, 0, **copies("hidden_a", "own_a", 100)).head(2, 1, **copies("hidden_b", "own_b", 100))


def overlap(model, one, other, count=20):
    first, second = (
        tuple(Pair(f"{t}{n} ?", f"{t}{19 - n} ?", ("yes",), ("no",)) for n in range(count)) for t in (one, other)
    )
    subject = experiment(model, first, "L0H0", top_k=3)
    partner = partner_beside(subject.engine, PromptSpec("other", None, second), subject.settings)
    return result_of("cross_task_overlap", replace(subject, partner=partner))


def test_shared_early_and_separate_late(plant):
    result = overlap(plant(diverging), "a", "b")
    for name in ("cka_per_layer", "subspace_overlap_per_layer"):
        assert result.quantities[name] == pytest.approx({"0": 1, "1": 1, "2": 0}, abs=1e-3)
    assert result.value == pytest.approx(2 / 3, abs=1e-3)
    assert result.quantities["cka_declines"] is True
    assert result.quantities["subspace_overlap_floor"] < 0.3 < 0.99 < result.quantities["subspace_overlap_ceiling"]


def test_a_task_overlaps_fully_with_itself(plant):
    result = overlap(plant(diverging), "a", "a")
    assert result.value == pytest.approx(1)
    assert result.quantities["cka_declines"] is False


def test_too_few_prompts_are_not_applicable(plant):
    assert "at least 8 prompts" in overlap(plant(diverging), "a", "b", count=7).reason
