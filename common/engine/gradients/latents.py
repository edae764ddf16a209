"""Gradient estimates of what patching single nodes or latents would do: their change, times the gradient there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...interventions import Intervention
from ...models.compute.products import upcast
from ...prompts.prompts import Rows
from ...units.graph import Kind, Node
from ...units.hook_points import HookPoint
from ...units.latents import Latent
from ..batch import Batch
from ..engine import Engine, PerPrompt
from ..readings.latents import surveys
from ..records import DonorValues
from .trace import Gradient, Slope, Trace


def cell_attributions(
    engine: Engine, rows: Rows, kind: Kind, labels: tuple[str | None, ...], gradient: Gradient
) -> PerPrompt:
    """Return (clean − twin output) · its gradient, as (prompts, layers, labels, heads). None labels all positions.

    `kind` chooses the heads, the MLPs or, with EMBED, the stream before each layer. The last two have one "head".
    A cell for which the model has no node holds 0.
    """
    graph = engine.model.graph
    points = [node.vector for layer in range(graph.n_layers) if (node := Node(layer, kind)) in graph]

    def read(batch: Batch) -> Tensor:
        slope, clean, twin = _slope(engine, batch, HookPoint, points, gradient)
        batch, places = slope.batch, slope.places
        masks = torch.stack([batch.mask(at)[places] if at else places >= 0 for at in labels], dim=1)
        shape = len(batch.indices), graph.n_layers, len(labels), graph.most_heads if kind == Kind.HEAD else 1
        cells = upcast(torch.zeros(shape, dtype=engine.model.dtype, device=batch.device))
        for point, own in zip(points, slope.gradients, strict=True):
            effects = _by_unit(clean.at(point, places) - twin.at(point, places), own).to(batch.device)
            cells[:, point.layer, :, : effects.shape[1]] = batch.sum_per_prompt(
                masks[:, :, None] * effects[:, None], places
            )
        return cells

    return engine.per_prompt(rows, read, cost=engine.backend.trace_cost)


def latent_attributions(
    engine: Engine, rows: Rows, kind: type[Latent], gradient: Gradient, absolute: bool
) -> PerPrompt:
    """Return (clean − twin activation) × its gradient, for the latents that `active_latents` lists.

    The result is (prompts, 1 or 2, latents): signed sums over positions and, if asked for, sums of absolute values.
    """
    bases, found = engine.bases(kind), surveys(engine, kind)
    points = [basis.writes for basis in bases.values()]

    def read(batch: Batch) -> Tensor:
        slope, clean, twin = _slope(engine, batch, kind, points, gradient)
        gradients = dict(zip(points, slope.gradients, strict=True))
        # The rows of one prompt go into one slice at each position, so that their effects can cancel.
        positions, columns = (position_of_token := slope.batch.merged(slope.places)).unique(), []
        for name, basis in bases.items():
            active, totals = torch.as_tensor(np.flatnonzero(found[name].activity)), torch.zeros(())
            for some in basis.slices(len(positions)):
                part = torch.isin(position_of_token, positions[some]).nonzero()[:, 0]
                places, outputs = slope.places[part], (gradients[point] for point in basis.outputs)
                before = clean.at(name, places)
                numbers = active.to(before.device)  # a dictionary's device need not be its layer's
                own = [upcast(one[part.to(one.device)]).flatten(1).to(numbers.device) for one in outputs]
                effects = upcast(before[:, numbers] - twin.at(name, places)[:, numbers])
                changed = effects.any(0).nonzero()[:, 0]  # only their decoder rows are needed
                effects[:, changed] *= basis.gradients(torch.cat(own, dim=1), numbers[changed])
                if name.error in clean.values:
                    of_error = _by_unit(clean.at(name.error, places) - twin.at(name.error, places), own[0])
                    effects = torch.cat([of_error.to(effects), effects], dim=1)
                totals = totals + slope.batch.sums_and_sizes(effects, places, absolute)
            columns.append(totals)
        return torch.cat(columns, dim=2)

    return engine.per_prompt(rows, read, cost=engine.backend.trace_cost)


def switch_attributions(engine: Engine, rows: Rows, run: Intervention, points: tuple[HookPoint, ...]) -> PerPrompt:
    """Estimate what a patched run's score gains if a node runs, and what it loses if the node takes the twin's value.

    The result is (prompts, 2, nodes), for the nodes whose outputs are at these hook points.
    """

    def read(batch: Batch) -> Tensor:
        trace, twin, columns = Trace(engine, run, engine.record(batch, run.base), points), engine.twin, []
        for point, gradient in zip(points, trace.gradients(points), strict=True):
            used = trace.values[point]
            changes = trace.computed[point] - used, used - trace.in_run(engine.record(batch, twin), point)
            effects = torch.stack([_by_unit(change, gradient) for change in changes], dim=1)
            columns.append(trace.batch.sum_per_prompt(effects, trace.places))
        return torch.cat(columns, dim=2)

    return engine.per_prompt(rows, read, cost=engine.backend.trace_cost)


def _slope(
    engine: Engine, batch: Batch, kind: type[HookPoint | Latent], points: Sequence[HookPoint], gradient: Gradient
) -> tuple[Slope, DonorValues, DonorValues]:
    """Return the gradients at the hook points, and the prompts' and the twins' vectors of one kind."""
    records = [engine.record(batch, source) for source in (engine.clean, engine.twin)]
    slope = Slope(engine, batch, gradient, points, lambda trace: trace.gradients(points), engine.done)
    clean, twin = (DonorValues.of(engine.values(record, kind), record.batch, slope.batch) for record in records)
    return slope, clean, twin


def _by_unit(change: Tensor, gradient: Tensor) -> Tensor:
    """Return (tokens, units). Only the heads' outputs hold more than one unit."""
    return (upcast(change) * gradient).reshape(len(change), -1, change.shape[-1]).sum(2)
