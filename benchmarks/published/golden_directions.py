"""Compares the values of Tigges et al.'s sentiment direction with those of an independent implementation.

The vector is theirs, so it is not shipped. It is the direction that alignment search found before layer 6 of GPT-2.

uv run python benchmarks/published/golden_directions.py VECTOR
"""

import json
import sys

import numpy as np

import circuit_assay
from circuit_assay import Fill
from testbed import ROOT

EXPECTED = json.loads((ROOT / "tests" / "data" / "sentiment_24.expected.json").read_text())

for at, key in ((None, "at all positions"), ("adjective", "at the adjective")):
    for backend in ("fast", "hooks"):
        flags = {"vector": sys.argv[1], "site": EXPECTED["site"], "at": at, "backend": backend}
        experiment = circuit_assay.experiment(model="gpt2", prompts=ROOT / "examples" / "sentiment.csv", **flags)
        sites, clean = experiment.sites(), experiment.clean
        found = {
            "total_effect": float(experiment.gap),
            "joint_prop_mediated": float(experiment.noising(sites)),
            "nie_fraction": float(experiment.denoising(sites)),
            "noising_the_whole_vector": float(experiment.noising(experiment.level.whole_sites(experiment.circuit))),
            "zeroing": float(experiment.noising(sites, Fill.ZERO)),
            "score_change_from_adding_20_times_the_vector": (clean.add(sites, 20) - clean).per_prompt.values[
                np.argsort(experiment.numbers)
            ],
        }
        error = max(np.abs(found[name] - np.array(value)).max() for name, value in EXPECTED[key].items())
        print(f"{key}, {backend}: the largest difference is {error:.0e}")
        if backend == "fast":
            (result,) = experiment.measure("mediation_v2").to_dict()["results"]
            print(f"  N {result['value']:.2f}, p {result['null']['p_value']:.3f}, {max(result['null']['values']):.2f}")
            print(f"  dormant_pathway {experiment.measure('dormant_pathway').value:.2f}")
