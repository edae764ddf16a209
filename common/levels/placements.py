"""The random circuits of a claim with no heads, which put its MLPs in other layers and at other positions.

A placement keeps the order of the claim's MLPs, so its wiring still points forwards. It also keeps which of them are
neighbours, since neighbouring layers often stand in for each other. Positions move by the same rule. Every placement
thus has the same placements as the claim, which makes the test exact. Mixers that are one head, as in Mamba, move as
MLPs do.
"""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise
from math import comb, prod
from typing import Generic, TypeVar, cast

from ..circuits.circuit import Circuit, nodes_of
from ..prompts.pairs import Example
from ..prompts.positions import aligned_positions, reachable
from ..units.graph import LOGITS, Edge, Graph, Node
from ..units.sites import Member
from .random_circuits import RandomCircuits

_STAND_IN_TRIES = 64

T = TypeVar("T")
Spans = tuple[range | None, ...]  # the tokens of a label in each prompt


@dataclass(frozen=True)
class Positions:
    """What random circuits need to know of the prompts."""

    examples: Sequence[Example] = ()
    first_felt: Callable[[int], int] = int

    @cached_property
    def candidates(self) -> Mapping[Spans, str]:
        """The single tokens that all prompts share and at which a patch can have an effect, in text order."""
        shared = aligned_positions(self.examples, spans=True) if self.examples else []
        labels = reachable(self.examples, shared, self.first_felt)
        return {self.spans(label): label for label in labels if not self.examples[0].clean.is_wide(label)}

    def spans(self, label: str) -> Spans:
        return tuple(example.clean.span(label) for example in self.examples)

    def candidate(self, label: str) -> str | None:
        """Return the candidate that a label means, however it is spelt."""
        return self.candidates.get(self.spans(label))

    def is_scored(self, label: str) -> bool:
        texts = (example.clean for example in self.examples)
        return any(text.position(label) == text.position(text.scored_at) for text in texts)


@dataclass(frozen=True)
class _Row(Generic[T]):
    """Some claimed layers or positions, among all that may take their place. Both are in order."""

    claimed: Sequence[T]
    candidates: Sequence[T]

    @cached_property
    def _blocks(self) -> list[int]:
        """For each claimed one, the number of its block of neighbours."""
        places = map(self.candidates.index, self.claimed)
        return list(accumulate((later > earlier + 1 for earlier, later in pairwise(places)), initial=0))

    @property
    def _gaps(self) -> int:
        """Each block goes into a gap of its own before, between or after the unclaimed candidates."""
        return len(self.candidates) - len(self.claimed) + 1

    @property
    def size(self) -> int:
        return comb(self._gaps, 1 + self._blocks[-1])

    def draw(self, rng: random.Random) -> dict[T, T]:
        gaps = sorted(rng.sample(range(self._gaps), 1 + self._blocks[-1]))
        return {one: self.candidates[n + gaps[self._blocks[n]]] for n, one in enumerate(self.claimed)}


