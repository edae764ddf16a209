"""Runs the guides' commands as they are written, but for fewer prompts in the maps and no details in the verdicts."""

import re
import shlex
import shutil

import pytest

from circuit_assay.common.circuits.files import find_circuit
from testbed import ROOT, planted_graph


def commands_of(guide):
    text = (ROOT / "docs" / "guides" / guide).read_text(encoding="utf-8")
    return re.findall(r"^circuit-assay (.*)$", text, re.MULTILINE)


@pytest.fixture
def output_of(cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def output(command):
        status, printed, error = cli(*shlex.split(command))
        assert status == 0, error
        return printed

    return output


@pytest.mark.hub
def test_from_a_task_file_to_a_verdict(output_of, tmp_path):
    stream, direct_effects, discovery, verdict = commands_of("new-task.md")
    assert "L0 at country" in output_of(f"{stream} --n-prompts 4")
    assert "L9H8" in output_of(f"{direct_effects} --n-prompts 12")
    output_of(f"{discovery} --n-prompts 6")  # The search still takes its usual 32.
    writers = find_circuit("capitals-circuit.yaml").role("writes_answer_from_country")
    assert (writers.copies, writers.positions) == ("answer", ("end",)) and "L9H8" in map(str, writers.heads)
    assert "Verdict: pass" in output_of(f"{verdict} --verdicts-only")
    assert all((tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in ("stream", "writers", "verdict"))


@pytest.mark.hub
def test_from_another_tools_edges_to_a_report(output_of, tmp_path):
    (audit,) = (command for command in commands_of("own-claim.md") if "examples/" in command)
    output_of(f"{audit} --n-prompts 4 --n-null 1 --verdicts-only")  # only its page is checked
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("54 edges.", "The circuit&#39;s edges"))


def test_from_an_attribution_graph_to_a_report(output_of, plant_folder, tmp_path):
    """The reader brings a graph of their own, so a planted one stands in for it."""
    planted_graph.save_graph(tmp_path / "graph.json")
    planted_graph.save_transcoder(tmp_path / "transcoder")
    listing, review, *_ = commands_of("attribution-graph.md")
    assert "roles" in output_of(listing)
    output_of(f"{review} --model {plant_folder(planted_graph.build)} --dtype float64")
    assert "Links, predicted and measured" in (tmp_path / "report.html").read_text()
