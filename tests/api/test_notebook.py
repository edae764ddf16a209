"""Runs the example notebook, and holds it to what its text says."""

import nbformat
import pytest
from nbclient import NotebookClient

from testbed import ROOT

CLAIMS = """
assert enough.ci[0] > 1 and needed.ci[1] < 0.5
assert backup.outcome == "pass" and backup.ci[0] > 0.5 and backup.p_value <= 0.1
assert backup.to_frame("head").share.idxmax() == "L10H7"
"""


@pytest.mark.hub
def test_the_study_runs_and_shows_tables_and_figures():
    notebook = nbformat.read(ROOT / "examples" / "name_movers.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS))
    NotebookClient(notebook).execute()
    kinds = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert (kinds.count("image/png"), kinds.count("text/html")) == (2, 4)
