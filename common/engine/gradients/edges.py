"""Gradient estimates of what patching would do, for every edge at once. They come a layer's receivers at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ...interventions import Source
from ...models.compute.products import upcast
from ...prompts.prompts import Rows
from ...reporter import Done, Progress
from ...units.graph import LOGITS, Kind
from ...units.hook_points import HookPoint, Signal, outputs_and_streams
from ..batch import Batch
from ..engine import Engine, PerPrompt
from .trace import Gradient, Slope, Trace

_AT_ONCE = 2**22  # contributions of single tokens to single edges


class EdgeSummary(NamedTuple):
    """(clean − twin sender output) · gradient at the receiver's input, summed over positions.

    Each has its signed sum and, unless the gradient is an average, then the sum of its absolute values.
    """

    means: NDArray[np.floating]  # (sums, edges)
    kept: PerPrompt  # (prompts, sums, some edges)
    by_sender: PerPrompt  # (prompts, senders), signed


def edge_summary(engine: Engine, rows: Rows, gradient: Gradient, columns: NDArray[np.integer]) -> EdgeSummary:
    """Score all edges. `columns` are those whose scores are kept for each prompt, in order."""
    model, is_plain = engine.model, isinstance(gradient, Source)
    model.require_edges()
    totals, kept, by_sender = None, dict[int, PerPrompt](), dict[int, PerPrompt]()
    signals = [*engine.backend.input_signals, *([Signal.MLP_STREAM] if model.graph.mlps else [])]
    inputs = [[signal.at(layer) for signal in signals] for layer in range(model.graph.n_layers)] + [[LOGITS.reads]]
    points = [*outputs_and_streams(model.graph.n_layers), *(point for own in inputs for point in own)]

    def work(batch: Batch) -> list[PerPrompt]:
        slope = Slope(
            engine, batch, gradient, points, partial(_input_gradients, engine, inputs), Progress(engine.done, 0.6)
        )
        found = _summed(engine, slope, batch.tensor(columns), 1 + is_plain, Progress(engine.done, 0.4))
        return [part.cpu().numpy() for part in found]

    # Besides a trace, each token has every sender's change and, to be averaged, every input's gradient.
    vectors = len(model.graph.senders) + (3 * model.graph.most_heads if is_plain else len(model.graph.inputs))
    cost = max(engine.backend.trace_cost, vectors * model.width * 4 // model.bytes_per_token // 2)
    for chunk, (total, *per_prompt) in engine.by_chunk(rows, work, cost):
        totals = total if totals is None else np.add(totals, total, out=totals)
        for table, values in zip((kept, by_sender), per_prompt, strict=True):
            table.update(zip(chunk, values, strict=True))
        del total  # or it would stay beside the next one
    assert totals is not None
    totals /= len(rows)
    return EdgeSummary(totals, *(np.stack([table[row] for row in rows]) for table in (kept, by_sender)))


def _input_gradients(
    engine: Engine, inputs: Sequence[Sequence[HookPoint]], trace: Trace
) -> Iterator[Float[Tensor, "tokens inputs d"]]:
    """Make one backward pass, and give the gradients at each layer's heads, at its MLP, and lastly at the logits."""
    gradients = iter(trace.gradients(point for own in inputs for point in own))
    for layer, own in enumerate(inputs[:-1]):
        of_heads = own[: len(engine.backend.input_signals)]
        stream, values = trace.values[Signal.STREAM.at(layer)], [trace.values[point] for point in of_heads]
        yield engine.backend.input_gradients(layer, stream, values, [next(gradients) for _ in of_heads])
        if engine.model.graph.mlps:
            yield next(gradients)[:, None]
    yield next(gradients)[:, None]


def _sender_changes(engine: Engine, slope: Slope) -> Float[Tensor, "tokens senders d"]:
    model, senders = engine.model, engine.model.graph.senders
    like = upcast(torch.empty(0, dtype=model.dtype, device=slope.batch.device))
    changes = like.new_empty(len(slope.places), len(senders), model.width)
    for index, node in enumerate(senders):
        if node.kind != Kind.HEAD:
            changes[:, index] = torch.sub(*slope.at_ends(node.vector)).to(changes)
        elif node.head == 0:
            clean, twin = (model.as_written(node.layer, heads) for heads in slope.at_ends(node.vector))
            written = torch.einsum("the,hed->thd", clean - twin, model.output_weight(node.layer))
            changes[:, index : index + written.shape[1]] = written.to(changes)
    return changes


def _summed(engine: Engine, slope: Slope, columns: Tensor, n_sums: int, done: Done) -> tuple[Tensor, Tensor, Tensor]:
    """Return a summary of the batch, with totals in place of means."""
    graph, batch, places, first = engine.model.graph, slope.batch, slope.places, 0
    changes = _sender_changes(engine, slope)
    totals = changes.new_empty(n_sums, graph.n_edges)
    kept = changes.new_empty(len(batch.indices), n_sums, len(columns))
    by_sender = changes.new_zeros(len(batch.indices), len(graph.senders))
    receivers = [node for node in graph.senders[1:] if node.head == 0] + [LOGITS]  # a layer's heads come together
    for gradient, n_senders in zip(slope.gradients, map(graph.n_feeding, receivers), strict=True):
        done(1 / len(receivers))
        for inputs in gradient.to(changes).split(max(1, _AT_ONCE // (len(places) * n_senders)), dim=1):
            parts = inputs @ changes[:, :n_senders].mT
            sums = batch.sums_and_sizes(parts, places, n_sums > 1)
            by_sender[:, :n_senders] += sums[:, 0].sum(1)
            sums, last = sums.flatten(2), first + inputs.shape[1] * n_senders
            own = slice(*torch.searchsorted(columns, columns.new_tensor([first, last])).tolist())
            totals[:, first:last], kept[..., own] = sums.sum(0), sums[..., columns[own] - first]
            first = last
    return totals, kept, by_sender
