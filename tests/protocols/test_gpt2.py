"""Real GPT-2, against an independent implementation and published figures."""

import json
import random
from dataclasses import replace

import pytest

from circuit_assay.common.circuits.files import published
from circuit_assay.common.levels import HEADS
from circuit_assay.common.prompts.reading.files import read_pairs
from testbed import GOLDEN
from tests.helpers import experiment, result_of, value_of

pytestmark = pytest.mark.hub

EXPECTED = json.loads(GOLDEN.with_suffix(".expected.json").read_text())


def test_the_fast_back_end_matches_the_golden_values(gpt2):
    subject = experiment(gpt2, read_pairs(GOLDEN), published("ioi"), backend="fast")
    for name in ("mediation_v2", "pse"):
        found = result_of(name, subject).quantities
        for quantity, value in EXPECTED[name].items():
            assert found[quantity] == pytest.approx(value, abs=2e-3), (name, quantity)
    assert float(subject.denoising(subject.sites())) == pytest.approx(EXPECTED["mediation"]["nie_fraction"], abs=2e-3)


def test_the_hooks_back_end_matches_golden_values(gpt2):
    """A sample of them, to save time; benchmarks/published/golden.py checks all."""
    subject = experiment(gpt2, read_pairs(GOLDEN), published("ioi"), backend="hooks")
    head, mean = subject.circuit.role("name_mover").heads[1], subject.ablation("mean")
    ablated = subject.clean.patch(subject.sites(), mean)
    found = (
        subject.noising(subject.sites()),
        subject.denoising(subject.sites()),
        subject.clean - ablated,
        ablated.patch(subject.sites(head), subject.clean) - ablated,
    )
    expected = (
        EXPECTED["mediation_v2"]["joint_prop_mediated"],
        EXPECTED["mediation"]["nie_fraction"],
        EXPECTED["pse"]["total_effect"],
        EXPECTED["pse"]["pse_per_head"]["L9H9"],
    )
    assert tuple(map(float, found)) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("task", "figure", "margin"), [("ioi", 3.56, 0.4), ("greater_than", 0.817, 0.04)])
def test_the_built_in_tasks_score_as_published(gpt2, task, figure, margin):
    assert float(experiment(gpt2, task, n_prompts=100).clean.score.mean()) == pytest.approx(figure, abs=margin)


def test_without_bos_the_ioi_circuit_keeps_the_published_share(gpt2):
    ioi = experiment(gpt2, "ioi", n_prompts=100, bos=False)
    kept = ioi.alone(ioi.sites(), ioi.ablation("mean")).score.mean() / ioi.clean.score.mean()
    assert float(kept) == pytest.approx(0.87, abs=0.08)  # an interval from 100 prompts is that wide
    assert float(kept) == pytest.approx(0.831, abs=2e-3)  # by plain Hugging Face hooks; with BOS it is 0.922


def test_atp_star_passes_the_ioi_circuit_and_hardly_a_random_one(gpt2):
    result = result_of("atp_star", experiment(gpt2, "ioi", n_prompts=10, n_null=99))
    assert (result.outcome, result.null.p_value) == ("pass", 0.01)
    assert sum(value >= 0.8 for value in result.null.values) <= 2
    assert result.quantities["rank_agreement_atp"] > 0.8


def test_heads_that_do_nothing_fail_a_metric_of_each_causal_protocol(gpt2):
    circuit = published("ioi")
    idle = experiment(
        gpt2, "ioi", circuit.with_stand_ins(HEADS.null(circuit, gpt2.graph).stand_ins(random.Random(0))), n_prompts=8
    )
    for name in (
        "activation_patching",
        "cate",
        "misalignment",
        "minimality_class",
        "eap",
        "iia_variants",
        "composition_test",
    ):
        assert result_of(name, idle).outcome == "fail", name


def test_swapped_roles_do_clearly_worse(gpt2):
    true = published("ioi")
    exchanges = {"previous_token": "duplicate_token", "s_inhibition": "name_mover"}
    exchanges |= {other: one for one, other in exchanges.items()}
    roles = (replace(role, nodes=true.role(exchanges.get(role.name, role.name)).nodes) for role in true.roles)
    subject = experiment(gpt2, "ioi", true, n_prompts=12)
    swapped = subject.with_circuit(replace(true, roles=tuple(roles)))
    for name in ("composition_test", "operation_specification"):
        assert value_of(name, swapped) < value_of(name, subject) - 0.4, name
