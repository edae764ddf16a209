"""A level says which units exist (its universe), and which of them a circuit claims."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from ..caveat import Caveat
from ..errors import InputError
from ..units.graph import Edge, Graph, Node, head
from ..units.sites import Member, Site, Unit
from .circuit import Circuit, LevelName, Role

Part = Literal["mlps", "edges", "others"]  # of a claim, besides its heads


class Pool(NamedTuple):
    """Some of a claim's heads or latents, and all that may take their place, themselves included."""

    claimed: Sequence[Member]
    candidates: Sequence[Member]


class Level(ABC):
    """N, R, F and the null are defined on a level alone, so a metric that uses only those serves every level."""

    name: LevelName
    unit: str  # what one of its units is called
    tests: tuple[Part, ...]

    @property
    def redrawn_units(self) -> str:
        """What to call the units in which random circuits differ."""
        return "heads"

    @abstractmethod
    def universe(self, graph: Graph) -> Sequence[Unit]:
        """The units that are ablated when a circuit runs alone. Whatever is outside it always runs."""

    def size(self, graph: Graph) -> int:
        return len(self.universe(graph))

    @abstractmethod
    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        """The circuit's units, in the model's order. Free ones are not among them."""

    @abstractmethod
    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        """The units of the universe that the circuit leaves running without claiming them."""

    @abstractmethod
    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        """Where these units of the circuit are said to act."""

    @abstractmethod
    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        """The sites to patch so that only these run, and the exceptions to that patch."""

    @abstractmethod
    def circuit_of(self, units: Iterable[Unit], name: str) -> Circuit:
        """The claim of these units."""

    def members(self, role: Role) -> Sequence[Member]:
        """The role's units are these, or the edges that leave them."""
        return role.nodes

    def depth(self, member: Member) -> tuple[int, int]:
        """Only one with less depth can affect another."""
        assert isinstance(member, Node)
        return member[:2]

    def layer(self, member: Member) -> int:
        return self.depth(member)[0]

    def connected(self, units: Iterable[Unit]) -> list[Unit]:
        """Without those that can have no effect when only these run."""
        return list(units)

    def redrawn(self, circuit: Circuit) -> Sequence[Member]:
        """Return the members that random circuits replace. Free ones are no part of the claim, so they stay."""
        return [node for node in circuit.heads if node not in circuit.free]

    def pools(self, circuit: Circuit, graph: Graph) -> Iterable[Pool]:
        """A head is replaced from its layer. A free head is no candidate, or the random circuit would claim fewer."""
        for layer, heads in groupby(self.redrawn(circuit), key=self.layer):
            candidates = (head(layer, index) for index in range(graph.n_heads))
            yield Pool(list(heads), [node for node in candidates if node not in circuit.free])

    def random_like(self, circuit: Circuit, graph: Graph, rng: random.Random) -> Circuit:
        """Draw one circuit of the null. Every way of filling the claim's places from their pools is equally likely."""
        stand_ins: dict[Member, Member] = {}
        for claimed, candidates in self.pools(circuit, graph):
            stand_ins |= zip(claimed, rng.sample(candidates, len(claimed)), strict=True)
        return self.with_stand_ins(circuit, stand_ins, graph)

    def stand_ins(self, circuit: Circuit, graph: Graph, rng: random.Random) -> dict[Member, Member]:
        """Map each member to a random one of its pool, from outside the circuit as long as there are any."""
        stand_ins: dict[Member, Member] = {}
        for claimed, candidates in self.pools(circuit, graph):
            shuffled = rng.sample(candidates, len(candidates))
            stand_ins |= zip(claimed, sorted(shuffled, key=set(claimed).__contains__), strict=False)
        return stand_ins

    def with_stand_ins(self, circuit: Circuit, stand_ins: Mapping[Member, Member], graph: Graph) -> Circuit:
        """Stand-ins take over the roles, positions, wiring and free edges of the members that they replace."""
        other = circuit.with_stand_ins(stand_ins)
        if not (free_edges := {unit for unit in circuit.free if isinstance(unit, Edge)}):
            return other

        def moved(edge: Edge) -> Edge:
            sender, receiver = (stand_ins.get(end, end) for end in edge[:2])
            assert isinstance(sender, Node) and isinstance(receiver, Node)
            return Edge(sender, receiver, edge.input)

        # A stand-in may have free edges of its own. They stay, but take nothing away from what it claims.
        claimed = set(map(moved, set(circuit.claimed_edges(graph)) - free_edges))
        free = sorted(set(map(moved, free_edges)) - claimed)
        return replace(other, free=(*(unit for unit in circuit.free if unit not in free_edges), *free))

    def why_no_null(self, circuit: Circuit, graph: Graph) -> str | None:
        """Say why no random circuit could differ from the claim, if none could."""
        if not (pools := list(self.pools(circuit, graph))):
            return f"Random circuits differ in their {self.redrawn_units}, and this claim has none."
        if any(len(candidates) > len(claimed) for claimed, candidates in pools):
            return None
        # With no outsider to draw, the members can still exchange their places.
        for one, other in (pair for pool in pools for pair in pairwise(pool.claimed)):
            if _places(self.with_stand_ins(circuit, {one: other, other: one}, graph)) != _places(circuit):
                return None
        return f"The claim holds all {self.redrawn_units} that could be drawn, so every random circuit is the claim."

    @abstractmethod
    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """Whether this unit keeps running at this level if the circuit lists it under `free:`."""

    def check_free(self, circuit: Circuit) -> None:
        for unit in circuit.free:
            if not self.can_spare(unit, circuit):
                raise InputError(
                    f"{unit} is listed under `free:`, but a test of {self.name} cannot leave it running by itself. "
                    f"List {self.name} there, or choose another --level."
                )

    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        """A warning for each part of the claim that lies outside the universe."""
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
        if circuit.latents:
            warnings["others"] = (
                f"The claim's {len(circuit.latents):,} neurons or features were not tested: this judges its "
                f"{self.name}. --level neurons or --level features tests them."
            )
        return {part: warning for part, warning in warnings.items() if part not in self.tests}

    def caveats(self, circuit: Circuit, graph: Graph) -> list[Caveat]:
        """List what may make the claim another at this level than its author meant."""
        return []


def _places(circuit: Circuit) -> tuple[object, ...]:
    """What a circuit claims, whatever the order of its lists."""
    return [set(role.members) for role in circuit.roles], set(circuit.edges), set(circuit.free)
