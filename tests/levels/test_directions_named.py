"""Every form of a result says which array was tested, of what rank and in which layers."""

import json

import numpy as np
import pytest

from testbed import planted

A, B, C = (planted.directions().vector(name) for name in ("a", "g0", "g3"))


@pytest.fixture
def flags(plant_folder, tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    prompts = saved("p.json", json.dumps(planted.varied_rows(12, 0)))
    return "--model", plant_folder(planted.directions), "--prompts", prompts, "--n-null", 0, "--vector", "v.npz"


def test_the_json_the_terminal_the_page_and_the_paper_name_the_array(cli, flags, tmp_path):
    np.savez("v.npz", pcs=[A, B, C], mean=C)
    claim = "--vector-key", "pcs[:]", "--site", "blocks.0.hook_resid_post", "--at", "end"
    out = cli("review", *flags, *claim, "--out", "r.json", "--html", "r.html", "--markdown", "r.md")[1]
    used = {"file": "v.npz", "array": "pcs[:]", "rank": 3, "layer": 0, "hook": "hook_resid_post"}
    assert json.loads((tmp_path / "r.json").read_text())["results"][-1]["directions"] == [used]
    methods = (tmp_path / "r.md").read_text().partition("**Methods.**")[2]
    for text in (" ".join(out.split()), (tmp_path / "r.html").read_text(), methods):
        assert "1 direction (v.npz: pcs[:], rank 3, layer 0)" in text


def test_each_layers_array_is_named(cli, flags):
    np.savez("v.npz", **{"-1": A, "-2": B})
    out = cli("run", "mediation_v2", *flags, "--site", "blocks.*.hook_resid_pre")[1]
    assert "2 directions (v.npz: -2 and -1, rank 1, layers 0, 1)" in " ".join(out.split())
