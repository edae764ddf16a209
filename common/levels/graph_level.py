"""What the levels `heads`, `nodes` and `edges` share: their members are nodes, which the graph's edges join."""

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby, islice
from typing import TYPE_CHECKING, Self

from ..caveat import Caveat
from ..circuits.circuit import Circuit, Pathway, Role
from ..errors import InputError, NotApplicable
from ..interventions import Source
from ..runs import Run, Selection
from ..settings import Settings
from ..stats.estimates import Sample
from ..units.graph import LOGITS, Edge, Graph, Kind, Node
from ..units.sites import Member
from . import edge_scores
from .level import Attributed, Level, Part
from .placements import Placements, Positions, relabelled
from .random_circuits import Pool

if TYPE_CHECKING:
    from ..engine.engine import Engine

_STAND_IN_TRIES = 64


class GraphLevel(Level):
    """Random circuits differ in their heads or, if a claim has none, in its MLPs' places. Pathways are edges."""

    is_of_graph = True
    _positions = Positions()

    @property
    def _ablated_kinds(self) -> set[Kind]:
        return {Kind.HEAD, Kind.MLP} if "mlps" in self.tests else {Kind.HEAD}

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        # If the heads and the embedding add up to the final stream, the model has no MLPs, so nothing is left out.
        if "mlps" in self.tests and not (engine.model.graph.mlps or engine.model.takes_edges(LOGITS)):
            raise InputError(f"The MLPs of {engine.model.name} cannot be patched. Use --level heads.")
        if "mlps" not in self.tests:
            return self, engine, []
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

    @property
    def redrawn_units(self) -> str:
        return "heads or MLPs" if "mlps" in self.tests else "heads"

    def redrawn(self, circuit: Circuit) -> Sequence[Member]:
        return self._moving_mlps(circuit) or _claimed(circuit.heads, circuit)

    def _moving_mlps(self, circuit: Circuit) -> list[Node]:
        """Heads alone give enough random circuits, so MLPs move only in a claim that has none."""
        moves = "mlps" in self.tests and not _claimed(circuit.heads, circuit)
        return _claimed(circuit.mlps, circuit) if moves else []

    def pools(self, circuit: Circuit, graph: Graph) -> Iterable[Pool]:
        """A head is replaced from its mixer. A free head is no candidate, or the random circuit would claim fewer."""
        for mixer, heads in groupby(_claimed(circuit.heads, circuit), key=graph.component_of.__getitem__):
            candidates = (node for node in graph.heads_in(mixer.layer) if graph.component_of[node] is mixer)
            yield Pool(list(heads), [node for node in candidates if node not in circuit.free])

    def random_like(self, circuit: Circuit, graph: Graph, rng: random.Random) -> Circuit:
        if not self._moving_mlps(circuit):
            return super().random_like(circuit, graph, rng)
        return next(self._placed(circuit, graph, rng))

    def random_circuits(self, circuit: Circuit, graph: Graph, rng: random.Random) -> Iterator[Circuit]:
        """MLPs have few placements, so each comes once, and the claim's own does not."""
        if not self._moving_mlps(circuit):
            return super().random_circuits(circuit, graph, rng)
        return (other for other in self._placed(circuit, graph, rng) if other is not circuit)

    def _placed(self, circuit: Circuit, graph: Graph, rng: random.Random) -> Iterator[Circuit]:
        for stand_ins, labels in Placements(circuit, self.redrawn(circuit), graph, self._positions).shuffled(rng):
            yield relabelled(self.with_stand_ins(circuit, stand_ins, graph), labels) if stand_ins or labels else circuit

    def count_if_few(self, circuit: Circuit, graph: Graph, most: int) -> int | None:
        if not self._moving_mlps(circuit):
            return None
        count = len(list(islice(self.random_circuits(circuit, graph, random.Random(0)), most + 1)))
        return count if count <= most else None

    def stand_ins(
        self, circuit: Circuit, graph: Graph, rng: random.Random, only: Collection[Member] | None = None
    ) -> dict[Member, Member]:
        """Stand-ins for MLPs keep the positions, and are the random placement that shares the fewest with the claim."""
        if not (mlps := self._moving_mlps(circuit)):
            return super().stand_ins(circuit, graph, rng, only)
        moving = set[Member](mlps if only is None else only).intersection(mlps)
        placements = Placements(circuit, moving, graph, self._positions)
        draws = (placements.draw_layers(rng) for _ in range(_STAND_IN_TRIES))
        best = min(draws, key=lambda draw: len(moving.intersection(draw.values())))
        return {} if moving == set(best.values()) else best

    def why_no_null(self, circuit: Circuit, graph: Graph) -> str | None:
        if not self._moving_mlps(circuit):
            return super().why_no_null(circuit, graph)
        if self.count_if_few(circuit, graph, 0) is None:
            return None
        return "The claim's MLPs fit in no other layers or positions, so every random circuit is the claim."

    def outputs(self, run: Run, members: Sequence[Member], at: str) -> Sample:
        from ..engine.backend import Watch
        from ..engine.readings.nodes import outputs

        heads = [as_node(member).head for member in members]
        of_layer = run.selection.read(outputs, run.intervention, Watch(as_node(members[0]).vector, at))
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

    def among_peers(self, selection: Selection, circuit: Circuit, at: Source) -> Attributed:
        selection.engine.model.require_edges()
        if not (edges := self.claimed_edges(circuit, selection.graph)):
            raise NotApplicable("The circuit has no edges. Add a head from another layer, or a pathway to the logits.")
        means, columns, kinds, weights = edge_scores.among_peers(selection, at, edges)
        return Attributed("edge", means, dict(zip(edges, columns.tolist(), strict=True)), kinds, weights)


def as_node(unit: object) -> Node:
    assert isinstance(unit, Node)
    return unit


def _claimed(nodes: Iterable[Node], circuit: Circuit) -> list[Node]:
    """Free nodes are no part of the claim, so they stay."""
    return [node for node in nodes if node not in circuit.free]


def _corrupted(clean: Run, twin: Run, circuit: Circuit, edges: Iterable[Edge]) -> Run:
    return clean.patch(circuit.edge_sites(edges), twin)
