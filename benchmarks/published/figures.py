"""Published figures for GPT-2 beside ours, on 500 prompts, with and without a BOS token.

uv run python benchmarks/published/figures.py [IOI PROMPTS]

A file of prompts needs the position labels S1 and S2.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.shared import experiment_on
from circuit_assay import Estimate, Fill
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.intervals import intervals


def figures(model: Model, settings: Settings, prompts: str | None = None) -> Iterator[tuple[str, float, Estimate]]:
    ioi = experiment_on(model, replace(settings, prompts=prompts, circuit="ioi", positions="declared"))
    full, movers = ioi.clean.score.mean(), ioi.circuit.role("name_mover").sites()
    yield "IOI logit difference", 3.56, full
    yield "share of it that the circuit keeps alone", 0.87, ioi.alone(ioi.sites(), Fill.MEAN).score.mean() / full
    yield "share of it lost without the name movers", 0.05, (ioi.clean - ioi.clean.patch(movers, Fill.MEAN)) / full
    if not prompts:
        years = experiment_on(model, replace(settings, tasks=("greater_than",)))
        yield "greater-than probability difference", 0.817, years.clean.score.mean()


if __name__ == "__main__":
    gpt2 = load_model("gpt2")
    for bos in (True, False):
        rows = list(figures(gpt2, Settings(n_prompts=500, bos=bos), *sys.argv[1:]))
        print("With BOS" if bos else "Without BOS")
        for (name, theirs, ours), (low, high) in zip(rows, intervals([row[2] for row in rows]), strict=True):
            print(f"| {name} | {theirs} | {float(ours):.3f} [{low:.3f}, {high:.3f}] |")
