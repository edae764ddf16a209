"""Published figures for GPT-2 beside ours, on 500 prompts.

uv run python benchmarks/published.py
"""

from common import Fill
from common.models.loading import load_model
from common.settings import Settings
from common.stats.intervals import intervals
from shared import set_up

if __name__ == "__main__":
    model = load_model("gpt2")
    ioi, years = (set_up(model, Settings(tasks=(task,), n_prompts=500)) for task in ("ioi", "greater_than"))
    full, movers = ioi.clean.score.mean(), ioi.circuit.role("name_mover").sites()
    figures = {
        "IOI logit difference": (3.56, full),
        "share of it that the circuit keeps alone": (0.87, ioi.alone(ioi.sites(), Fill.MEAN).score.mean() / full),
        "share of it lost without the name movers": (0.05, (ioi.clean - ioi.clean.patch(movers, Fill.MEAN)) / full),
        "greater-than probability difference": (0.817, years.clean.score.mean()),
    }
    bounds = intervals([ours for _, ours in figures.values()])
    for (name, (theirs, ours)), (low, high) in zip(figures.items(), bounds, strict=True):
        print(f"| {name} | {theirs} | {float(ours):.3f} [{low:.3f}, {high:.3f}] |")
