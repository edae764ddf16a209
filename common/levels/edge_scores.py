"""Edge attributions within a fixed memory: a mean for every edge, and a value for each prompt for only some.

A model of 80 layers with 64 heads has 39 million edges. GPT-2's 32,491 are all kept.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import NonFinite
from ..interventions import Source
from ..memo import remembered
from ..prompts.prompts import Rows
from ..runs import Selection
from ..stats.arithmetic import Array
from ..stats.estimates import Estimate, Sample
from ..units.graph import LOGITS, QKV, Edge, Graph, Kind

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..engine.gradients.edges import EdgeSummary
    from ..engine.gradients.trace import Gradient

MOST_KEPT = 2**17  # edges
_OF_EACH_KIND = 2**13


class Peers(NamedTuple):
    """The claimed edges among those that they are ranked against: all, or a sample of each kind."""

    means: Estimate  # by signed or absolute, and column
    claimed: Array  # columns
    kinds: Array
    weights: Array | None = None  # how many of the model's edges each column stands for


def mean_scores(selection: Selection, gradient: "Gradient") -> Array:
    """Return the signed mean attribution of every edge."""
    return np.asarray(_passes(selection.engine, selection.rows, gradient).any().means[0])


def sender_scores(selection: Selection, gradient: "Gradient") -> Array:
    """For each prompt and sender, return the summed attribution of its outgoing edges."""
    return _passes(selection.engine, selection.rows, gradient).any().by_sender


def strongest_edges(selection: Selection, gradient: "Gradient") -> tuple[Sequence[Edge], Array]:
    """Return all edges, or as many as are kept, in the model's order and with each prompt's scores."""
    graph, passes = selection.graph, _passes(selection.engine, selection.rows, gradient)
    if graph.n_edges <= MOST_KEPT:
        return graph.every_edge, passes.any().kept[:, 0]
    columns = np.sort(np.argpartition(abs(passes.any().means[0]), -MOST_KEPT)[-MOST_KEPT:])
    return list(map(graph.edge_at, columns.tolist())), passes.keeping(columns).kept[:, 0]


def among_peers(selection: Selection, at: Source, edges: Sequence[Edge]) -> Peers:
    graph, passes = selection.graph, _passes(selection.engine, selection.rows, at)
    claimed = np.array(list(map(graph.edge_index, edges)))
    if graph.n_edges <= MOST_KEPT:
        return Peers(Sample(selection, lambda: passes.any().kept).mean(), claimed, _kinds(selection.engine))
    sampled, weights = _sample(selection.engine, selection.seed)
    columns = np.union1d(sampled, claimed)
    of_columns = np.zeros(len(columns))
    of_columns[np.searchsorted(columns, sampled)] = weights
    drawn = Sample(selection, lambda: passes.keeping(columns).kept).mean()

    def means(draws: slice) -> Array:
        """The null needs only the value, and so no pass for each random circuit's edges."""
        return passes.any(columns).means[None, :, columns] if draws == slice(0, 1) else drawn.at(draws)

    kinds = _kinds(selection.engine)[columns]
    return Peers(Estimate(means, drawn.n), np.searchsorted(columns, claimed), kinds, of_columns)


class _Passes:
    """Holds the last summary, and makes another only for other columns."""

    def __init__(self, engine: "Engine", rows: Rows, gradient: "Gradient") -> None:
        self._arguments, self._last = (engine, rows, gradient), list[tuple[Array, "EdgeSummary"]]()
        n_edges = engine.model.graph.n_edges
        self._usual = np.arange(n_edges if n_edges <= MOST_KEPT else 0)

    def any(self, preferred: Array | None = None) -> "EdgeSummary":
        return self._last[0][1] if self._last else self.keeping(self._usual if preferred is None else preferred)

    def keeping(self, columns: Array) -> "EdgeSummary":
        from ..engine.gradients.edges import edge_summary

        if not (self._last and np.array_equal(self._last[0][0], columns)):
            self._last.clear()
            summary = edge_summary(*self._arguments, columns)
            if not np.isfinite(summary.by_sender).all():
                raise NonFinite
            self._last.append((columns, summary))
        return self._last[0][1]


@remembered
def _passes(engine: "Engine", rows: Rows, gradient: "Gradient") -> _Passes:
    return _Passes(engine, rows, gradient)


@remembered
def _sample(engine: "Engine", seed: int) -> tuple[Array, Array]:
    """Draw edges of each kind, and say how many each stands for."""
    kinds, rng, sampled, weights = _kinds(engine), np.random.default_rng(seed), [], []
    for kind in range(kinds.max() + 1):
        if len(every := np.flatnonzero(kinds == kind)):
            sampled.append(rng.choice(every, count := min(len(every), _OF_EACH_KIND), replace=False))
            weights.append(np.full(count, len(every) / count))
    return np.concatenate(sampled), np.concatenate(weights)


@remembered
def _kinds(engine: "Engine") -> Array:
    """Edges are of one kind if their senders are of one kind and so are the inputs that they enter."""
    graph: Graph = engine.model.graph
    senders = np.array([node.kind for node in graph.senders], np.int8)
    input_kinds = (QKV.index(name) if name in QKV else 3 + (node == LOGITS) for node, name in graph.inputs)
    counts = (graph.n_feeding(node) for node, _ in graph.inputs)
    return np.concatenate([senders[:n] + len(Kind) * kind for kind, n in zip(input_kinds, counts, strict=True)])