class Placements:
    """All the ways to place some MLPs of a circuit. Its other nodes stay."""

    def __init__(self, circuit: Circuit, moving: Collection[Member], graph: Graph, positions: Positions) -> None:
        self._circuit, self._moving, self._graph, self._positions = circuit, set(moving), graph, positions
        self._edges = circuit.claimed_edges(graph) if circuit.is_wired else []
        self._layers = list(self._rows_of_layers())

    def draw_layers(self, rng: random.Random) -> dict[Member, Member]:
        return {own: other for row in self._layers for own, other in row.draw(rng).items()}

    def shuffled(self, rng: random.Random) -> Iterator[tuple[Mapping[Member, Member], Mapping[str, str]]]:
        """Yield the stand-ins and the new labels of every placement once, in a random order. The claim has none."""
        labels, row = self._row_of_positions()
        size, seen = prod(one.size for one in self._layers) * (row.size if labels else 1), set[tuple[object, ...]]()
        own_is_dead = self._is_dead({one: one for one in self._moving}, {})
        while len(seen) < size:
            stand_ins, places = self.draw_layers(rng), row.draw(rng) if labels else {}
            if (key := (*stand_ins.values(), *places.values())) not in seen:
                seen.add(key)
                moved = {label: places[own] for label, own in labels.items() if places[own] != own}
                if own_is_dead or not self._is_dead(stand_ins, moved):
                    yield {own: other for own, other in stand_ins.items() if own != other}, moved

    def _rows_of_layers(self) -> Iterator[_Row[Member]]:
        """An MLP keeps to its side of every node that stays and is wired to one that moves."""
        circuit, graph = self._circuit, self._graph
        edges = [*self._edges, *(unit for unit in circuit.free if isinstance(unit, Edge))]
        anchors = nodes_of(edge for edge in edges if not self._moving.isdisjoint(edge[:2])) - self._moving
        taken = {*circuit.nodes, *circuit.free, *anchors} - self._moving

        def sides(node: Node) -> list[tuple[bool, bool]]:
            return [(graph.feeds(node, anchor), graph.feeds(anchor, node)) for anchor in anchors]

        kinds = {cast(Node, node).kind for node in self._moving}
        alike = (n for n in graph.component_of if n.kind in kinds and graph.is_whole_component(n) and n not in taken)
        for candidates in (list(stretch) for _, stretch in groupby(alike, sides)):
            if claimed := [node for node in candidates if node in self._moving]:
                yield _Row(claimed, candidates)

    def _row_of_positions(self) -> tuple[dict[str, str], _Row[str]]:
        """Return the labels that move, each with the candidate that it means, and their row.

        A label stays if it is no candidate, as a span of several tokens is not. It also stays if an edge leads from
        there to the logits, because at other tokens that edge would carry nothing.
        """
        circuit, candidate = self._circuit, self._positions.candidate
        labels = {site.at: candidate(site.at) for site in circuit.sites(self._moving) if site.at}
        writers = circuit.sites(edge.sender for edge in self._edges if edge.receiver == LOGITS)
        staying = {None, *(candidate(site.at) for site in writers if site.at)}
        moving = {label: own for label, own in labels.items() if own and own not in staying}
        others = [one for one in self._positions.candidates.values() if one not in staying] if moving else []
        return moving, _Row([one for one in others if one in moving.values()], others)

    def _is_dead(self, stand_ins: Mapping[Member, Member], labels: Mapping[str, str]) -> bool:
        """The last mixer and later MLPs act only at the scored token. Elsewhere they would flatter any claim."""
        if not all(node >= self._graph.heads[-1] for node in stand_ins.values()):
            return False
        sites = self._circuit.sites(self._moving)
        return all(at and not self._positions.is_scored(labels.get(at, at)) for _, at in sites)


@dataclass(frozen=True, eq=False, kw_only=True)
class Placed(RandomCircuits):
    """There are few placements, so each comes once, and the claim's own does not."""

    positions: Positions

    def draw(self, rng: random.Random) -> Circuit:
        return next(self._placed(rng))

    def draws(self, rng: random.Random) -> Iterator[Circuit]:
        return (other for other in self._placed(rng) if other is not self.circuit)

    def _placed(self, rng: random.Random) -> Iterator[Circuit]:
        for stand_ins, labels in Placements(self.circuit, self.redrawn, self.graph, self.positions).shuffled(rng):
            yield _relabelled(self.with_stand_ins(stand_ins), labels) if stand_ins or labels else self.circuit

    def count_if_few(self, most: int) -> int | None:
        count = len(list(islice(self.draws(random.Random(0)), most + 1)))
        return count if count <= most else None

    def stand_ins(self, rng: random.Random, only: Collection[Member] | None = None) -> dict[Member, Member]:
        """These keep the positions, and are the random placement that shares the fewest with the claim."""
        moving = set(self.redrawn if only is None else only).intersection(self.redrawn)
        placements = Placements(self.circuit, moving, self.graph, self.positions)
        draws = (placements.draw_layers(rng) for _ in range(_STAND_IN_TRIES))
        best = min(draws, key=lambda draw: len(moving.intersection(draw.values())))
        return {} if moving == set(best.values()) else best

    def why_none(self) -> str | None:
        if self.count_if_few(0) is None:
            return None
        return f"The claim's {self.called} fit in no other layers or positions, so every random circuit is the claim."


def _relabelled(circuit: Circuit, labels: Mapping[str, str]) -> Circuit:
    """Move the roles from these labels to others."""
    roles = (replace(role, positions=tuple(labels.get(at, at) for at in role.positions)) for role in circuit.roles)
    return replace(circuit, roles=tuple(roles))
