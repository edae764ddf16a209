"""What the levels `heads`, `nodes` and `edges` share: their members are nodes, which the graph's edges join."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby
from typing import TYPE_CHECKING, Self

from ..caveat import Caveat
from ..circuits.circuit import Circuit, Pathway, Role
from ..errors import InputError, NotApplicable
from ..interventions import Source
from ..runs import Run
from ..settings import Settings
from ..stats.estimates import Sample
from ..units.graph import LOGITS, Edge, Graph, Kind, Node
from ..units.sites import Member
from . import edge_scores
from .level import Level, Part
from .placements import Placed, Positions
from .random_circuits import Pool, RandomCircuits
from .ranking import Attributed, Ranking

if TYPE_CHECKING:
    from ..engine.engine import Engine


class GraphLevel(Level):
    """Random circuits differ in their heads, or else in the places of mixers or MLPs. Pathways are edges."""

    is_of_graph = True
    _positions = Positions()

    @property
    def _ablated_kinds(self) -> set[Kind]:
        return {Kind.HEAD, Kind.MLP} if "mlps" in self.tests else {Kind.HEAD}

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        # If the heads and the embedding add up to the final stream, the model has no MLPs, so nothing is left out.
        if "mlps" in self.tests and not (engine.model.graph.mlps or engine.model.takes_edges(LOGITS)):
            raise InputError(f"The MLPs of {engine.model.name} cannot be patched. Use --level heads.")
        level = copy(self)
        level._positions = Positions(engine.examples, engine.model.first_felt)
        return level, engine, []

    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        warnings: dict[Part, str] = {}
        if circuit.mlps:
            warnings["mlps"] = (
                f"The claim's MLPs ({' '.join(map(str, circuit.mlps))}) were not tested: this judges its heads, and "
                "would be the same for any other MLPs. --level nodes tests them."
            )
        if circuit.edges:
            warnings["edges"] = (
                f"The claim's {len(circuit.edges)} edges were not tested: this judges the {self.unit}s that they join, "
                "each with all its inputs and outputs. --level edges tests them."
            )
        if kinds := " or ".join(dict.fromkeys(latent.key() for latent in circuit.latents)):
            warnings["others"] = (
                f"The claim's {len(circuit.latents):,} {kinds} were not tested: this judges its {self.name}. "
                f"--level {kinds} tests them."
            )
        return {part: warning for part, warning in warnings.items() if part not in self.tests}

    def members(self, role: Role) -> Sequence[Member]:
        return role.nodes

    def depth(self, member: Member) -> tuple[int, int]:
        return as_node(member)[:2]

    def feeds(self, sender: Member, receiver: Member, graph: Graph) -> bool:
        return graph.feeds(as_node(sender), as_node(receiver))

    def null(self, circuit: Circuit, graph: Graph) -> RandomCircuits:
        """Heads that share a mixer give enough random circuits. Other nodes move only in a claim that has none."""
        heads, mlps = (_claimed(nodes, circuit) for nodes in (circuit.heads, circuit.mlps))
        called = "heads or MLPs" if "mlps" in self.tests else "heads"
        if all(map(graph.is_whole_component, heads)) and (moving := heads or mlps * ("mlps" in self.tests)):
            return Placed(circuit, graph, "mixers" if heads else "MLPs", moving, positions=self._positions)

        def pools() -> Iterator[Pool]:
            """A head is replaced from its mixer. A free head is no candidate, or a random circuit would claim fewer."""
            for mixer, own in groupby(heads, key=graph.component_of.__getitem__):
                candidates = (node for node in graph.heads_in(mixer.layer) if graph.component_of[node] is mixer)
                yield Pool(list(own), _claimed(candidates, circuit))

        return RandomCircuits(circuit, graph, called, heads, pools)

    def outputs(self, run: Run, members: Sequence[Member], at: str) -> Sample:
        from ..engine.readings.nodes import outputs

        heads = [as_node(member).head for member in members]
        of_layer = run.selection.read(outputs, run.intervention, as_node(members[0]).vector, at)
        return of_layer.map(lambda values: values[:, heads].reshape(len(values), -1))

    def with_pathways_corrupted(self, clean: Run, twin: Run, circuit: Circuit, pathways: Sequence[Pathway]) -> Run:
        edges = (edge for pathway in pathways for edge in circuit.pathway_edges(pathway, clean.selection.graph))
        return _corrupted(clean, twin, circuit, edges)

    def with_wiring_corrupted(self, clean: Run, twin: Run, circuit: Circuit) -> tuple[Run, Sequence[Pathway], str]:
        edges = [edge for edge in self.claimed_edges(circuit, clean.selection.graph) if edge.receiver != LOGITS]
        if not edges:
            raise NotApplicable("No edge is claimed inside the circuit. Add a head from another layer, or a pathway.")
        return _corrupted(clean, twin, circuit, edges), circuit.pathways, f"{len(edges)} edges"

    def feeding_pairs(
        self, circuit: Circuit, graph: Graph, few: Callable[[Sequence[Member]], Sequence[Member]]
    ) -> list[tuple[Member, Member]]:
        edges = self.claimed_edges(circuit, graph)
        return [(one, other) for one, other, _ in edges if {one.kind, other.kind} <= self._ablated_kinds]

    def direct_writers(self, circuit: Circuit, graph: Graph) -> Sequence[Node]:
        return circuit.nodes


class GraphRanking(Ranking[GraphLevel]):
    """A claim is ranked by its edges, whichever its level."""

    def among_peers(self, at: Source) -> Attributed:
        self.selection.engine.model.require_edges()
        if not (edges := self.level.claimed_edges(self.circuit, self.selection.graph)):
            raise NotApplicable("The circuit has no edges. Add a head from another layer, or a pathway to the logits.")
        means, columns, kinds, weights = edge_scores.among_peers(self.selection, at, edges)
        return Attributed("edge", means, dict(zip(edges, columns.tolist(), strict=True)), kinds, weights)


def as_node(unit: object) -> Node:
    assert isinstance(unit, Node)
    return unit


def _claimed(nodes: Iterable[Node], circuit: Circuit) -> list[Node]:
    """Free nodes are no part of the claim, so they stay."""
    return [node for node in nodes if node not in circuit.free]


def _corrupted(clean: Run, twin: Run, circuit: Circuit, edges: Iterable[Edge]) -> Run:
    return clean.patch(circuit.edge_sites(edges), twin)
