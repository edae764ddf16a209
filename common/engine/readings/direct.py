"""Direct logit attribution: what each node writes, read through the final norm with its scale frozen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ...errors import NotApplicable
from ...interventions import Source
from ...models.compute.products import upcast
from ...models.compute.unembedding import Unembedding
from ...models.model import Model
from ...prompts.pairs import Score
from ...prompts.prompts import Rows
from ...units.graph import LOGITS, mlp
from ...units.hook_points import Signal
from ..batch import Batch
from ..engine import Engine
from ..readout import Readout

_NODES = 24  # of the quadrature
LARGE_STREAM = 64.0  # a stream this large makes a norm's epsilon count for nothing, and its square fits in float16


@dataclass(frozen=True, eq=False, kw_only=True)
class _FrozenNormaliser(Unembedding):
    """A log-probability is a centred logit less a normaliser. Holding the second fixed leaves the first to be split."""

    normaliser: Float[Tensor, " scored"]

    @classmethod
    def of(cls, unembed: Unembedding, hidden: Float[Tensor, "scored d"]) -> Self:
        normaliser = unembed.log_total(hidden) - unembed(hidden).mean(-1)
        return cls(unembed.weight, unembed.bias, unembed.cap, normaliser=normaliser)

    def log_total(self, hidden: Float[Tensor, "*runs scored d"]) -> Float[Tensor, "*runs scored"]:
        return self(hidden).mean(-1) + self.normaliser


def direct_effects(engine: Engine, rows: Rows) -> NDArray[np.floating]:
    """Split each prompt's score into the parts of the senders, of the model's biases, and of the softmax's normaliser.

    The result is (prompts, senders + 2). The last column is the score that is left when no logit stands out.
    """
    model, graph = engine.model, engine.model.graph
    model.require_edges(into=[LOGITS])

    def read(batch: Batch) -> Tensor:
        record = engine.record(batch, engine.clean)
        run, places = record.values, (readout := engine.readout(record.batch)).places

        def scored(tensor: Tensor) -> Tensor:
            return upcast(tensor[places.to(tensor.device)]).to(batch.device)

        stream = run[Signal.STREAM.at(graph.n_layers)].to(batch.device)[places]
        unembed = model.unembed
        if engine.score in (Score.LOGPROB, Score.LOSS):
            unembed = _FrozenNormaliser.of(unembed, model.final_norm(stream))
        after_norm = _score_direction(model, readout, stream, unembed)
        direction = _back_through_frozen(model.final_norm, stream, after_norm)
        biases = (upcast(model.final_norm(0 * stream[:1])) * after_norm).sum(1)
        parts = [(scored(run[Signal.STREAM.at(0)]) * direction).sum(1, keepdim=True)]
        for layer in range(graph.n_layers):
            if graph.heads_in(layer):
                weight = upcast(model.output_weight(layer)).to(batch.device)
                heads = scored(model.as_written(layer, run[Signal.HEADS.at(layer)]))
                parts.append((heads * torch.einsum("hed,td->the", weight, direction)).sum(2))
            if mlp(layer) in graph:
                parts.append((scored(run[Signal.MLP_ADDED.at(layer)]) * direction).sum(1, keepdim=True))
            if (bias := model.output_bias(layer)) is not None:
                biases = biases + direction @ bias.to(direction)
        found = record.batch.sum_per_prompt(torch.cat([*parts, biases[:, None]], dim=1), places)
        with_bias, flat = (
            readout.from_hidden(0 * stream[None], one)[0] for one in (unembed, replace(unembed, bias=None))
        )
        found[:, -1] += with_bias - flat
        return torch.cat([found, flat[:, None]], dim=1)

    return engine.per_prompt(rows, read)


def logit_lens(engine: Engine, rows: Rows, source: Source) -> NDArray[np.floating]:
    """Return the score if the final norm read the embeddings or each layer's stream, as (prompts, layers + 1)."""
    model = engine.model

    def read(batch: Batch) -> Tensor:
        record, points = engine.record(batch, source), map(Signal.STREAM.at, range(model.graph.n_layers + 1))
        readout = engine.readout(record.batch)
        scored = torch.stack([record.values[point].to(batch.device)[readout.places] for point in points])
        return readout.from_hidden(model.final_norm(scored), model.unembed).T

    return engine.per_prompt(rows, read)


def _score_direction(
    model: Model, readout: Readout, stream: Float[Tensor, "scored d"], unembed: Unembedding
) -> Float[Tensor, "scored d"]:
    """Return the score's gradient after the norm, averaged along the way from no logits to the real ones.

    For one right and one wrong token it is the difference of their unembeddings. Other scores are not linear in the
    logits, and this average is the direction along which the parts still add up (Aumann and Shapley 1974).
    """
    hidden = model.final_norm(stream)
    if not model.has_plain_logits:
        raise NotApplicable(f"{model.name} scales its logits, so they are no sum of what its parts write.")
    total = torch.zeros_like(upcast(hidden))
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        with torch.enable_grad():
            scaled = (hidden * (node + 1) / 2).requires_grad_()
            (gradient,) = torch.autograd.grad(readout.from_hidden(scaled[None], unembed).sum(), scaled)
        total += weight / 2 * upcast(gradient)
    return total


def _back_through_frozen(
    norm: Callable[[Tensor], Tensor], stream: Float[Tensor, "scored d"], direction: Float[Tensor, "scored d"]
) -> Float[Tensor, "scored d"]:
    """The norm's gain, bias and centring are found by trying it, since each family keeps them in its own way."""
    signs = torch.ones_like(stream[:1])
    signs[:, ::2] = -1
    bias, zigzag, flat = (upcast(norm(LARGE_STREAM * probe)) for probe in (0 * signs, signs, signs.abs()))
    centres = bool((flat - bias).norm() < (zigzag - bias).norm() / 2)

    def centred(tensor: Tensor) -> Tensor:
        return upcast(tensor) - upcast(tensor).mean(1, keepdim=True) * centres

    gain = (zigzag - bias) / centred(signs)
    unscaled = gain * centred(stream)
    scale = ((upcast(norm(stream)) - bias) * unscaled).sum(1, keepdim=True) / unscaled.square().sum(1, keepdim=True)
    return centred(direction * gain) * scale
