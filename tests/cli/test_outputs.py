"""No output replaces an input, and a write that fails costs no result."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from testbed import planted

CHAIN = "L0H0,L1H0,L2H0"
SCRIPT = "from circuit_assay import *\n@metric\ndef measure(e):\n    return Measurement(e.noising(e.sites()))\n"
INPUTS = ["--model", "model", "--prompts", "cue.csv"]
CLAIMED = [*INPUTS, "--circuit", "c.yaml"]


@pytest.fixture
def inputs(cli, on_chain, plant_folder, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(plant_folder(planted.chain), "model")
    for folder in ("sae", "results"):
        Path(folder).mkdir()
    for name in ("sae/cfg.json", "helper.py"):
        saved(name, "{}")
    saved("c.yaml", f"heads: [{CHAIN}]")
    saved("f.yaml", "{features: [d/1], dictionaries: {d: sae}}")
    saved("mine.py", SCRIPT)
    Path("link.svg").symlink_to("cue.csv")
    shutil.copy("cue.csv", "results/summary.csv")
    assert cli("run", "pse", *CLAIMED, "--n-null", 0, "--out", "results/r.json")[0] == 0
    return lambda: {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


def test_an_output_that_names_an_input_is_refused(cli, inputs, monkeypatch):
    before = inputs()
    monkeypatch.setattr("circuit_assay.common.models.loading.load_model", pytest.fail)
    for command in (
        *(["run", "pse", *CLAIMED, "--out", name] for name in ("c.yaml", "./cue.csv", "model/config.json")),
        ["run", "pse", *CLAIMED, "--plot", "link.svg"],
        ["run", "pse", *INPUTS, "--circuit", "f.yaml", "--out", "sae/cfg.json"],
        ["run", "diagnose", *INPUTS, "--heads", "0.0", "--dictionary", "d=sae", "--repair", "sae/cfg.json"],
        *(["run", "mine.py", *CLAIMED, "--out", name] for name in ("mine.py", "helper.py")),
        ["compare", "ioi", "c.yaml", "--out", "c.yaml"],
        *(["audit", *CLAIMED, flag, "c.yaml"] for flag in ("--out", "--html", "--repair")),
        ["audit", *CLAIMED, "--out", "new.json", "--repair", "new.json"],
        ["discover", *INPUTS, "--out", "cue.csv"],
        ["export", *INPUTS[:2], "--circuit", "c.yaml", "--out", "c.yaml"],
        *(["rerun", "results/r.json", "--out", name] for name in ("results/r.json", "cue.csv", "c.yaml")),
        *(["report", "results", flag, "results/r.json"] for flag in ("--html", "--csv")),
        ["atlas", "ioi", "--out-dir", "results", "--html", "results/ioi.json"],
        ["sweep", "--models", "model", "--metrics", "pse", "--prompts", "results/summary.csv", "--out-dir", "results"],
    ):
        status, out, err = cli(*command)
        assert (status, out, "would overwrite" in err, inputs() == before) == (2, "", True, True), command


def test_a_result_may_be_kept_in_the_models_folder(cli, inputs):
    assert [cli("run", "pse", *CLAIMED, "--n-null", 0, "--out", "model/r.json")[0] for _ in range(2)] == [0, 0]


def test_on_a_full_disk_the_result_is_printed_and_then_one_error(cli, inputs, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = inputs()
    monkeypatch.setattr(Path, "write_bytes", full)
    broken = [*INPUTS, "--heads", "L0H0,L2H0", "--no-cache"]
    for command, printed, said in (
        (["run", "diagnose", *broken, "--repair", "m.yaml"], "Missing: L1H0", "heads: [L0H0, L1H0, L2H0]"),
        (["run", "pse", *broken, "--n-null", 0, "--out", "new.json", "--plot", "new.svg"], "pse_ratio", "1 failed too"),
        (["discover", *INPUTS, "--out", "new.yaml"], "heads: [L0H0, L1H0, L2H0]", ""),
        (["export", *INPUTS[:2], "--circuit", "c.yaml", "--out", "new.json"], '"in_graph"', ""),
        (["rerun", "results/r.json", "--out", "new.json"], "Every result is the same", ""),
        (["report", "results", "--html", "new.html", "--csv", "new.csv"], "pse_ratio", ""),
    ):
        status, out, err = cli(*command)
        assert (status, printed in out, said in err, inputs() == before) == (2, True, True, True), command
        assert err.count("Error:") == 1 and err.splitlines()[-1].startswith("Error: Cannot write --"), command
        assert "No space left" in err


def test_a_circuit_too_large_for_yaml_is_printed_and_not_written(cli, inputs, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.circuits.files.MAX_YAML_BYTES", 10)
    status, out, err = cli("export", *INPUTS[:2], "--circuit", "c.yaml", "--out", "new.yaml")
    assert (status, "L1H0" in out, "End the name in .json" in err, Path("new.yaml").exists()) == (2, True, True, False)
    assert cli("export", *INPUTS[:2], "--circuit", "c.yaml", "--out", "new.json")[0] == 0
    assert json.loads(Path("new.json").read_text())["level"] == "heads"
