"""The one sampler of random circuits. A level says only which members are redrawn, and from which pools."""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..circuits.circuit import Circuit
from ..units.graph import Edge, Graph, Node
from ..units.sites import Member, Unit


class Pool(NamedTuple):
    """Some of a claim's heads or latents, and all that may take their place, themselves included."""

    claimed: Sequence[Member]
    candidates: Sequence[Member]


@dataclass(frozen=True, eq=False)
class RandomCircuits:
    """The null of one claim."""

    circuit: Circuit
    graph: Graph
    called: str  # what the units in which random circuits differ are called
    redrawn: Sequence[Member]  # in an order that does not depend on their spelling
    find_pools: Callable[[], Iterator[Pool]] = lambda: iter(())

    @cached_property
    def _pools(self) -> list[Pool]:
        return list(self.find_pools())

    def seed_of(self, units: Sequence[Unit]) -> str:
        """Return the text from which a claim of these units draws its random circuits."""
        return " ".join(map(str, units))

    def draw(self, rng: random.Random) -> Circuit:
        """Draw one circuit of the null. Every way of filling the claim's places from their pools is equally likely."""
        stand_ins: dict[Member, Member] = {}
        for claimed, candidates in self._pools:
            stand_ins |= zip(claimed, rng.sample(candidates, len(claimed)), strict=True)
        return self.with_stand_ins(stand_ins)

    def draws(self, rng: random.Random) -> Iterator[Circuit]:
        """Draw the circuits of the null, one after another. They end only if `count_if_few` can count them."""
        while True:
            yield self.draw(rng)

    def count_if_few(self, most: int) -> int | None:
        """Return the number of random circuits, if they end after at most so many."""
        return None

    def stand_ins(self, rng: random.Random, only: Collection[Member] | None = None) -> dict[Member, Member]:
        """Map each member, or only these, to a random one of its pool, from outside the circuit if there are any."""
        stand_ins: dict[Member, Member] = {}
        for claimed, candidates in self._pools:
            shuffled = rng.sample(candidates, len(candidates))
            stand_ins |= zip(claimed, sorted(shuffled, key=set(claimed).__contains__), strict=False)
        return stand_ins if only is None else {one: stand_ins[one] for one in only if one in stand_ins}

    def with_stand_ins(self, stand_ins: Mapping[Member, Member]) -> Circuit:
        """Stand-ins take over the roles, positions, wiring and free edges of the members that they replace."""
        circuit, other = self.circuit, self.circuit.with_stand_ins(stand_ins)
        if not (free_edges := {unit for unit in circuit.free if isinstance(unit, Edge)}):
            return other

        def moved(edge: Edge) -> Edge:
            sender, receiver = (stand_ins.get(end, end) for end in edge[:2])
            assert isinstance(sender, Node) and isinstance(receiver, Node)
            return Edge(sender, receiver, edge.input)

        # A stand-in may have free edges of its own. They stay, but take nothing away from what it claims.
        claimed = set(map(moved, set(circuit.claimed_edges(self.graph)) - free_edges))
        free = sorted(set(map(moved, free_edges)) - claimed)
        return replace(other, free=(*(unit for unit in circuit.free if unit not in free_edges), *free))

    def why_none(self) -> str | None:
        """Say why no random circuit could differ from the claim, if none could."""
        if not (pools := self._pools):
            return f"Random circuits differ in their {self.called}, and this claim has none."
        if any(len(candidates) > len(claimed) for claimed, candidates in pools):
            return None
        # With no outsider to draw, the members can still exchange their places.
        for one, other in (pair for pool in pools for pair in pairwise(pool.claimed)):
            if _places(self.with_stand_ins({one: other, other: one})) != _places(self.circuit):
                return None
        return f"The claim holds all {self.called} that could be drawn, so every random circuit is the claim."


def _places(circuit: Circuit) -> tuple[object, ...]:
    """Return what a circuit claims, whatever the order of its lists."""
    return [set(role.members) for role in circuit.roles], set(circuit.edges), set(circuit.free)
