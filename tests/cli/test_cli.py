"""The command line, as users and their scripts see it."""

import json
import subprocess
import sys

import pytest
import torch

from circuit_assay.common.evaluation.scripts import all_scripts
from testbed import ROOT, planted


def test_json_is_alone_on_stdout_and_equals_the_file(cli, on_chain, tmp_path):
    status, out, err = cli(
        "run", "24_pse", *on_chain, "--heads", "0.0,1.0", "--heads", "2.0", "--json", "--out", tmp_path / "r"
    )
    report = json.loads(out, parse_constant=pytest.fail)
    (result,) = report["results"]
    assert (status, err, (tmp_path / "r").read_text()) == (0, "", out)
    assert {"schema_version", "provenance", "config", "results", "protocols", "reviews"} == set(report)
    assert [result[key] for key in ("metric", "id", "task", "n_prompts", "outcome")] == [
        "pse",
        "C24",
        "cue",
        24,
        "report",
    ]
    assert result["quantities"]["pse_per_head"] == pytest.approx({"L0H0": 0, "L1H0": 0, "L2H0": 4}, abs=1e-4)
    assert (report["provenance"]["backend"], report["config"]["bos"]) == ("fast", True)


def test_the_table_has_headline_null_roles_and_keeps_names_as_text(cli, on_chain, tmp_path):
    (tmp_path / "c.yaml").write_text("name: '[bold]x[/red]'\nroles: {'[/mover]': [L1H0]}")
    status, out, _ = cli("run", "mediation", *on_chain, "--circuit", tmp_path / "c.yaml")
    assert status == 0
    for expected in (
        "nie_fraction = 1.000",
        " random circuits: mean",
        "strong mediation",
        "[bold]x[/red]",
        "[/mover]",
        "█",
    ):
        assert expected in out


@pytest.mark.parametrize(("heads", "status"), [("L0H0,L1H0,L2H0", 0), ("L0H1,L1H1", 1)])
def test_check_sets_the_exit_status(cli, on_chain, heads, status):
    assert cli("run", "a06", *on_chain, "--heads", heads, "--n-null", 0, "--check")[0] == status
    assert cli("run", "a06", *on_chain, "--heads", heads, "--n-null", 0)[0] == 0


def test_a_broken_metric_exits_3_keeps_the_others_and_shows_its_traceback_on_request(cli, on_chain, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.engine.means.Means.table", lambda *_: 1 / 0)
    command = "run", "a06", *on_chain, "--heads", "L1H0", "--n-null", 0, "--json"
    assert "Traceback" not in cli(*command)[2]
    status, out, err = cli(*command, "--debug")
    report = json.loads(out)
    assert all(part in err for part in ("Traceback", "in <lambda>", "ZeroDivisionError"))
    assert (status, report["protocols"][0]["verdict"]) == (3, "incomplete")
    assert [result["outcome"] for result in report["results"]] == ["pass", "pass", "error"]


def test_overflow_is_an_error_that_suggests_another_dtype(cli, on_chain, plant_folder):
    def loud():
        return planted.chain().relu(0, {"one": 300}, {"out": 300})

    status, out, _ = cli(
        "run", "a06", *on_chain, "--model", plant_folder(loud), "--dtype", "float16", "--heads", "1.0", "--json"
    )
    assert status == 3
    assert all(r["value"] is None and "--dtype" in r["reason"] for r in json.loads(out)["results"])


def test_unequal_twins_are_aligned_or_skipped_and_counted(cli, on_chain):
    with on_chain[-1].open("a") as file:
        file.write("\non ?,off w1 ?,yes,no")
    status, _, err = cli("run", "pse", *on_chain, "--heads", "2.0")
    assert (status, "1 of the 25 prompts have a twin of another length" in err) == (0, True)
    status, out, err = cli("run", "pse", *on_chain, "--heads", "2.0", "--skip-unequal", "--json")
    assert (status, "Skipped 1 of 25" in err, json.loads(out)["provenance"]["skipped_rows"]) == (0, True, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--heads", "L3H0"], "L3H0 is not in"),
        (["--heads", "L0H8"], "heads 0 to 7"),
        (["--heads", ""], "names no head"),
        (["--heads", "0.0", "--circuit", "ioi"], "Give one of them"),
        (["--circuit", "ioi"], "was made for gpt2"),
        (["--circuit", "missing.yaml"], "Cannot read missing.yaml"),
        (["--circuit", "auto", "--n-prompts", "5"], "at least 8 distinct"),
        (["--heads", "0.0", "--top-edges", "5"], "edges have scores"),
        (["--heads", "0.0", "--tasks", "iio"], "Did you mean 'ioi'"),
        (["--heads", "0.0", "--n-prompts", "0"], "--n-prompts is 0"),
        (["--heads", "0.0", "--device", "gpu"], "--device is 'gpu'"),
        (["--heads", "0.0", "--device", f"cuda:{torch.cuda.device_count()}"], "Use --device cpu"),
        (["--heads", "0.0", "--out", "no/such/folder/r.json"], "Cannot write --out"),
        (["--heads", "0.0", "--model", str(ROOT / "docs")], "Cannot load --model"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(cli, on_chain, flags, message):
    status, out, err = cli("run", "pse", *on_chain, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_model_that_is_not_cached_while_offline(cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, _, err = cli("run", "pse", "--model", "nobody/nothing", "--heads", "0.0")
    assert (status, "the hub cannot be reached" in err) == (2, True)


def test_list_names_everything(cli):
    listed = cli("list")[1].split()
    assert {"ioi", "greater_than", *(script.name for script in all_scripts().values())} <= set(listed)


BAD_OUT = "--out", "no/such/folder/r.json"
# Each script gets a process of its own, which is forked once circuit-assay is imported.
EACH_SCRIPT = f"""
import contextlib, io, json, os, runpy, sys
import circuit_assay
for path in sys.argv[1:]:
    if os.fork():
        os.wait()
        continue
    sys.argv, sys.path[0], said = [path, *{BAD_OUT}], os.path.dirname(path), io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        print(json.dumps([path, stop.code, said.getvalue(), "torch" in sys.modules]), flush=True)
    os._exit(0)
"""
PATHS = {module: ROOT / f"{module.replace('.', '/')}.py" for module in all_scripts()}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    command = [sys.executable, "-c", EACH_SCRIPT, *PATHS.values()]
    lines = subprocess.check_output(command, cwd=tmp_path_factory.mktemp("alone")).splitlines()
    return {path: rest for path, *rest in map(json.loads, lines)}


@pytest.mark.parametrize("module", PATHS)
def test_each_script_runs_alone_and_refuses_bad_flags_before_importing_torch(module, refusals):
    about = all_scripts()[module].about
    assert all(about.paragraph(label) for label in ("Establishes", "Does not establish", "Source"))
    status, said, has_torch = refusals[str(PATHS[module])]
    assert (status, "Cannot write --out" in said, has_torch) == (2, True, False)


@pytest.mark.parametrize("path", {path.parent: path for path in PATHS.values()}.values(), ids=lambda path: path.name)
def test_a_script_of_each_folder_starts_in_a_new_interpreter(path, tmp_path):
    """Python looks for modules in the script's folder first, where another script might hide one."""
    command = [sys.executable, "-X", "importtime", path, *BAD_OUT]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, "Cannot write --out" in done.stderr, " torch\n" in done.stderr) == (2, True, False)
