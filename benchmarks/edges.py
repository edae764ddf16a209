"""Edge circuits on GPT-2 and the golden prompts, in plain forward passes of the Hugging Face model.

uv run python benchmarks/edges.py GRAPH [PYTHON]

GRAPH is an edge circuit, such as MIB's for IOI. PYTHON is an interpreter that has auto-circuit, to time that beside us.
"""

import json
import resource
import subprocess
import sys
from collections.abc import Callable
from statistics import median

import torch
from transformers import AutoModelForCausalLM

from benchmarks.shared import experiment_on, machine, timed
from circuit_assay import Experiment
from circuit_assay.common.methods.ranking import unit_scores
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.quiet import quiet
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.estimates import prepare
from circuit_assay.protocols.metrics.faithfulness_curve import Curve
from testbed import GOLDEN, ROOT

REPEATS = 3


def main(graph: str, peer: str | None = None) -> None:
    model, plain = load_model("gpt2"), AutoModelForCausalLM.from_pretrained("gpt2")
    settings = Settings(prompts=str(GOLDEN), circuit=graph, n_null=0)
    first = experiment_on(model, settings)
    tokens = first.engine.batch(first.rows).tokens(first.engine.clean)

    @torch.no_grad()
    def forward() -> float:
        return timed(lambda: plain(tokens, use_cache=False))[0]

    def passes(label: str, work: Callable[[Experiment], object]) -> object:
        ratios, times = [], []
        for _ in range(REPEATS):
            experiment = experiment_on(model, settings)
            prepare([experiment.gap])  # records the prompts and their twins
            before, (seconds, found) = forward(), timed(lambda: work(experiment))  # noqa: B023
            ratios.append(2 * seconds / (before + forward()))
            times.append(seconds)
            experiment.engine.records.clear()
        print(f"{label}: {median(times):.1f} s, {median(ratios):.2f} passes ({min(ratios):.2f} to {max(ratios):.2f})")
        return found

    print(f"{machine()}; a pass takes {min(forward(), forward()):.2f} s")
    kept = passes(f"F of {len(first.units)} edges", lambda e: float(e.faithfulness_of(e.units)))
    scores = passes("EAP-IG", lambda e: unit_scores(e, "eap-ig")[1].mean(0))
    ranked = [first.universe[index] for index in (-abs(scores)).argsort()]
    passes("the curve", lambda e: float(Curve(e, ranked).area()))
    print(f"F is {kept:.4f}; the process peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
    if peer:
        prompts = [(e.clean.tokens, e.twin.tokens, e.answers[0][0], e.wrong_answers[0][0]) for e in first.examples]
        job = {"prompts": prompts, "edges": list(map(str, first.units)), "ranked": list(map(str, ranked))}
        subprocess.run([peer, ROOT / "benchmarks" / "edges_peer.py"], input=json.dumps(job), text=True, check=True)


if __name__ == "__main__":
    with quiet():
        main(*sys.argv[1:])
