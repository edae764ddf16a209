"""Runs the tutorial's commands as they are written, but for fewer prompts in the maps and the audit."""

import re
import shlex
import shutil

import pytest

from circuit_assay.common.circuits.files import find_circuit
from testbed import ROOT, planted_graph


@pytest.mark.hub
def test_from_a_task_file_to_a_verdict(cli, plant_folder, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^uv run circuit-assay (.*)$", (ROOT / "docs" / "tutorial.md").read_text(), re.MULTILINE)
    commands[0] += " --n-prompts 6"
    commands[1] += " --n-prompts 12"
    commands[4] += " --n-prompts 4 --n-null 1 --verdicts-only"  # only its page is checked
    # The reader brings a graph of their own.
    planted_graph.save_graph(tmp_path / "graph.json")
    planted_graph.save_transcoder(tmp_path / "transcoder")
    commands[5] += f" --model {plant_folder(planted_graph.build)} --dtype float64 --html graph.html"
    statuses, outputs, _ = zip(*(cli(*shlex.split(command)) for command in commands), strict=True)
    assert statuses == (0,) * 6 and "Links, predicted and measured" in (tmp_path / "graph.html").read_text()
    assert "L0 at country" in outputs[0] and "L9H8" in outputs[1] and "Verdict: pass" in outputs[3]
    writers = find_circuit("capitals-circuit.yaml").role("writes_answer_from_country")
    assert (writers.copies, writers.positions) == ("answer", ("end",)) and "L9H8" in map(str, writers.heads)
    assert all((tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in ("stream", "writers", "verdict"))
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("54 edges.", "The circuit&#39;s edges"))
