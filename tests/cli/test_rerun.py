"""Repeating a stored result, and saying what differs."""

import json

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay
from testbed import ROOT, planted
from tests.helpers import near

SAME = "Every result is the same"


@pytest.fixture
def stored(cli, on_chain, plant_folder, saved, tmp_path):
    flags = "--model", plant_folder(planted.shares), "--circuit", saved("c.yaml", "heads: [L0H0]"), "--seed", 3
    assert cli("run", "a06", *on_chain, *flags, "--out", tmp_path / "r.json")[0] == 0
    return tmp_path / "r.json"


def edit(file, change):
    report = json.loads(file.read_text())
    change(report)
    file.write_text(json.dumps(report))


def test_it_computes_the_same_again_without_the_cache(cli, stored):
    status, out, err = cli("rerun", stored, "--check", "--json")
    then, now = json.loads(stored.read_text()), json.loads(out)
    assert (status, SAME in err, "the files are the same" in err) == (0, True, True)
    assert (now["results"], now["provenance"]["cached_results"]) == (then["results"], 0)


def test_it_names_other_versions_and_a_value_that_does_not_repeat(cli, stored):
    edit(stored, lambda report: report["provenance"]["packages"].update(torch="1.0"))
    assert ["torch was 1.0 and is 2." in cli("rerun", stored)[1], cli("rerun", stored, "--check")[0]] == [True, 0]
    edit(stored, lambda report: report["results"][1].update(value=0.7))
    status, out, _ = cli("rerun", stored, "--check")
    assert (status, "A06 mediation_v2 on cue was 0.700" in out, "and is 0.600" in out) == (1, True, True)


def test_changed_prompts_are_named_and_missing_ones_refused(cli, stored, on_chain):
    on_chain[-1].write_text("\n".join(on_chain[-1].read_text().splitlines()[:21]))
    status, out, _ = cli("rerun", stored, "--check")
    assert (status, "cue.csv has changed" in out, "(20 prompts" in out) == (1, True, True)
    on_chain[-1].unlink()
    status, _, err = cli("rerun", stored)
    assert (status, "cue.csv" in err) == (2, True)


@pytest.mark.parametrize("change", [lambda file: file.write_text("heads: [L1H1]"), lambda file: file.unlink()])
def test_the_stored_claim_is_tested_whatever_became_of_its_file(cli, stored, change):
    change(stored.with_name("c.yaml"))
    status, out, _ = cli("rerun", stored, "--check")
    assert (status, "c.yaml has changed or gone" in out, SAME in out) == (0, True, True)


def test_a_task_file_is_repeated_from_the_result(cli, plant_folder, saved, tmp_path):
    task = {"templates": ["{cue} {a} {b} ?"], "variables": dict.fromkeys("ab", planted.FILLERS)}
    task |= {"slots": {"cue": "on"}, "corrupt": {"cue": "off"}, "answer": "yes", "wrong_answer": "no"}
    flags = "--model", plant_folder(planted.cancellation), "--dtype", "float64", "--heads", "L0H1", "--n-null", 0
    file = saved("cue.yaml", json.dumps(task))
    assert cli("run", "mediation_v2", *flags, "--tasks", file, "--out", tmp_path / "r.json")[0] == 0
    file.unlink()
    status, out, _ = cli("rerun", tmp_path / "r.json", "--check")
    assert (status, "cue.yaml has changed or gone" in out, SAME in out) == (0, True, True)


def test_the_hubs_commit_is_pinned_unless_another_is_asked_for(cli, on_chain, hub, tmp_path):
    (hub / "refs" / "main").write_text("a" * 40)
    flags = "--model", "lab/planted", "--heads", "L0H0", "--n-null", 0, "--out", tmp_path / "r.json"
    cli("run", "mediation", *on_chain, *flags)
    (hub / "refs" / "main").write_text("b" * 40)
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0
    status, out, _ = cli("rerun", tmp_path / "r.json", "--revision", "main", "--check")
    assert (status, f"revision was {'a' * 40} and is {'b' * 40}" in out) == (1, True)
    (hub / "snapshots" / ("a" * 40)).rename(tmp_path / "gone")
    status, out, err = cli("rerun", tmp_path / "r.json")
    assert (status, "cannot be loaded" in err, "was 0.600" in out, "is 1.000" in out) == (0, True, True, True)


def test_a_notebooks_result_is_repeated_once_its_model_is_saved(cli, plant_folder, saved):
    folder = plant_folder(planted.cancellation)
    model, tokenizer = (kind.from_pretrained(folder) for kind in (AutoModelForCausalLM, AutoTokenizer))
    subject = circuit_assay.experiment(model=model, tokenizer=tokenizer, prompts=planted.rows(), heads="L0H0")
    result = subject.with_circuit(["L0H0", "L0H1"]).measure("mediation_v2", ablation="zero", n_null=3)
    file = saved("r.json", json.dumps(result.to_dict()))
    status, _, err = cli("rerun", file)
    assert (status, "give --model" in err) == (2, True)
    status, out, _ = cli("rerun", file, "--model", folder, "--check", "--json")
    assert (status, json.loads(out)["results"][0]["quantities"]) == (0, result.quantities)


def test_a_result_of_an_own_score_is_refused(cli, start, saved):
    result = start(planted.chain, score=lambda logits, _: logits[:, 2], n_null=0).measure("mediation")
    status, _, err = cli("rerun", saved("r.json", json.dumps(result.to_dict())))
    assert (status, "Python function" in err) == (2, True)


def test_a_quick_audit_is_repeated_as_one(cli, on_chain, tmp_path):
    cli("audit", *on_chain, "--heads", "L1H0", "--quick", "--out", tmp_path / "r.json")
    status, out, _ = cli("rerun", tmp_path / "r.json", "--check")
    assert (status, "Quick audit" in out, SAME in out) == (0, True, True)


def test_a_result_neither_is_overwritten_nor_says_where_to_write(cli, stored, tmp_path):
    assert "would overwrite" in cli("rerun", stored, "--out", stored)[2]
    edit(stored, lambda report: report["config"].update(save_subspaces=str(tmp_path / "theirs")))
    assert (cli("rerun", stored)[0], (tmp_path / "theirs").exists()) == (0, False)


@pytest.mark.hub
def test_a_released_result_repeats_but_for_what_was_corrected(cli, tmp_path, monkeypatch):
    # The corrected value is not checked, so it need take no passes but those of the two other metrics.
    monkeypatch.setattr("circuit_assay.protocols.metrics.sigma_ablation.KINDS", ("resample", "twin"))
    file = tmp_path / "r.json"
    file.write_text((ROOT / "tests" / "data" / "format_1" / "result.json").read_text())
    edit(file, lambda report: report["config"].update(n_null=0))  # to save a minute
    status, out, err = cli("rerun", file, "--json")
    then, now = ({r["metric"]: r["value"] for r in json.loads(text)["results"]} for text in (file.read_text(), out))
    assert (status, "sigma_ablation on ioi was 0.870" in err) == (0, True)
    assert now == near(then | {"sigma_ablation": now["sigma_ablation"]})
