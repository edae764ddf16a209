"""What Wang et al. 2022 report of IOI in GPT-2."""

import pytest

from circuit_assay.common.methods.roles import with_roles
from testbed import ROOT
from tests.helpers import experiment, result_of

pytestmark = pytest.mark.hub
S_INHIBITION = {"L7H3", "L7H9", "L8H6", "L8H10"}


def test_the_effect_moves_from_s2_to_the_end_in_layers_7_and_8(gpt2):
    found = result_of("patching_map", experiment(gpt2, str(ROOT / "examples/ioi_swapped.yaml"), "L0H0", n_prompts=6))
    columns, values = found.quantities["columns"], found.quantities["values"]
    s2, end = ([row[columns.index(label)] for row in values] for label in ("s2", "end"))
    assert min(s2[:8]) > 0.8 > 0.2 > max(s2[9:]) and max(end[:8]) < 0.2 < 0.8 < min(end[9:])


def test_the_s_inhibition_heads_feed_the_name_movers_queries(gpt2):
    found = result_of("path_map", experiment(gpt2, "ioi", n_prompts=5, into=("L9H9.q", "L9H6.q")))
    effects = found.quantities["effect_per_head"]
    assert set(sorted(effects, key=effects.get)[-4:]) == S_INHIBITION


def test_proposed_roles_set_them_apart_from_the_name_movers(gpt2):
    heads = ",".join([*S_INHIBITION, "L9H6", "L9H9", "L10H0", "L10H7", "L5H5", "L6H9"])
    roles = with_roles(experiment(gpt2, "ioi", heads, n_prompts=12)).roles
    assert {role.name: set(map(str, role.heads)) for role in roles} == {
        "reads_s1_plus_1_at_s2": {"L5H5", "L6H9"},
        "reads_s2_at_end_for_queries": S_INHIBITION,
        "writes_answer_from_io": {"L9H6", "L9H9", "L10H0"},
        "opposes_answer_from_io": {"L10H7"},
    }
