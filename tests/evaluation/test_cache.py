"""The result cache, and audits that resume from it."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import huggingface_hub
import pytest

from circuit_assay.common.evaluation.running import cache, evaluator, fingerprints
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.models.hub import newest_commit
from testbed import ROOT, planted
from tests import processes
from tests.helpers import near


@pytest.fixture
def ask(cli, on_chain):
    def call(*flags, name="mediation_v2"):
        status, out, err = cli("run", name, *on_chain, "--n-null", 2, "--json", *flags)
        assert status == 0, err
        report = json.loads(out)
        return report["provenance"]["cached_results"], report["results"][0]["value"]

    return call


def test_a_second_run_loads_no_model_and_a_protocol_shares_entries(ask, monkeypatch):
    assert ask("--heads", "1.0", name="a06") == (0, near(1))
    monkeypatch.setattr("circuit_assay.common.evaluation.running.evaluator.load", None)
    assert ask("--heads", "L1H0", "--batch-size", 3) == (1, near(1))


@pytest.mark.parametrize(
    "change",
    [("--seed", 1), ("--ablation", "zero"), ("--n-prompts", 9), ("--no-bos",), ("--no-cache",), ("--heads", "0.0")],
)
def test_another_question_is_not_answered_from_the_cache(ask, change):
    ask("--heads", "1.0")
    assert ask("--heads", "1.0", *change)[0] == 0


def test_edited_prompts_circuit_or_weights_are_noticed(ask, on_chain, plant_folder, tmp_path):
    model, circuit = shutil.copytree(plant_folder(planted.chain), tmp_path / "model"), tmp_path / "c.yaml"
    flags = "--model", model, "--circuit", circuit
    circuit.write_text("heads: [L1H0]")
    assert [ask(*flags), ask(*flags)] == [(0, near(1)), (1, near(1))]
    circuit.write_text("heads: [L1H1]")
    assert ask(*flags) == (0, near(0))
    shutil.copy(f"{plant_folder(planted.shares)}/model.safetensors", model)
    assert ask(*flags) == (0, near(0.3))
    on_chain[-1].write_text(on_chain[-1].read_text().replace("w3", "w4"))
    assert ask(*flags)[0] == 0


def test_edited_code_is_noticed(on_chain, checkout):
    def run():
        done = processes.finished(checkout / "24_pse.py", *on_chain, "--heads", "1.0", "--json")
        return json.loads(done.stdout)["provenance"]["cached_results"]

    assert [run(), run()] == [0, 1]
    with (checkout / "common" / "stats" / "estimates.py").open("a") as core:
        core.write("# edited\n")
    assert run() == 0


EDITING = """import sys, pathlib, circuit_assay as ca
from circuit_assay.common.evaluation.running import fingerprints
with pathlib.Path(sys.path[0], "common/stats/estimates.py").open("a") as core:
    core.write("# edited after its import")
