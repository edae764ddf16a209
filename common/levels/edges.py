"""The level `edges`."""

import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from ..caveat import Caveat
from ..circuits.circuit import OUTPUT, Circuit, nodes_of
from ..errors import InputError, NotApplicable
from ..runs import Selection
from ..settings import Settings
from ..stats.arithmetic import Array
from ..units.graph import EMBED, EVERY_EDGE, LOGITS, Edge, Graph, Node, inputs_of
from ..units.sites import Member, Site, Unit
from .edge_scores import mean_scores, strongest_edges
from .graph_level import GraphLevel, GraphRanking
from .ranking import Kinship

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..engine.gradients.trace import Gradient

_MOST_LISTED = 4_000_000  # edges


class EdgeLevel(GraphLevel):
    """Connections from the embedding, a head or an MLP to a later head's query, key or value, an MLP or the logits.

    An edge that is kept carries its sender's live output.
    """

    name = "edges"
    unit = "edge"
    tests = ("mlps", "edges")
    grouped_with = ", each with its sender"

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        found = super().set_up(engine, circuit, settings)
        if not engine.model.has_edges:
            raise InputError(f"{engine.model.why_no_edges} Use --level nodes or --level heads.")
        return found

    def as_tested(self, circuit: Circuit, graph: Graph) -> Circuit:
        return circuit.wired(graph)

    def universe(self, graph: Graph) -> Sequence[Unit]:
        if graph.n_edges > _MOST_LISTED:
            raise NotApplicable(f"This lists all {graph.n_edges:,} edges of the model. The limit is {_MOST_LISTED:,}.")
        return graph.every_edge

    def size(self, graph: Graph) -> int:
        return graph.n_edges

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        free = set(self.free(circuit, graph))
        return [edge for edge in circuit.claimed_edges(graph) if edge not in free]

    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        return circuit.free_edges(graph)

    def added_sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        return self.sites(circuit, units)

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        return circuit.edge_sites(_edges(units))

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        return [Site(EVERY_EDGE)], list(spared)

    def circuit_of(self, units: Iterable[Unit], name: str) -> Circuit:
        return Circuit.of_edges(_edges(units), name)

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        return isinstance(unit, Edge | Node)

    def connected(self, units: Iterable[Unit]) -> list[Unit]:
        """Keep the edges that lie on a path from the embedding to the logits."""
        edges, reached, leading = sorted(_edges(units)), {EMBED}, {LOGITS}
        for sender, receiver, _ in edges:
            if sender in reached:
                reached.add(receiver)
        for sender, receiver, _ in reversed(edges):
            if receiver in leading:
                leading.add(sender)
        return [edge for edge in edges if edge.sender in reached and edge.receiver in leading]

    def caveats(self, circuit: Circuit, graph: Graph) -> list[Caveat]:
        claimed, found = self.claimed(circuit, graph), []
        if not set(claimed).intersection(self.connected([*claimed, *self.free(circuit, graph)])):
            text = (
                "No path of claimed edges leads from the embedding to the logits, so alone they can keep nothing. "
                "Claim the edges that feed them, list those under `free:`, or use --level nodes or --level heads."
            )
            found.append(Caveat("disconnected", text))
        if loose := sorted(set(circuit.nodes) - nodes_of(circuit.claimed_edges(graph))):
            text = f"The claim's nodes {' '.join(map(str, loose))} were not tested: they have no claimed edge."
            found.append(Caveat("untested_parts", text))
        return found

    def revised(self, circuit: Circuit, units: Collection[Unit], graph: Graph) -> tuple[Circuit, set[Member]]:
        joined = nodes_of(edges := sorted(set(_edges(units))))
        roles = (role.listing(joined.intersection(role.nodes).union(role.latents)) for role in circuit.roles)
        revised = replace(circuit, roles=tuple(roles), edges=tuple(edges), pathways=())
        return revised, {node for node in joined if node not in circuit.nodes}

    def direct_writers(self, circuit: Circuit, graph: Graph) -> Sequence[Node]:
        return [edge.sender for edge in self.claimed_edges(circuit, graph) if edge.receiver == LOGITS]

    def random_addition(
        self, outside: Sequence[Unit], inside: Collection[Unit], graph: Graph, rng: random.Random
    ) -> list[Unit]:
        """An edge needs a whole path, so this gives the outside edges of a random one."""
        added: list[Unit] = []
        while not added:
            receiver = LOGITS
            while receiver != EMBED:
                sender = rng.choice(graph.senders[: graph.n_feeding(receiver)])
                edge, receiver = Edge(sender, receiver, rng.choice(inputs_of(receiver))), sender
                added += [] if edge in inside else [edge]
        return added

    def ranking(self, selection: Selection, circuit: Circuit) -> "EdgeRanking":
        return EdgeRanking(self, selection, circuit)


class EdgeRanking(GraphRanking):
    """Of very many edges, it ranks only the strongest."""

    def attributions(self, gradient: "Gradient") -> tuple[Sequence[Unit], Array]:
        return strongest_edges(self.selection, gradient)

    def claim_attributions(self) -> Array:
        columns = list(
            map(self.selection.graph.edge_index, self.level.claimed_edges(self.circuit, self.selection.graph))
        )
        return mean_scores(self.selection, self.selection.engine.twin)[columns]

    def kinship(self, unit: Unit) -> Kinship:
        """An edge feeds its receiver's role, and is like its sender's."""
        role_of = {node: role.name for role in reversed(self.circuit.roles) for node in role.nodes} | {LOGITS: OUTPUT}
        ((sender, receiver, _),) = _edges([unit])
        return Kinship(role_of.get(receiver), role_of.get(sender))


def _edges(units: Iterable[Unit]) -> list[Edge]:
    return [unit for unit in units if isinstance(unit, Edge)]
