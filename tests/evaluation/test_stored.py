"""What the releases wrote about claims at every level opens whole. The files are never rewritten."""

import json
import pickle

import pytest
import yaml

from circuit_assay import Measurement
from circuit_assay.common.circuits.files import find_circuit
from circuit_assay.common.circuits.schema import to_document
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.report.groups import groups_of, read_report
from testbed import ROOT, planted

STORED = ROOT / "tests" / "data" / "format_1" / "levels"
ADDED_SINCE = {"results": {"__all__": {"warning_codes"}}, "protocols": {"__all__": {"expected_to_fail"}}}


def named(pattern):
    return pytest.mark.parametrize("file", sorted(STORED.parent.glob(f"*/{pattern}")), ids=lambda file: file.name)


@named("*.result.json")
def test_a_result_keeps_all_that_it_held_and_is_shown(file, cli):
    stored = json.loads(file.read_text())
    added = ADDED_SINCE if file.parent == STORED else None
    assert read_report(file).model_dump(mode="json", exclude_unset=True, exclude=added) == stored
    status, out, _ = cli("report", file)
    digits = 2 if stored.get("reviews") else 3
    assert (status, f"{stored['results'][-1]['value']:.{digits}f}" in out) == (0, True)


def test_results_and_a_sweeps_folder_make_a_page_and_a_table(cli, tmp_path):
    files = [STORED / "features.result.json", STORED / "sweep"]
    assert cli("report", *files, "--html", tmp_path / "r.html", "--csv", tmp_path / "r.csv")[0] == 0
    assert {"features", "edges"} <= set((tmp_path / "r.csv").read_text().replace("\n", ",").split(","))


@named("*.circuit.yaml")
def test_a_circuit_keeps_all_that_it_held(file):
    stored = yaml.safe_load(file.read_text())
    stored.pop("stability", None)  # it is there for people
    assert to_document(find_circuit(str(file)), all_scores=True) == stored


def test_a_graph_keeps_its_edges_and_their_scores():
    stored = json.loads((STORED / "graph.circuit.json").read_text())["edges"]
    circuit = find_circuit(str(STORED / "graph.circuit.json"))
    assert sorted(circuit.scores[edge] for edge in circuit.edges) == sorted(
        edge["score"] for edge in stored.values() if edge["in_graph"]
    )
    assert (circuit.level, len(circuit.scores)) == ("edges", len(stored))


def test_a_pickled_result_keeps_its_value_and_its_prompts():
    result = pickle.loads((STORED / "result.pickle").read_bytes())
    stored = json.loads((STORED / "nodes.result.json").read_text())["results"][0]
    assert result.value == pytest.approx(stored["value"])
    assert result.to_frame("prompt").joint_prop_mediated.mean() == pytest.approx(stored["value"])


def test_stored_warnings_get_their_codes_and_new_ones_are_ranked_by_code_alone(start):
    stored = json.loads((STORED / "nodes.result.json").read_text())
    stored["results"][0]["warnings"] = [
        "Something else.",
        "With only 4 distinct prompts the interval cannot be trusted",
    ]
    assert Report.model_validate(stored).results[0].warning_codes == ["unknown", "few_prompts"]

    def own(experiment):
        return Measurement(experiment.noising(experiment.sites()), warnings=["The dictionary says so."])

    report = Report.model_validate(start(planted.chain, n_prompts=4, n_null=0).measure(own).to_dict())
    assert report.results[0].warning_codes == ["few_prompts", "metric"]
    report.results[0].warnings[0] = "In other words."
    assert groups_of([report])[0].weaknesses == ["In other words."]
