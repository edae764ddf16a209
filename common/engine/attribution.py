"""Gradient estimates of what patching would do, for every edge at once. They come a receiving stage at a time."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ..interventions import Source
from ..models.products import widened
from ..prompts.prompts import Rows
from ..reporter import Done, scaled
from ..units.graph import LOGITS, Kind, head, mlp
from ..units.sites import Stage
from .backend import Trace
from .batch import Batch
from .engine import Engine, Values
from .records import Activations, Record

_AT_ONCE = 2**22  # contributions of single tokens to single edges


class EdgeSummary(NamedTuple):
    """(clean − twin sender output) · gradient at the receiver's input, summed over positions.

    Each has its signed sum and, unless the gradient is an average, then the sum of its absolute values.
    """

    means: Values  # (sums, edges)
    kept: Values  # (prompts, sums, some edges)
    by_sender: Values  # (prompts, senders), signed


def edge_summary(
    engine: Engine, rows: Rows, gradient: Source | tuple[float, ...], columns: NDArray[np.integer]
) -> EdgeSummary:
    """The gradient is taken in that run, or averaged at these shares of the way from twin to clean embeddings, which
    is EAP-IG (Hanna et al. 2024). `columns` are the edges that are kept for each prompt, in order.
    """
    model, is_plain = engine.model, isinstance(gradient, Source)
    model.require_edges()
    totals, kept, by_sender = None, dict[int, Values](), dict[int, Values]()

    def work(batch: Batch, done: Done) -> list[Values]:
        if isinstance(gradient, Source):
            parts = _plain(engine, gradient, batch, scaled(done, 0.6))
        else:
            parts = _integrated(engine, gradient, batch, scaled(done, 0.6))
        found = _summed(engine, batch, *parts, batch.tensor(columns), 1 + is_plain, scaled(done, 0.4))
        return [part.cpu().numpy() for part in found]

    # Besides a trace, each token has every sender's change and, to be averaged, every inlet's gradient.
    vectors = len(model.graph.senders) + (3 * model.graph.n_heads if is_plain else len(model.graph.inlets))
    cost = max(engine.backend.trace_cost, vectors * model.width * 4 // model.bytes_per_token // 2)
    for chunk, (total, *per_prompt) in engine.by_chunk(rows, work, cost):
        totals = total if totals is None else np.add(totals, total, out=totals)
        for table, values in zip((kept, by_sender), per_prompt, strict=True):
            table.update(zip(chunk, values, strict=True))
        del total  # or it would stay beside the next one
    assert totals is not None
    totals /= len(rows)
    return EdgeSummary(totals, *(np.stack([table[row] for row in rows]) for table in (kept, by_sender)))


def traced(engine: Engine, at: Source, batch: Batch) -> tuple[Trace, Activations]:
    """The run that gradients are taken in, and the other run's activations at the same tokens."""
    with torch.no_grad():
        other = engine.backend.record(batch, engine.clean if at is engine.twin else engine.twin)
    with torch.enable_grad():
        trace = engine.backend.trace(other, at)
    return trace, _at(other, trace.places)


def _at(record: Record, places: Tensor) -> Activations:
    return Activations(
        *([tensor[places.to(tensor.device)] for tensor in part] for part in record.activations.parts[:3])
    )


_Parts = tuple[Tensor, Iterator[Tensor], Tensor]  # the places, the inlets' gradients and the senders' changes


def _plain(engine: Engine, at: Source, batch: Batch, done: Done) -> _Parts:
    trace, other = traced(engine, at, batch)
    clean, twin = (other, trace.activations) if at is engine.twin else (trace.activations, other)
    return trace.places, _gradients(trace, done), _sender_changes(engine, clean, twin)


def _integrated(engine: Engine, blends: Sequence[float], batch: Batch, done: Done) -> _Parts:
    """The gradients are summed first, so that they meet the senders' changes once."""
    with torch.no_grad():
        clean = engine.backend.record(batch, engine.clean)
    totals: list[Tensor] = []
    twin = None
    for blend in blends:
        with torch.enable_grad():
            trace = engine.backend.trace(clean, Source(engine.twin.texts, engine.clean.texts, blend=blend))
        if blend == 0:
            twin = Activations(*([tensor.detach() for tensor in part] for part in trace.activations.parts[:3]))
        for index, gradient in enumerate(_gradients(trace, scaled(done, 1 / len(blends)))):
            if index < len(totals):
                totals[index] += gradient
            else:
                totals.append(widened(gradient))
    with torch.no_grad():
        twin = twin or _at(engine.backend.record(batch, engine.twin, clean), trace.places)
    changes = _sender_changes(engine, _at(clean, trace.places), twin)
    return trace.places, iter(totals), changes.div_(len(blends))


def _gradients(trace: Trace, done: Done) -> Iterator[Float[Tensor, "tokens inlets d"]]:
    with torch.enable_grad():
        gradients = trace.inlet_gradients()
        first = next(gradients)
    done(1)
    return chain([first], gradients)


@torch.no_grad()
def _sender_changes(engine: Engine, clean: Activations, twin: Activations) -> Float[Tensor, "tokens senders d"]:
    graph, (n_tokens, width) = engine.model.graph, clean.streams[0].shape
    changes = widened(clean.streams[0]).new_empty(n_tokens, len(graph.senders), width)
    for index, node in enumerate(graph.senders):
        stage = Stage(node.layer, node.kind)
        if node.kind != Kind.HEAD:
            changes[:, index] = (clean.output(stage) - twin.output(stage)).to(changes)
        elif node.head == 0:
            new, old = (engine.model.as_written(node.layer, run.output(stage)) for run in (clean, twin))
            change, weight = new - old, engine.model.output_weight(node.layer)
            changes[:, index : index + graph.n_heads] = torch.einsum("the,hed->thd", change, weight).to(changes)
    return changes


@torch.no_grad()
def _summed(
    engine: Engine,
    batch: Batch,
    places: Tensor,
    gradients: Iterator[Float[Tensor, "tokens inlets d"]],
    changes: Float[Tensor, "tokens senders d"],
    columns: Tensor,
    n_sums: int,
    done: Done,
) -> tuple[Tensor, Tensor, Tensor]:
    """A summary of the batch, with totals in place of means."""
    graph, first = engine.model.graph, 0
    totals = changes.new_empty(n_sums, graph.n_edges)
    kept = changes.new_empty(len(batch.indices), n_sums, len(columns))
    by_sender = changes.new_zeros(len(batch.indices), len(graph.senders))

    def stages() -> Iterator[tuple[Tensor, int]]:
        for layer in range(graph.n_layers):
            gradient = next(gradients)
            yield gradient[:, :-1], graph.n_feeding(head(layer, 0))
            yield gradient[:, -1:], graph.n_feeding(mlp(layer))
            done(1 / graph.n_layers)
        yield next(gradients), graph.n_feeding(LOGITS)

    for gradient, n_senders in stages():
        for inlets in gradient.to(changes).split(max(1, _AT_ONCE // (len(places) * n_senders)), dim=1):
            parts = inlets @ changes[:, :n_senders].mT
            sums = batch.sums_and_sizes(parts, places, n_sums > 1)
            by_sender[:, :n_senders] += sums[:, 0].sum(1)
            sums, last = sums.flatten(2), first + inlets.shape[1] * n_senders
            own = slice(*torch.searchsorted(columns, columns.new_tensor([first, last])).tolist())
            totals[:, first:last], kept[..., own] = sums.sum(0), sums[..., columns[own] - first]
            first = last
    return totals, kept, by_sender
