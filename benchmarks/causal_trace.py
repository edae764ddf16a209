"""Causal tracing on gpt2-medium, beside the same map by a plain loop of hooked passes, with loading excluded.

uv run python benchmarks/causal_trace.py [PROMPTS]
"""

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
from circuit_assay.common.units.graph import EMBED
from testbed import ROOT

MODEL, WINDOW = "gpt2-medium", 10


@torch.no_grad()
def plain_map(model: AutoModelForCausalLM, experiment: Experiment, columns: list[str]) -> np.ndarray:
    """All prompts go in one batch, and only their last tokens are unembedded. The noise is the experiment's."""
    engine, examples, blocks = experiment.engine, experiment.examples, model.transformer.h
    batch, rows = engine.batch(experiment.rows), torch.arange(len(examples))
    tokens, ends = batch.tokens(engine.clean), [len(example.clean.tokens) - 1 for example in examples]
    answers = [example.answers[0][0] for example in examples]
    noise = torch.sub(*(engine.record(batch, one).values[EMBED.vector] for one in (engine.twin, engine.clean)))
    inputs = {
        "resid": list(blocks),
        "attn": [block.attn.c_proj for block in blocks],
        "mlp": [block.mlp.c_proj for block in blocks],
    }

    def probability(hooks: dict, is_noisy: bool = True) -> float:
        embeddings = model.transformer.wte(tokens) + is_noisy * noise.view(*tokens.shape, -1)
        with ExitStack() as stack:
            for module, hook in hooks.items():
                stack.enter_context(module.register_forward_pre_hook(hook))
            hidden = model.transformer(inputs_embeds=embeddings, use_cache=False).last_hidden_state
        return float(model.lm_head(hidden[rows, ends]).softmax(-1)[rows, answers].mean())

    def restore(mask: torch.Tensor, module: torch.nn.Module, args: tuple) -> tuple:
        return torch.where(mask[..., None], clean[module], args[0]), *args[1:]

    clean: dict = {}
    high = probability({m: lambda m, args: clean.update({m: args[0]}) for own in inputs.values() for m in own}, False)
    low, found = probability({}), np.empty((len(blocks), len(columns)))
    for column, (kind, label) in enumerate(name.split() for name in columns):
        spans = (example.clean.span(label) for example in examples)
        mask = torch.tensor([[position in span for position in range(tokens.shape[1])] for span in spans])
        for layer in range(len(blocks)):
            window = (
                slice(layer, layer + 1) if kind == "resid" else slice(max(0, layer - WINDOW // 2), layer + WINDOW // 2)
            )
            found[layer, column] = probability(dict.fromkeys(inputs[kind][window], partial(restore, mask)))
    return (found - low) / (high - low)


def main(n_prompts: str = "10") -> None:
    model, plain, metric = load_model(MODEL), AutoModelForCausalLM.from_pretrained(MODEL), load_metric("patching_map")
    lines = (ROOT / "examples" / "facts.csv").read_text().splitlines()[1:]
    facts = [dict(zip(("template", "subject", "target"), line.split(","), strict=True)) for line in lines]
    given = InMemory(model, prompts=facts[:: len(facts) // int(n_prompts)][: int(n_prompts)])
    settings = settings_from({"twins": "noise", "sites": "all", "window": WINDOW}, metric.flags)
    (experiment,) = Evaluator(settings, read_inputs(settings, given), Reporter()).without_circuits.values()
    ours = partial(run, metric, settings, Reporter(), given)
    # Ours runs before and after the loop, so that a machine whose speed drifts favours neither.
    before, report = timed(ours)
    found = report.results[0].quantities
    loop_seconds, expected = timed(lambda: plain_map(plain, experiment, found["columns"]))
    seconds = (before + timed(ours)[0]) / 2
    print(
        f"{machine()}\n{expected.size} cells on {n_prompts} prompts: {seconds:.0f} s against {loop_seconds:.0f} s, "
        f"{loop_seconds / seconds:.1f}x, differing by {abs(np.array(found['values']) - expected).max():.0e}"
    )


if __name__ == "__main__":
    with quiet():
        main(*sys.argv[1:])
