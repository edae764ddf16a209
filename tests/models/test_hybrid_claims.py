"""Claims about hybrids from search to review, through the public interface.

Each family is tried at one level. EVERY_LEVEL=1 tries all, which takes minutes.
"""

import os

import numpy as np
import pytest

import circuit_assay as ca
from testbed import record_inputs

LEVELS = ("heads", "nodes", "neurons", "directions")
SOME = {"nemotron_h": "nodes", "falcon_h1": "heads", "jamba": "neurons", "gemma4_small": "directions"}
DENSE = (*SOME, "qwen3_5", "qwen3_next", "lfm2", "granite_hybrid_dense")
OTHERS = ("qwen3_5_moe", "granite_hybrid", "mamba2", "gemma4_moe")
ALL = [(one, level) for one in (*DENSE, *OTHERS) for level in LEVELS if one in DENSE or level != "neurons"]


@pytest.mark.parametrize(("family", "level"), ALL if os.environ.get("EVERY_LEVEL") else SOME.items())
def test_a_claim_is_found_mapped_and_reviewed(tmp_path, monkeypatch, family, level):
    monkeypatch.chdir(tmp_path)
    flags = record_inputs.set_up(family)
    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)  # a random model
    search = {"site": "blocks.2.hook_resid_pre", "at": "end", "method": "das"} if level == "directions" else {"size": 4}
    monkeypatch.setattr("circuit_assay.common.engine.gradients.subspaces._DIRECTION_STEPS", 4)
    found = ca.discover(**flags, level=level, **search)
    experiment = ca.experiment(**flags, circuit=found | {"found_on": []}, n_null=3)
    report = experiment.review().to_dict()
    results = {result["metric"]: result for result in report["results"]}
    assert [(name, one["reason"]) for name, one in results.items() if one["outcome"] == "error"] == []
    needed = results["mediation_v2"]
    assert (needed["level"], needed["value"]) == (level, pytest.approx(float(experiment.noising(experiment.sites()))))
    # A search in so small a model may take a whole mixer, which leaves nothing to draw. One head always has its null.
    controlled = experiment.with_circuit(experiment.graph.heads[-1]) if level in ("heads", "nodes") else experiment
    assert controlled.measure("mediation_v2").to_dict()["results"][0]["null"]["n"] in (1, 3)

    graph, heads = experiment.graph, experiment.measure("patching_map", sites="heads")
    cells = np.array(heads.quantities["values"], float)
    assert [tuple(cell) for cell in np.argwhere(np.isfinite(cells))] == [(n.layer, n.head) for n in graph.heads]
    assert cells[0, 0] == pytest.approx(float(experiment.denoising([ca.Site("L0H0")])))
    others = [experiment.measure("patching_map", sites="all", method="attribution")]
    others += map(experiment.measure, ("logit_attribution", "path_map", "attention_patterns"))
    others += [experiment.measure("responses", max_new_tokens=2, match="a")]
    assert "error" not in [one.outcome for one in others]
    assert others[0].value is not None and others[-1].value is not None
    for drawn in (heads, *others[:2]):
        assert drawn.value is None or drawn.plot()
