"""The same work as a TransformerLens user would do it."""

from collections import Counter
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

from circuit_assay import Experiment
from circuit_assay.common.stats.arithmetic import Array
from circuit_assay.common.units.graph import EMBED, LOGITS, Edge, Node, head, mlp


@cache
def bridge_of(name: str) -> TransformerBridge:
    """Ours would multiply in our way. Only the embeddings take gradients, which attribution needs."""
    bridge = TransformerBridge.boot_transformers(name, device="cpu").requires_grad_(False)
    bridge.original_model.requires_grad_(False).get_input_embeddings().requires_grad_()
    return bridge


class Loop:
    """One batch, one cached run, and one hooked run for each head."""

    def __init__(self, experiment: Experiment) -> None:
        self.bridge, engine = bridge_of(experiment.model.name), experiment.engine
        batch = engine.batch(experiment.rows)
        self.clean, self.twin = batch.tokens(engine.clean), batch.tokens(engine.twin)
        self.rows, self.ends = torch.arange(len(batch.ends)), torch.tensor(batch.ends)
        self.right = torch.tensor([example.answers[0][0] for example in engine.examples])
        self.wrong = torch.tensor([example.wrong_answers[0][0] for example in engine.examples])
        self.heads = experiment.circuit.heads

    def score(self, logits: torch.Tensor) -> float:
        return float((logits[self.rows, self.ends, self.right] - logits[self.rows, self.ends, self.wrong]).mean())

    @torch.no_grad()
    def forward(self) -> float:
        return self.score(self.bridge(self.clean))

    @torch.no_grad()
    def patch_each_head(self) -> dict[str, float]:
        _, cache = self.bridge.run_with_cache(self.twin, names_filter=lambda name: name.endswith("hook_z"))

        def corrupt(z: torch.Tensor, hook: Any, name: str, head: int) -> torch.Tensor:
            z[:, :, head] = cache[name][:, :, head]
            return z

        clean, effects = self.forward(), {}
        for node in self.heads:
            name = f"blocks.{node.layer}.attn.hook_z"
            hooks = [(name, partial(corrupt, name=name, head=node.head))]
            effects[str(node)] = clean - self.score(self.bridge.run_with_hooks(self.clean, fwd_hooks=hooks))
        return effects


def edge_attribution(experiment: Experiment, row: int) -> dict[Any, float]:
    """TransformerLens's own. It takes the prompts one at a time, and scores each position apart."""
    example = experiment.examples[row]
    (right,), (wrong,) = example.answers[0], example.wrong_answers[0]
    bridge = bridge_of(experiment.model.name)
    found = attribution_patch(
        bridge,
        *(torch.tensor([text.tokens]) for text in (example.clean, example.twin)),
        lambda logits: logits[0, -1, right] - logits[0, -1, wrong],
        EdgeAttributionConfig(granularity="edge"),
    )
    return found.edge_scores


def in_our_order(scores: dict[Any, float], experiment: Experiment) -> Array:
    totals = Counter()
    for (writer, reader), score in scores.items():
        totals[Edge(_node(writer), _node(reader), reader.kind[0] if reader.head is not None else "in")] += score
    return np.array([totals[edge] for edge in experiment.graph.edges()])


def _node(theirs: Any) -> Node:
    if theirs.head is not None:
        return head(theirs.layer, theirs.head)
    return {"embed": EMBED, "logits": LOGITS}.get(theirs.kind) or mlp(theirs.layer)
