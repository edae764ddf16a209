"""Compares `feature_scaling` with the values that circuit-tracer gave for a graph of distilgpt2.

The folder holds keys.graph.json and the cross-layer transcoder, in transcoder/. At 4 MB, they are not shipped.

uv run python benchmarks/published/golden_graph.py FOLDER
"""

import json
import sys
from pathlib import Path

import circuit_assay
from testbed import ROOT

EXPECTED, FOLDER = json.loads((ROOT / "tests" / "data" / "keys.expected.json").read_text()), Path(sys.argv[1])
FLAGS = {"model": "distilgpt2", "circuit": FOLDER / "keys.graph.json", "dictionary": f"clt={FOLDER / 'transcoder'}"}

for backend in ("fast", "hooks"):
    experiment, errors = circuit_assay.experiment(**FLAGS, backend=backend, n_null=0), []
    for multiplier, attention in ((m, a) for m in (0, -2) for a in ("free", "frozen")):
        answers = {name: EXPECTED[name] for name in ("answer", "wrong_answer")}
        result = experiment.measure(
            "feature_scaling", multiplier=multiplier, freeze_attention=attention == "frozen", **answers
        )
        before, changes = result.quantities["unpatched_score"], result.quantities["score_change_per_role"]
        errors.append(before - EXPECTED["logit_diff"])
        for role, change in (changes | {"both": result.value}).items():
            expected = EXPECTED["logit_diff_with_features_multiplied"][role][f"by {multiplier}, attention {attention}"]
            errors.append(before + change - expected)
    print(f"{backend}: the largest of {len(errors)} differences is {max(map(abs, errors)):.0e}")
