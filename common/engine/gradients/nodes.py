"""Gradient estimates of what patching each node's output, query, key or value would do (Kramár et al. 2024)."""

from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ...interventions import Intervention, Source
from ...models.compute.products import upcast
from ...prompts.prompts import Rows
from ...units.hook_points import Signal, outputs_and_streams
from ..batch import Batch
from ..engine import Engine
from .trace import Trace, record_once


def node_attributions(engine: Engine, rows: Rows, at: Source) -> NDArray[np.floating]:
    """Return AtP* with its QK fix and GradDrop, as (prompts, nodes).

    Within a layer each head has its query, key, value and output, in that order, and any MLP comes last.
    """
    engine.model.require_edges()
    return engine.per_prompt(rows, partial(_nodes, engine, at), cost=engine.backend.trace_cost)


def _nodes(engine: Engine, at: Source, batch: Batch) -> Float[Tensor, "prompts nodes"]:
    n_layers, other = engine.model.graph.n_layers, engine.clean if at is engine.twin else engine.twin
    donor, points = record_once(engine, batch, other), outputs_and_streams(n_layers)
    trace = Trace(engine, Intervention(at), donor, points)
    streams, heads = ([trace.values[point] for point in points[first::3]] for first in range(2))
    mlps = [trace.values[node.vector] for node in engine.model.graph.mlps]
    head_changes = []
    with torch.no_grad():
        # The QK fix: attention is recomputed exactly with one input from the other run, and is linear only after that.
        for layer in range(n_layers):
            stream = trace.in_run(donor, Signal.STREAM.at(layer))
            inputs = ([stream if name == swapped else streams[layer] for name in range(3)] for swapped in range(3))
            outputs = [*(trace.attend(layer, own) for own in inputs), trace.in_run(donor, Signal.HEADS.at(layer))]
            head_changes.append(upcast(torch.stack(outputs, dim=2) - heads[layer][:, :, None]))
        mlp_changes = [upcast(trace.in_run(donor, Signal.MLP_ADDED.at(layer)) - own) for layer, own in enumerate(mlps)]

    def estimates(start: Tensor, seed: Tensor | None, depth: int) -> Float[Tensor, "prompts depth nodes"]:
        """Estimate the first `depth` layers' nodes, from a gradient that enters at `start`."""
        gradients = torch.autograd.grad(start, [*heads[:depth], *mlps[:depth]], seed, retain_graph=True)
        layers = []
        for layer in range(depth):
            parts = [torch.einsum("thne,the->thn", head_changes[layer], upcast(gradients[layer])).flatten(1)]
            if mlps:
                parts.append((mlp_changes[layer] * gradients[depth + layer]).sum(1, keepdim=True))
            layers.append(trace.batch.sum_per_prompt(torch.cat(parts, dim=1), trace.places))
        return torch.stack(layers, dim=1).abs()

    plain = estimates(trace.total, None, n_layers)
    after = torch.autograd.grad(trace.total, streams[1:], retain_graph=True)
    # GradDrop. Blocking a layer leaves later nodes as they were, and its own at 0. Earlier nodes get the
    # gradient that passes the layer by: the one after it, entering before it.
    summed = plain * torch.arange(n_layers).to(plain)[:, None]
    for blocked in range(1, n_layers):
        summed[:, :blocked] += estimates(streams[blocked], after[blocked].to(streams[blocked]), blocked)
        engine.done(2 * blocked / (n_layers * (n_layers - 1)))
    return (summed / (n_layers - 1) if n_layers > 1 else plain).flatten(1)
