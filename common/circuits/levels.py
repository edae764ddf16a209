"""The levels of a model's graph, and which level a claim is tested at."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from ..caveat import Caveat
from ..errors import NotApplicable
from ..units.graph import EMBED, EVERY_EDGE, LOGITS, Edge, Graph, Kind, Node
from ..units.latents import Feature
from ..units.sites import Site, Unit
from .circuit import Circuit, LevelName, nodes_of
from .latent_levels import FEATURES, NEURONS
from .level import Level, Part

_MOST_LISTED = 4_000_000  # edges


class NodeLevel(Level):
    """Heads and MLPs. The embedding is never ablated."""

    name: LevelName = "nodes"
    unit = "node"
    tests: tuple[Part, ...] = ("mlps",)

    def universe(self, graph: Graph) -> Sequence[Unit]:
        return graph.senders[1:]

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        nodes = circuit.nodes if "mlps" in self.tests else circuit.heads
        return [node for node in nodes if node not in circuit.free]

    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        return [unit for unit in circuit.free if unit in self.universe(graph)]

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        return circuit.sites(units)

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        whole = {site.unit for site in spared if site.at is None}
        ablated = [site for site in _whole_sites(self, graph) if site.unit not in whole]
        return ablated, [site for site in spared if site.unit not in whole]

    def circuit_of(self, units: Iterable[Unit], name: str) -> Circuit:
        return replace(Circuit.of((unit for unit in units if isinstance(unit, Node)), name), level=self.name)

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """An edge runs only if the nodes at both of its ends do."""
        if not isinstance(unit, Edge):
            return isinstance(unit, Node)
        ablatable = (Kind.HEAD, Kind.MLP) if "mlps" in self.tests else (Kind.HEAD,)
        return all(end.kind not in ablatable or end in circuit.nodes or end in circuit.free for end in unit[:2])


class HeadLevel(NodeLevel):
    """Attention heads. MLPs are never ablated either."""

    name = "heads"
    unit = "head"
    tests = ()

    def universe(self, graph: Graph) -> Sequence[Unit]:
        return graph.heads


class EdgeLevel(Level):
    """From a sender to one input of a receiver. A kept edge carries what its sender gives in that same run."""

    name = "edges"
    unit = "edge"
    tests = ("mlps", "edges")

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
        """A free node keeps all its edges."""
        return sorted(
            {
                *_edges(circuit.free),
                *(e for unit in circuit.free if isinstance(unit, Node) for e in graph.edges_of(unit)),
            }
        )

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        return circuit.edge_sites(_edges(units))

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        return [Site(EVERY_EDGE)], list(spared)

    def circuit_of(self, units: Iterable[Unit], name: str) -> Circuit:
        return Circuit.of_edges(_edges(units), name)

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        return isinstance(unit, Edge | Node)

    def connected(self, units: Iterable[Unit]) -> list[Unit]:
        """The edges that lie on a path from the embedding to the logits."""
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


@cache
def _whole_sites(level: Level, graph: Graph) -> list[Site]:
    return list(map(Site, level.universe(graph)))


def _edges(units: Iterable[Unit]) -> list[Edge]:
    return [unit for unit in units if isinstance(unit, Edge)]


HEADS, NODES, EDGES = HeadLevel(), NodeLevel(), EdgeLevel()
LEVELS: dict[str, Level] = {level.name: level for level in (HEADS, NODES, EDGES, NEURONS, FEATURES)}


def level_for(circuit: Circuit, asked: str = "auto") -> Level:
    """The one that is asked for, or else the claim's own."""
    if named := LEVELS.get(asked) or LEVELS.get(circuit.level or ""):
        return named
    if circuit.latents:
        return FEATURES if any(isinstance(latent, Feature) for latent in circuit.latents) else NEURONS
    return NODES if circuit.mlps else HEADS
