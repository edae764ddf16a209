"""Discovery on planted models, and the Python interface."""

import json
from dataclasses import replace

import numpy as np
import pytest

from circuit_assay.common.circuits.files import find_circuit
from circuit_assay.common.experiment.found_on import apart_from, as_found_on
from circuit_assay.common.methods.discovery import discover, for_discovery
from testbed import planted
from tests.helpers import MIXED, edge_attributions, experiment


def discovered(model, **settings):
    subject = experiment(model, planted.pairs(), "L0H0", **settings)
    return discover(subject).circuit


@pytest.mark.parametrize(
    ("build", "target", "heads"),
    [
        (planted.chain, 0.8, "L0H0 L1H0 L2H0"),
        (planted.conjunction, 0.8, "L0H0 L1H1"),
        (planted.shares, 0.5, "L0H0"),
        (planted.shares, 0.8, "L0H0 L1H1"),
        (planted.shares, 0.95, "L0H0 L1H1 L2H2"),
    ],
)
def test_discovery_finds_the_planted_heads(plant, build, target, heads):
    assert " ".join(map(str, discovered(plant(build), faithfulness=target).heads)) == heads


def test_discovery_finds_the_planted_edges(plant):
    assert list(map(str, discovered(plant(planted.chain)).edges)) == ["L0H0->L1H0.v", "L1H0->L2H0.v", "L2H0->logits"]


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_integrated_gradients_out_of_the_embedding_add_up_to_the_gap(tiny_model, backend):
    subject = experiment(tiny_model("gpt2"), MIXED[:2], "L0H0", backend=backend)
    from_embedding = [edge.sender.layer < 0 for edge in subject.graph.edges()]
    blends = tuple((np.arange(48) + 0.5) / 48)
    totals = edge_attributions(subject.engine, (0, 1), blends)[:, 0, from_embedding].sum(1)
    np.testing.assert_allclose(totals, (subject.clean - subject.twin).per_prompt.values, atol=0.02)


@pytest.mark.parametrize(
    "prompts",
    ["ioi", [replace(pair, twin=pair.clean) for pair in planted.pairs()] * 2],
    ids=["task", "file with repeats"],
)
def test_discovery_never_sees_a_test_prompt(tiny_model, prompts):
    subject = experiment(tiny_model("gpt2"), prompts, "L0H0")
    searched = for_discovery(subject)
    parts = searched, apart_from(subject, as_found_on(subject.circuit, searched))
    choosing, testing = ({tokens for e in part.examples for tokens in e.texts} for part in parts)
    assert min(part.n_prompts for part in parts) >= 12 and not choosing & testing


def test_a_model_with_no_published_circuit_gets_its_own_with_a_notice(cli, on_chain):
    status, out, err = cli("run", "pse", *on_chain, "--json")
    (result,) = json.loads(out)["results"]
    assert (status, "discovering one" in err, result["circuit"], result["n_prompts"]) == (0, True, "auto", 12)
    assert list(result["quantities"]["pse_per_head"]) == ["L0H0", "L1H0", "L2H0"]


def test_discover_and_export_write_files_that_run(cli, on_chain, tmp_path):
    assert cli("discover", *on_chain, "--out", tmp_path / "c.yaml")[0] == 0
    assert cli("export", *on_chain[:2], "--circuit", tmp_path / "c.yaml", "--out", tmp_path / "c.json")[0] == 0
    assert find_circuit(str(tmp_path / "c.json")).edges == find_circuit(str(tmp_path / "c.yaml")).edges
    assert cli("run", "composition_test", *on_chain, "--circuit", tmp_path / "c.json", "--check")[0] == 0


def test_a_folder_with_only_a_pickle_is_refused(cli, tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    status, _, err = cli("run", "pse", "--model", tmp_path, "--heads", "0.0")
    assert (status, "pickles are not read" in err) == (2, True)
