"""A user's prompts in the files for a paper."""

import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

import circuit_assay
from circuit_assay.common.api.review import Review
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.report.paper import to_latex
from testbed import planted

BREAKS = "a\n\n# b\r\n| c |\t\u202ed\u2028e\u2066\x1b"
EVERY = "".join(map(chr, (*range(0x2B00), *range(0x1D400, 0x1D800), *map(ord, "東京😀"))))


@pytest.fixture(scope="module")
def quoting(plant_folder):
    """Give a review with this text as its claim's name, and where it quotes a prompt."""
    flags = {"model": plant_folder(planted.directions), "prompts": planted.varied_rows(12, 0), "n_null": 0}
    stored = circuit_assay.experiment(**flags, heads="L0H0").review().to_dict()

    def call(name, text):
        for result in stored["results"]:
            result["circuit"] = name
        stored["reviews"][0]["answers"][-1]["detail"] = text
        return Review(stored)

    return call


def test_line_breaks_and_controls_are_spelt_out_in_markdown(quoting):
    usual, odd = (quoting(text, text).to_markdown() for text in ("a", BREAKS))
    assert not re.search("[\r\t\x1b\u2028\u202e\u2066]", odd)
    kinds = [[token.type for token in MarkdownIt().enable("table").parse(text)] for text in (usual, odd)]
    assert kinds[0] == kinds[1]
    assert MarkdownIt().render(odd).count(r"a\n\n# b\r\n| c |\t\u202ed\u2028e") == 2


def test_latex_shows_other_scripts_by_their_code_points(quoting):
    latex = quoting(BREAKS, "é α Ж 東 😀 ℋ").to_latex()
    assert latex.isascii() and re.search(r"\\caption\{.*\.\}\n", latex)
    assert re.findall(r"U\+(\w+)", latex) == ["0416", "6771", "1F600", "210B"]
    assert r"\'e" in latex and r"\alpha" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_every_character_compiles(quoting, tmp_path):
    stored = quoting(BREAKS, " ".join(EVERY[:0x180])).to_dict()
    review = stored["reviews"][0]
    # A table of all characters would be too tall for TeX.
    parts = (" ".join(EVERY[first : first + 2000]) for first in range(0, len(EVERY), 2000))
    stored["reviews"] = [review | {"warnings": [part]} for part in parts]
    (tmp_path / "r.tex").write_text(to_latex([Report.model_validate(stored)]))
    command = "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "r.tex"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]
