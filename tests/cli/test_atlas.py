"""The published claims, and the command that audits them."""

import json

import pytest

from circuit_assay.common.circuits.files import published, published_names
from circuit_assay.common.levels import level_for
from circuit_assay.common.units.graph import Graph
from circuit_assay.protocols.support.intervention_specificity import control_experiments
from tests.helpers import experiment, value_of

CLAIMS = {
    "acronym": ("heads", 8),
    "gender_bias": ("heads", 6),
    "greater_than": ("heads", 7),
    "greater_than_mlps": ("nodes", 18),
    "induction": ("heads", 7),
    "ioi": ("heads", 26),
    "ioi_edges": ("edges", 963),
    "months": ("nodes", 23),
    "number_words": ("nodes", 31),
    "numerals": ("nodes", 25),
}


@pytest.mark.parametrize("name", published_names())
def test_each_claim_is_tested_at_its_own_level(name):
    level = level_for(circuit := published(name))
    assert (level.name, len(level.claimed(circuit, Graph.uniform(12, 12, False)))) == CLAIMS[name]


def test_the_command_audits_each_circuit_and_keeps_its_result(cli, on_chain, tmp_path, monkeypatch):
    """The circuits' names stand for claims about the planted model."""
    from dataclasses import replace

    from circuit_assay.common.cli import atlas

    def audit(script, settings, reporter, real=atlas.run):
        heads = {"ioi": "L0H0,L1H0,L2H0", "months": "L1H5"}[settings.circuit]
        own = {"model": str(on_chain[1]), "prompts": str(on_chain[-1]), "circuit": None, "heads": heads}
        return real(script, replace(settings, **own), reporter)

    monkeypatch.setattr(atlas, "run", audit)
    flags = "--quick", "--n-null", 1, "--dtype", "float64", "--out-dir", tmp_path / "all"
    status, out, _ = cli("atlas", "IOI", "months", "ioi", *flags)
    results = [json.loads(file.read_text())["results"] for file in sorted((tmp_path / "all").iterdir())]
    kept = [round(r["value"], 3) for own in results for r in own if r["metric"] == "faithfulness"]
    assert (status, kept, out.count("\nIs the claim needed?")) == (0, [1, 0], 2)
    status, _, error = cli("atlas", "month")
    assert (status, "months" in error) == (2, True)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["gender_bias", "months"])
def test_gpt2_needs_the_published_heads_and_not_their_neighbours(gpt2, name):
    right = experiment(gpt2, name, n_prompts=24 if name == "gender_bias" else 8)
    wrong = right.with_circuit(right.circuit.with_stand_ins(right.random_circuits.stand_ins(right.rng("test"))))
    kept, kept_by_others = (value_of("faithfulness", subject) for subject in (right, wrong))
    assert kept > 0.25 > 2 * kept_by_others


@pytest.mark.hub
def test_the_atlas_tasks_are_no_default_controls(gpt2):
    assert list(control_experiments(experiment(gpt2, "ioi", n_prompts=8))) == ["sva", "gendered_pronoun"]
