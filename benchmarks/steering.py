"""A steering curve with nine random directions on GPT-2, beside a plain loop of hooked passes, with loading excluded.

Both sides get the same vectors and strengths, so the search for strengths of equal damage is timed apart.

uv run python benchmarks/steering.py [LABEL | all]
"""

import sys
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from benchmarks.shared import machine, timed
from circuit_assay import Experiment
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.stats.estimates import prepare
from circuit_assay.protocols.support.steering import Steering, matched_strengths
from testbed import ROOT

LAYER, PROMPTS = 6, ROOT / "examples" / "sentiment.csv"
STEPS = np.outer([-1, 1], [1 / 4, 1 / 2, 1, 2, 4]).ravel()


def with_rivals(claim: dict) -> list[Experiment]:
    experiment = circuit_assay.experiment(model="gpt2", prompts=PROMPTS, circuit=claim)
    experiment.engine.records.clear()
    return [experiment, *map(experiment.with_circuit, random_circuits(experiment, 9))]


def our_curves(experiments: list[Experiment], strengths: list[float]) -> np.ndarray:
    experiments[0].engine.records.clear()
    curves = [
        [Steering(one).effect(step * own) for step in STEPS] for one, own in zip(experiments, strengths, strict=True)
    ]
    prepare(effect for curve in curves for effect in curve)
    return np.array([list(map(float, curve)) for curve in curves])


@torch.no_grad()
def plain_curves(
    model: AutoModelForCausalLM, experiments: list[Experiment], strengths: list[float], at: str
) -> np.ndarray:
    """All prompts go in one batch, and only their last tokens are unembedded."""
    engine, examples, block = experiments[0].engine, experiments[0].examples, model.transformer.h[LAYER]
    batch, rows = engine.batch(experiments[0].rows), torch.arange(len(examples))
    ends = torch.tensor([len(example.clean.tokens) - 1 for example in examples])
    positions = torch.arange(batch.width)
    signs = torch.tensor([1 if example.variables["sentiment"] == "positive" else -1 for example in examples])
    labelled = (
        positions <= ends[:, None]
        if at == "all"
        else positions == torch.tensor([[e.clean.position(at)] for e in examples])
    )
    answers = torch.tensor([[example.answers[0][0], example.wrong_answers[0][0]] for example in examples])

    def score(source: object, edit: object) -> float:
        with block.register_forward_pre_hook(lambda _, args: (edit(args[0]), *args[1:])):
            hidden = model.transformer(batch.tokens(source), use_cache=False).last_hidden_state
        return float(-model.lm_head(hidden[rows, ends]).gather(1, answers).diff().mean())

    high, low = (score(one, lambda stream: stream) for one in (engine.clean, engine.twin))
    found = []
    for one, own in zip(experiments, strengths, strict=True):
        vector = torch.tensor(one.units[0].subspace.rows[0]).float()
        push = own * (signs[:, None] * labelled)[..., None] * vector
        found.append([score(engine.twin, partial(torch.add, step * push)) for step in STEPS])
    return (np.array(found) - low) / (high - low)


def main(at: str = "adjective") -> None:
    flags = {"site": f"blocks.{LAYER}.hook_resid_pre", "at": at, "variable": "sentiment"}
    claim = circuit_assay.discover(model="gpt2", prompts=PROMPTS, **flags)
    del claim["found_on"]  # so that all prompts are timed
    experiments, plain = with_rivals(claim), AutoModelForCausalLM.from_pretrained("gpt2")
    searching, strengths = timed(lambda: matched_strengths(list(map(Steering, experiments)), 0.1))
    # Ours runs before and after the loop, so that a machine whose speed drifts favours neither.
    before, ours = timed(partial(our_curves, with_rivals(claim), strengths))
    loop_seconds, expected = timed(partial(plain_curves, plain, experiments, strengths, at))
    seconds = (before + timed(partial(our_curves, with_rivals(claim), strengths))[0]) / 2
    print(
        f"{machine()}\n{ours.size} points at {at}: {seconds:.1f} s against {loop_seconds:.1f} s, "
        f"{loop_seconds / seconds:.1f}x, differing by {abs(ours - expected).max():.0e}"
        f". Matching the damage takes {searching:.1f} s."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
