"""Roles that discovery proposes, on planted models."""

import json

import pytest
import yaml

from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.methods.roles import with_roles
from testbed import planted, relay
from tests.helpers import experiment, result_of, verdict_of


@pytest.fixture(scope="module")
def proposed(plant):
    heads = ",".join(map(str, relay.true_circuit().heads))
    return with_roles(experiment(plant(relay.build), PromptSpec.of(relay.Relay()), heads, seed=1))


def test_the_planted_roles_are_found(proposed):
    roles = to_document(proposed)["roles"]
    assert {
        name: (role["heads"], role["position"], set(role["variable"]) - {"of_cue", "of_heat"})
        for name, role in roles.items()
    } == {
        "reads_cue_at_end": (["L0H0"], ["end"], {"cue"}),
        "reads_heat_at_end": (["L0H1"], ["end"], {"heat"}),
        "reads_end_at_end": (["L1H0", "L1H1"], ["end"], {"cue", "heat"}),
        "writes_answer_from_end": (["L2H0", "L2H1"], ["end"], {"cue", "heat"}),
    }
    assert roles["writes_answer_from_end"]["copies"] == "answer" and all(role["proposed"] for role in roles.values())
    assert [(str(pathway), pathway.inputs[-1:]) for pathway in proposed.pathways] == [
        ("reads_cue_at_end -> reads_end_at_end", ("v",)),
        ("reads_heat_at_end -> reads_end_at_end", ("v",)),
        ("reads_end_at_end -> writes_answer_from_end", ("v",)),
        ("writes_answer_from_end -> logits", ("v",)),
    ]


def test_the_proposal_gets_a_verdict_from_every_protocol_on_other_prompts(plant, proposed, tmp_path):
    stimuli = relay.write_stimuli(tmp_path / "items.jsonl", 20, 0)
    flags = {"controls": (relay.write_controls(tmp_path / "controls.csv"),), "n_prompts": 24}
    flags["stimuli"] = tuple(f"{probe}={stimuli}" for probe in ("priming", "garden_path", "binding_theory", "animacy"))
    claim = from_document(yaml.safe_load(yaml.safe_dump(to_document(proposed))), "the file", "found")
    subject = experiment(plant(relay.build), PromptSpec.of(relay.Relay()), claim, **flags)
    # These two need random circuits to have a value at all.
    with_null = experiment(plant(relay.build), PromptSpec.of(relay.Relay()), claim, n_null=19, **flags)
    for name in (script.name for script in all_scripts().values() if script.name[:2] in ("a0", "a1", "ex")):
        found = verdict_of(name, with_null if name in ("a11", "ex03") else subject)
        assert found.verdict == "pass", name
        assert any("proposed by `discover`" in warning for warning in found.warnings)


@pytest.mark.parametrize(("head", "follows"), [("L2H0", 1), ("L1H0", 0)])
def test_a_head_may_write_an_answer_that_is_not_in_the_prompt(measure, head, follows):
    claim = {"roles": {"writer": {"heads": [head], "copies": "answer"}}}
    assert measure("operation_specification", planted.chain, claim).value == follows


def test_a_label_named_answer_is_still_that_token(plant):
    def score(label):
        pairs = [planted.replace(pair, positions={label: 0}) for pair in planted.pairs()]
        subject = experiment(
            plant(planted.chain), pairs, {"roles": {"writer": {"heads": ["L2H0"], "copies": "answer"}}}
        )
        return result_of("operation_specification", subject).quantities["copying_per_head"]["L2H0"]

    assert score("answer") < 0 < score("cue")


@pytest.mark.parametrize("name", ["found.yaml", "found.json"])
def test_the_command_prints_each_heads_effect_and_writes_the_roles(cli, on_chain, tmp_path, name):
    status, printed, _ = cli("discover", *on_chain, "--roles", "--out", tmp_path / name)
    assert status == 0 and "on 12 other prompts" in printed
    assert [line.split()[0] for line in printed.splitlines() if " 1.000 " in line] == ["L0H0", "L1H0", "L2H0"]
    status, printed, _ = cli("run", "path_patching", *on_chain, "--circuit", tmp_path / name, "--json")
    assert json.loads(printed)["results"][0]["value"] == pytest.approx(1, abs=1e-4)


def test_without_a_file_the_effects_stay_out_of_the_circuit(cli, on_chain):
    _, printed, said = cli("discover", *on_chain)
    assert yaml.safe_load(printed)["heads"] == ["L0H0", "L1H0", "L2H0"] and "L2H0" in said
    assert cli("discover", *on_chain, "--roles", "--level", "edges")[0] == 2
