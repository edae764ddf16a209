"""The map of GPT-2's 144 heads beside TransformerLens's own patching function, with loading excluded.

uv run python benchmarks/head_map.py [N_PROMPTS]
"""

import sys
from functools import partial

import numpy as np
import torch
from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

from benchmarks import peers
from benchmarks.shared import experiment_on, machine, timed
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.quiet import quiet
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import GivenOption, Settings
from testbed import GOLDEN


@torch.no_grad()
def theirs(loop: peers.Loop) -> np.ndarray:
    logits, cache = loop.bridge.run_with_cache(loop.clean, names_filter=lambda name: name.endswith("hook_z"))
    high, low = loop.score(logits), loop.score(loop.bridge(loop.twin))
    found = get_act_patch_attn_head_out_all_pos(loop.bridge, loop.twin, cache, lambda x: torch.tensor(loop.score(x)))
    return (found.numpy() - low) / (high - low)


if __name__ == "__main__":
    with quiet():
        model = load_model("gpt2")
        settings = Settings(
            prompts=str(GOLDEN),
            n_prompts=int(sys.argv[1]) if sys.argv[1:] else None,
            options=(GivenOption("sites", "heads"),),
        )
        ours = partial(run, find_script("patching_map"), settings, Reporter(), InMemory(model))
        loop = peers.Loop(experiment_on(model, Settings(**vars(settings) | {"circuit": "ioi", "positions": "all"})))
        (before, report), (peer_seconds, expected), (after, _) = timed(ours), timed(partial(theirs, loop)), timed(ours)
    seconds, apart = (before + after) / 2, abs(np.array(report.results[0].quantities["values"]) - expected).max()
    print(
        f"{machine()}\n{seconds:.1f} s against {peer_seconds:.1f} s, {peer_seconds / seconds:.1f}x, {apart:.0e} apart"
    )
