"""The table of Makelov et al.'s illusion in docs/evidence/atlas.md.

Each direction is found on 100 prompts and tested on 50.

uv run python benchmarks/published/illusion.py
"""

import numpy as np
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Estimate, Experiment
from circuit_assay.common.stats.intervals import intervals
from testbed import ROOT

FLAGS = {"model": "gpt2", "tasks": str(ROOT / "examples" / "ioi_swapped.yaml")}
NEURONS, STREAM = "blocks.8.mlp.hook_post", "blocks.9.hook_resid_pre"


def shown(estimate: Estimate) -> str:
    ((low, high),) = intervals([estimate])
    return f"{float(estimate):z.2f} [{low:z.2f}, {high:z.2f}]"


def fall(experiment: Experiment) -> Estimate:
    """The paper's measure: the share of the logit difference that the patch takes away."""
    patched = experiment.clean.patch(experiment.sites(), experiment.twin)
    return 1 - patched.score.mean() / experiment.clean.score.mean()


for site, method in ((NEURONS, "das"), (STREAM, "mean-difference"), (STREAM, "das")):
    claim = circuit_assay.discover(**FLAGS, site=site, at="end", method=method, variable="both", n_prompts=100)
    experiment = circuit_assay.experiment(**FLAGS, circuit=claim)
    lost, dormant = (experiment.measure(name).to_dict()["results"][0] for name in ("mediation_v2", "dormant_pathway"))
    print(
        f"| {method} | {site} | {shown(fall(experiment))} | N {lost['value']:.2f} | whole {lost['whole_vector']:.2f} | "
        f"best random {max(lost['null']['values']):.3f}, p {lost['null']['p_value']:.3f} | {dormant['value']:.2f} "
        f"{np.round(dormant['ci'], 2)} {dormant['outcome']} | {lost['n_prompts']} prompts |",
        flush=True,
    )
    if site == NEURONS:
        weight = AutoModelForCausalLM.from_pretrained("gpt2").transformer.h[8].mlp.c_proj.weight.detach().double()
        read, vector = np.linalg.qr(weight.numpy()).Q, np.array(claim["directions"]["found"]["values"][0])
        claim["directions"]["found"]["values"] = [read @ (read.T @ vector)]
        print("its part that the output matrix reads:", shown(fall(experiment.with_circuit(claim))), flush=True)
