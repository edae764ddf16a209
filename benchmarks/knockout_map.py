"""`knockout_map` on gpt2-medium, beside the same map by a plain loop of masked passes, with loading excluded.

uv run python benchmarks/knockout_map.py [PROMPTS]
"""

import csv
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.shared import machine, timed
from circuit_assay import Experiment, load_metric
from circuit_assay.common.evaluation.keywords import settings_from
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.experiment.inputs import InMemory, read_inputs
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.quiet import quiet
from circuit_assay.common.reporter import Reporter
from testbed import ROOT

MODEL, WINDOW = "gpt2-medium", 9


@torch.no_grad()
def plain_losses(model: AutoModelForCausalLM, experiment: Experiment) -> np.ndarray:
    """Return the probability that each cell loses. All prompts go in one batch, and only their ends are unembedded."""
    texts, blocks = [example.clean for example in experiment.examples], model.transformer.h
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(text.tokens) for text in texts], batch_first=True)
    rows, ends = torch.arange(len(texts)), torch.tensor([len(text.tokens) - 1 for text in texts])
    answers, at = [example.answers[0][0] for example in experiment.examples], torch.arange(tokens.shape[1])
    subject = torch.tensor([[text.start("subject") <= n <= text.positions["subject"] for n in at] for text in texts])
    is_end = at == ends[:, None]

    def probability(layers: slice, keys: torch.Tensor) -> float:
        hidden = (at > at[:, None]) | (is_end[:, :, None] & keys[:, None])
        mask = torch.zeros(hidden.shape).masked_fill(hidden, -torch.inf)[:, None]

        def masked(_: object, args: tuple, kwargs: dict) -> tuple:
            return args, kwargs | {"attention_mask": mask}

        with ExitStack() as stack:
            for block in blocks[layers]:
                stack.enter_context(block.attn.register_forward_pre_hook(masked, with_kwargs=True))
            stream = model.transformer(tokens, use_cache=False).last_hidden_state
        return float(model.lm_head(stream[rows, ends]).softmax(-1)[rows, answers].mean())

    windows = [slice(max(0, layer - WINDOW // 2), layer + WINDOW // 2 + 1) for layer in range(len(blocks))]
    every = subject, ~subject & ~is_end & (at > 0), is_end
    return probability(slice(0), subject) - np.array([[probability(own, keys) for keys in every] for own in windows])


def main(n_prompts: str = "14") -> None:
    model, plain, metric = load_model(MODEL), AutoModelForCausalLM.from_pretrained(MODEL), load_metric("knockout_map")
    facts = list(csv.DictReader((ROOT / "examples" / "facts.csv").read_text().splitlines()))
    given = InMemory(model, prompts=facts[:: len(facts) // int(n_prompts)][: int(n_prompts)])
    settings = settings_from({"twins": "noise", "score": "prob", "window": WINDOW}, metric.flags)
    (experiment,) = Evaluator(settings, read_inputs(settings, given), Reporter()).without_circuits.values()
    ours = partial(run, metric, settings, Reporter(), given)
    # Ours runs before and after the loop, so that a machine whose speed drifts favours neither.
    before, report = timed(ours)
    loop_seconds, expected = timed(lambda: plain_losses(plain, experiment))
    seconds, found = (before + timed(ours)[0]) / 2, report.results[0].quantities
    print(
        f"{machine()}\n{expected.size} cells on {n_prompts} prompts: {seconds:.1f} s against {loop_seconds:.1f} s, "
        f"{loop_seconds / seconds:.1f}x, differing by {abs(found['values'] - expected / found['gap']).max():.0e}"
    )


if __name__ == "__main__":
    with quiet():
        main(*sys.argv[1:])
