"""The levels `nodes` and `heads`."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np

from ..circuits.circuit import OUTPUT, UNASSIGNED, Circuit, Role
from ..errors import NotApplicable
from ..runs import Run, Selection
from ..stats.arithmetic import Array
from ..units.graph import LOGITS, Edge, Graph, Kind, Node, inputs_of
from ..units.sites import Member, Site, Unit
from .edge_scores import mean_scores, sender_scores
from .graph_level import GraphLevel, GraphRanking, as_node
from .level import Part
from .ranking import IG_BLENDS, Kinship

if TYPE_CHECKING:
    from ..engine.gradients.trace import Gradient

_ALIKE = 0.5  # a cosine
_EDGE_MASS = 0.9  # the edges that discovery claims hold this share of the attribution inside the circuit


class NodeLevel(GraphLevel):
    """Heads and MLPs. The embedding is never ablated."""

    name = "nodes"
    unit = "node"
    tests: ClassVar[tuple[Part, ...]] = ("mlps",)
    has_few_units = True

    def universe(self, graph: Graph) -> Sequence[Node]:
        return graph.senders[1:]

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        return [node for node in circuit.nodes if node.kind in self._ablated_kinds and node not in circuit.free]

    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        return [unit for unit in circuit.free if unit in self.universe(graph)]

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        return circuit.sites(units)

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        whole = {site.unit for site in spared if site.at is None}
        ablated = [site for site in _whole_sites(self.universe(graph)) if site.unit not in whole]
        return ablated, [site for site in spared if site.unit not in whole]

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """An edge runs only if the nodes at both of its ends do."""
        if not isinstance(unit, Edge):
            return isinstance(unit, Node)
        return all(end.kind not in self._ablated_kinds or end in (*circuit.nodes, *circuit.free) for end in unit[:2])

    def ranking(self, selection: Selection, circuit: Circuit) -> "NodeRanking":
        return NodeRanking(self, selection, circuit)


class HeadLevel(NodeLevel):
    """The heads of attention and of other mixers. The MLPs and the embedding are never ablated."""

    name = "heads"
    unit = "head"
    tests = ()
    proposes_roles = True
    most_listed = math.inf

    def universe(self, graph: Graph) -> Sequence[Node]:
        return graph.heads

    def attached(self, role: Role) -> Sequence[Member]:
        return [node for node in role.nodes if node.kind == Kind.MLP]


class NodeRanking(GraphRanking):
    """Ranks heads, or heads and MLPs."""

    def attributions(self, gradient: "Gradient") -> tuple[Sequence[Unit], Array]:
        """A node's attribution is the sum of those of its outgoing edges, which other parts of a search need too."""
        from ..engine.gradients.latents import cell_attributions

        universe, columns = (
            cast(Sequence[Node], self.level.universe(self.selection.graph)),
            {node: n for n, node in enumerate(self.selection.graph.senders)},
        )
        if self.selection.engine.model.has_edges:
            return universe, sender_scores(self.selection, gradient)[:, [columns[node] for node in universe]]
        kinds = {node.kind for node in universe}
        cells = {kind: self.selection.read(cell_attributions, kind, (None,), gradient).values for kind in kinds}
        return universe, np.stack([cells[kind][:, layer, 0, index] for layer, kind, index in universe], axis=1)

    def switches(self, run: Run) -> dict[Unit, Array]:
        from ..engine.gradients.latents import switch_attributions

        universe = cast(Sequence[Node], self.level.universe(run.selection.graph))
        with suppress(NotApplicable):  # the score has no gradient
            points = tuple(dict.fromkeys(node.vector for node in universe))
            found = run.selection.read(switch_attributions, run.intervention, points)
            return dict(zip(universe, found.values.mean(0).T, strict=True))
        return {}

    def kinship(self, unit: Unit) -> Kinship:
        """The node's outgoing edges say which role gets most from it, and whose edges go to the same inputs."""
        graph, roles = self.selection.graph, {role.name: role.nodes for role in self.circuit.roles if role.nodes}
        receivers = roles | {OUTPUT: (LOGITS,)}
        inputs = [(name, node, one) for name, own in receivers.items() for node in own for one in inputs_of(node)]
        try:
            scores = mean_scores(self.selection, IG_BLENDS)
        except NotApplicable:
            return Kinship()

        def sent(senders: Sequence[Node]) -> Array:
            into = ([Edge(sender, node, one) for sender in senders] for _, node, one in inputs)
            return np.array([sum(scores[graph.edge_index(edge)] for edge in own if edge in graph) for own in into])

        own = sent([as_node(unit)])
        totals = {name: abs(own[[entered[0] == name for entered in inputs]].sum()) for name in receivers}
        likeness = {name: _cosine(own, sent(nodes)) for name, nodes in roles.items()}
        likest = max(likeness, key=likeness.__getitem__)
        resembles = likest if likeness[likest] > _ALIKE and likest != UNASSIGNED else None
        return Kinship(max(totals, key=totals.__getitem__), resembles)

    def with_found_edges(self) -> tuple[Circuit, Array | None]:
        try:
            graph, scores, strongest = self.selection.graph, mean_scores(self.selection, IG_BLENDS), list[Edge]()
        except NotApplicable:  # the model has no edges, or the score no gradient
            return self.circuit, None
        # Edges into the logits are far stronger than the others, and would crowd them out.
        for edges in (self.circuit.inner_edges(graph), [Edge(head, LOGITS) for head in self.circuit.heads]):
            sizes = np.abs(scores[[graph.edge_index(edge) for edge in edges]])
            order = np.argsort(-sizes, kind="stable")
            before = np.cumsum(sizes[order]) - sizes[order]
            strongest += [edges[index] for index in order[(before < _EDGE_MASS * sizes.sum()) & (sizes[order] > 1e-6)]]
        return replace(self.circuit, edges=tuple(sorted(strongest))), scores


@lru_cache(maxsize=4)
def _whole_sites(universe: Sequence[Node]) -> list[Site]:
    return list(map(Site, universe))


def _cosine(one: Array, other: Array) -> float:
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) or 1))