print(ca.run("mediation_v2", model=sys.argv[1], prompts=sys.argv[2], heads="1.0", n_null=0)["provenance"]["code"])
print(fingerprints.of_source())
"""


def test_a_process_whose_own_source_is_edited_neither_caches_nor_claims_that_source(on_chain, checkout, cache_folder):
    (checkout / "editing.py").write_text(EDITING)
    done = processes.finished(checkout / "editing.py", on_chain[1], on_chain[-1])
    claimed, on_disk = done.stdout.split()
    assert (claimed != on_disk, list(cache_folder.iterdir()), "own source" in done.stderr) == (True, [], True)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:200], lambda text: text.replace(b'"value":', b'"value":1'), lambda _: b"\xff"]
)
def test_a_damaged_entry_is_recomputed(ask, cache_folder, damage):
    ask("--heads", "1.0")
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [ask("--heads", "1.0"), ask("--heads", "1.0")] == [(0, near(1)), (1, near(1))]


def test_two_revisions_of_a_hub_model_are_told_apart(ask, hub):
    def at(revision):
        return ask("--model", "lab/planted", "--revision", revision, "--heads", "0.0")

    assert [at("early"), at("late"), at("early")] == [(0, near(0.6)), (0, near(1)), (1, near(0.6))]
    (hub / "refs" / "early").write_text("b" * 40)
    assert at("early") == (0, near(1))


@pytest.fixture
def upstream(hub, monkeypatch):
    """A mock of the hub, whose main branch is at `commit`. As a download would, loading moves the local copy there."""
    state, real_load = SimpleNamespace(commit="a" * 40, asked=0), evaluator.load

    def metadata(url, timeout):
        state.asked += 1
        assert timeout <= 5
        if state.commit is None:
            raise TimeoutError
        return SimpleNamespace(commit_hash=state.commit)

    def load(*arguments):
        if state.commit:
            (hub / "refs" / "main").write_text(state.commit)
        return real_load(*arguments)

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(evaluator, "load", load)
    return state


def test_a_new_commit_on_the_hub_is_noticed_and_a_silent_hub_leaves_the_local_copy(ask, upstream):
    def at(commit):
        upstream.commit = commit
        return ask("--model", "lab/planted", "--heads", "0.0")

    assert [at("a" * 40), at("a" * 40), at(None)] == [(0, near(0.6)), (1, near(0.6)), (1, near(0.6))]
    assert [at("b" * 40), at(None)] == [(0, near(1)), (1, near(1))]
    upstream.asked = 0
    assert (ask("--model", "lab/planted", "--revision", "a" * 40, "--heads", "0.0")[1], upstream.asked) == (
        near(0.6),
        0,
    )


def test_a_new_commit_of_an_adapters_base_is_noticed(upstream, hub, tmp_path):
    def key(commit):
        upstream.commit = commit
        return fingerprints.of_weights(str(tmp_path / "adapter"), None, newest_commit)

    (hub / "refs" / "main").write_text("a" * 40)
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter" / "adapter_config.json").write_text('{"base_model_name_or_path": "lab/planted"}')
    assert key(None) == key("a" * 40) != key("b" * 40)


def test_readers_never_see_a_half_written_entry(ask, cache_folder):
    ask("--heads", "1.0")
    key = next(cache_folder.iterdir()).stem
    entry = cache.load(key, cache.Entry)
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: cache.store(key, entry) or cache.load(key, cache.Entry), range(100)))
    assert seen == [entry] * 100


def test_an_unwritable_cache_costs_only_a_notice(cli, on_chain, monkeypatch):
    monkeypatch.setenv("CIRCUIT_ASSAY_CACHE", str(on_chain[-1] / "inside a file"))
    status, _, err = cli("run", "pse", *on_chain, "--heads", "2.0")
    assert (status, "not cached" in err) == (0, True)


def test_a_killed_audit_resumes_with_the_same_numbers(cli, on_chain, cache_folder, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(planted.chain_claim()))
    flags = ["audit", *map(str, on_chain), "--circuit", str(tmp_path / "c.json"), "--quick", "--json"]
    process = processes.started(ROOT / "circuit_assay.py", *flags, streams=tmp_path)
    while len(list(cache_folder.glob("*.entry"))) < 6 and process.is_alive():
        time.sleep(0.01)
    process.kill()
    process.join()
    resumed, whole = (json.loads(cli(*flags, *extra)[1]) for extra in ((), ("--no-cache",)))
    assert 6 <= resumed["provenance"]["cached_results"] < 30
    assert [r["value"] for r in resumed["results"]] == pytest.approx([r["value"] for r in whole["results"]], abs=1e-9)
    assert resumed["protocols"] == whole["protocols"] and len(whole["protocols"]) == 10
    assert {r["metric"] for r in whole["results"]} | {
        "compare",
        "specificity_on_text",
        "direct_path",
        "supernode_effects",
        "responses",
        "behaviour_removed",
        "behaviour_induced",
        "feature_scaling",
        "graph_agreement",
        "dormant_pathway",
        "steering",
        "knockout",
    } == {s.name for s in all_scripts().values() if hasattr(s, "headline") and s.circuit == "required"}
