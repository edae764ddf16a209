"""Interventions as data: a base run, the sites to overwrite, and where the new values come from."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from .prompts.pairs import Text, Tokens
from .units.directions import Direction, Subspace
from .units.graph import EVERY_EDGE, Edge, Node
from .units.hook_points import EVERY, HookPoint
from .units.latents import Attention, Latent
from .units.sites import Member, Site, Unit, Vector


@dataclass(frozen=True, eq=False)
class Source:
    """An unpatched run, with one text for each of the experiment's prompts."""

    texts: tuple[Text, ...]
    towards: tuple[Text, ...] | None = None
    blend: float = 0  # each embedding goes this share of the way to that of its counterpart in those other texts

    def begins_with(self, other: "Source") -> bool:
        return not (self.towards or other.towards) and self.texts[: len(other.texts)] == other.texts

    @cached_property
    def opening(self) -> "Source":
        """The tokens with which all its texts begin, as a source of one text."""
        return Source((Text(self.opening_of(range(len(self.texts)))),))

    def opening_of(self, indices: Iterable[int]) -> Tokens:
        """Return the tokens that these texts all begin with and that are read alike, short of any text's last."""
        texts = [self.texts[index] for index in indices]
        if self.towards or any(text.noise for text in texts):
            return ()
        starts = [text.tokens[:-1] for text in texts]
        first, last = min(starts), max(starts)  # what these two share, all between them do
        return first[: next((at for at, token in enumerate(first) if token != last[at]), None)]


class Fill(Enum):
    """Values to patch in that come from no single run: `Fill.MEAN` ablates to the mean, and `Fill.ZERO` to zero."""

    MEAN = "mean"  # per position, over the corrupted prompts of the same template and length
    OVERALL = "overall"  # the mean over all their tokens but the first. That token and position embeddings stay
    POOLED = "pooled"  # the same without the answers' tokens, and the first token takes the mean of all first tokens
    ZERO = "zero"
    KEEP = "keep"  # the run's own value, as an exception to a wider patch

    __hash__ = object.__hash__  # Enum's own is written in Python, and every patch is hashed many times


@dataclass(frozen=True)
class PooledAt:
    """What `Fill.POOLED` means at a labelled position: the mean over that label's tokens alone."""

    label: str


@dataclass(frozen=True)
class Computed:
    """Gives latents what they compute in a patched run, before any patch of their own."""

    run: "Intervention"


@dataclass(frozen=True)
class Shift:
    """Adds a multiple of a direction's own vector, which is the same for all prompts or given for each."""

    strength: float | tuple[float, ...]


@dataclass(frozen=True)
class Scaled:
    """Gives a multiple of the values of an unpatched run."""

    source: Source
    multiplier: float


@dataclass(frozen=True)
class Given:
    """Gives the user's own numbers: one row for all prompts, or a row for each."""

    digest: str
    rows: NDArray[np.float64] = field(compare=False, repr=False)  # each is one number, an entry, or the whole vector

    @classmethod
    def of(cls, rows: NDArray[np.float64]) -> Self:
        return cls(f"{rows.shape} {hashlib.sha256(rows.tobytes()).hexdigest()}", rows)


Donor = Source | Fill | PooledAt | Computed | Shift | Scaled | Given

BLOCKED = Given.of(np.array([[-np.inf]]))  # as an attention score


def is_ablation(donor: Donor) -> bool:
    """Say whether the donor gives a mean or zero at every token that it is asked for."""
    return isinstance(donor, PooledAt) or donor in (Fill.MEAN, Fill.POOLED, Fill.ZERO)


class Edit(NamedTuple):
    """Puts one donor's values into some entries of a vector, at one labelled position or at all."""

    at: str | None
    donor: Donor
    entries: tuple[int, ...]  # the numbers of heads or latents in order, or EVERY
    within: Subspace | None = None  # the vector changes only along these directions
    key: str = ""  # attention scores change only towards the tokens of this label


Edits = tuple[Edit, ...]  # a later one overrides an earlier one
Senders = tuple[tuple[HookPoint, Edits], ...]  # how the edges into one input are patched, by their senders' outputs
Input = tuple[int, str]  # a receiving head, and its q, k or v. An MLP and the logits have one input
Wires = dict[tuple[Node, str], dict[Edits, set[Node]]]  # for each receiver's input, the senders that are patched alike


@dataclass(frozen=True)
class Intervention:
    """An unpatched run and its patches. Equal interventions are computed once."""

    base: Source
    # By donor, since a null holds millions of patched edges, and an object for each would keep the collector busy.
    patches: frozenset[tuple[Donor, frozenset[Site]]] = frozenset()
    # Units of two kinds can overlap, as an MLP and a feature of its output do. They are edited in this order.
    kinds: tuple[type, ...] = (HookPoint,)

    def patched(self, sites: Iterable[Site], donor: Donor) -> "Intervention":
        """Add patches, which override the earlier ones wherever they overlap."""
        if not (new := frozenset(sites)):
            return self
        kept = {old: {site for site in own if (site.unit, None) not in new} for old, own in self.patches}
        if Site(EVERY_EDGE) in new:
            kept = {old: {site for site in own if not isinstance(site.unit, Edge)} for old, own in kept.items()}
        types = {type(unit) for unit, _ in new}
        if (kinds := [kind for kind in Latent.KINDS if kind in types]) or Direction in self.kinds:
            wholes = {(_vector(unit), at) for unit, at in new if _is_whole(unit)}
            kept = {old: {site for site in own if not _is_covered(site, wholes)} for old, own in kept.items()}
            new = _with_implied(new, [site for own in kept.values() for site in own])
        patches = {old: frozenset(own - new) for old, own in kept.items()}
        patches[donor] = new | patches[donor] if donor in patches else new
        last = (*kinds, HookPoint) if Node in types else tuple(kinds)
        order = *(kind for kind in self.kinds if kind not in last), *last
        return Intervention(self.base, frozenset(patch for patch in patches.items() if patch[1]), order)

    def begins_with(self, other: "Intervention") -> bool:
        """Say whether this is the same run on more prompts. One that takes a mean is not, since that is of them all."""

        def is_same(own: Donor | None, theirs: Donor) -> bool:
            if isinstance(own, Source) and isinstance(theirs, Source):
                return own.begins_with(theirs)
            return own is theirs and own in (Fill.ZERO, Fill.KEEP)

        donors = {sites: donor for donor, sites in self.patches}
        is_alike = (self.kinds, len(self.patches)) == (other.kinds, len(other.patches))
        is_patched_alike = is_alike and all(is_same(donors.get(sites), donor) for donor, sites in other.patches)
        return is_patched_alike and self.base.begins_with(other.base)

    @cached_property
    def units(self) -> dict[tuple[str | None, Donor, bool], list[Unit]]:
        """The patched units by position, donor, and whether they are edges. Those at all positions come first."""
        units = defaultdict(list)
        for donor, sites in self.patches:
            for unit, at in sites:
                units[at, donor, isinstance(unit, Edge)].append(unit)
        return dict(sorted(units.items(), key=lambda item: item[0][0] or ""))

    @cached_property
    def edits(self) -> dict[Vector, Edits]:
        """The patches of all units but edges, by the vector that they change."""
        others = ((at, donor, units) for (at, donor, are_edges), units in self.units.items() if not are_edges)
        edits = _by_vector((cast(Member, unit), at, donor) for at, donor, units in others for unit in units)
        return dict(sorted(edits.items(), key=lambda item: self.kinds.index(type(item[0]))))

    @property
    def has_edges(self) -> bool:
        return any(are_edges for _, _, are_edges in self.units)

    @cached_property
    def rest(self) -> Donor | None:
        """The donor of all edges that have no patch of their own, if there is one."""
        return next((donor for (_, donor, _), units in self.units.items() if EVERY_EDGE in units), None)

    def wires(self) -> Wires:
        """List the patches of single edges, in the model's order. They would take too much memory to keep."""
        wires: Wires = defaultdict(dict)
        for (at, donor, are_edges), units in self.units.items():
            senders, edit = defaultdict(set), Edit(at, donor, (EVERY,))
            for sender, receiver, name in cast(list[Edge], units) if are_edges else ():
                senders[receiver, name].add(sender)
            senders.pop(EVERY_EDGE[1:], None)
            for entered, new in senders.items():
                parts: list[tuple[Edits, set[Node]]] = [((edit,), new.difference(*wires[entered].values()))]
                for edits, old in wires[entered].items():
                    parts += (edits, old - new), ((*edits, edit), old & new)
                wires[entered] = dict(sorted((part for part in parts if part[1]), key=lambda part: min(part[1])))
        return dict(sorted(wires.items()))

    @cached_property
    def inputs(self) -> dict[HookPoint, dict[Senders, list[Input]]]:
        """The patches of single edges, by where they are read. Inputs that see the same stream stand together."""
        grouped: dict[HookPoint, dict[Senders, list[Input]]] = {}
        for (receiver, name), alike in self.wires().items():
            patches = ((sender, e.at, e.donor) for edits, own in alike.items() for sender in own for e in edits)
            senders = tuple((point, edits) for point, edits in _by_vector(patches).items() if type(point) is HookPoint)
            grouped.setdefault(receiver.reads, {}).setdefault(senders, []).append((receiver.head, name))
        return grouped

    @cached_property
    def needs(self) -> dict[tuple[Donor, type[Vector]], list[Vector]]:
        """For each donor and kind of vector that values are taken from, the vectors that are edited with them."""
        of_edges = (donor for _, donor, are_edges in self.units if are_edges)
        needs: dict[tuple[Donor, type[Vector]], list[Vector]] = {(donor, HookPoint): [] for donor in of_edges}
        for vector, edits in self.edits.items():
            for donor in (edit.donor for edit in edits if not isinstance(edit.donor, Shift | Given)):
                needs.setdefault((donor.source if isinstance(donor, Scaled) else donor, type(vector)), []).append(
                    vector
                )
        return {key: vectors for key, vectors in needs.items() if key[0] not in (Fill.KEEP, Fill.ZERO)}

    @property
    def is_on_graph(self) -> bool:
        """Whether it patches only the model's own vectors and, if it patches edges, no stream that they lie in."""
        has_edges = self.has_edges
        others = (unit for (_, _, are_edges), units in self.units.items() if not are_edges for unit in units)
        if has_edges and any(isinstance(unit, Direction) for unit in others):
            return False
        return all(isinstance(one, HookPoint) and (one.is_node_output or not has_edges) for one in self.edits)


def _vector(unit: Member | Edge) -> Vector | None:
    return None if isinstance(unit, Edge) else unit.vector


def _subspace(unit: Member | Edge) -> Subspace | None:
    return unit.subspace if isinstance(unit, Direction) and unit.entry != EVERY else None


def _is_whole(unit: Unit) -> bool:
    """Say whether the unit is all of a vector, as an MLP or all latents of a basis are."""
    return not isinstance(unit, Edge) and unit.entry == EVERY


def _with_implied(new: frozenset[Site], earlier: Sequence[Site]) -> frozenset[Site]:
    """Add the sites without which a new patch of latents would not override the earlier ones."""
    # A labelled patch is applied last, so that of a whole vector needs these as exceptions.
    wide = {(_vector(unit), at) for unit, at in earlier if at and _is_whole(unit)}
    new |= {Site(unit, at) for vector, at in wide for unit, own in new if own is None and _vector(unit) == vector}
    # Directions are patched after the vector that they lie in, so a later patch of it must name them too.
    directions = [unit for unit, _ in earlier if isinstance(unit, Latent) and _subspace(unit)]
    return new | {Site(unit, at) for unit in directions for other, at in new if other == unit.basis}


def _is_covered(site: Site, wholes: Container[tuple[Vector | None, str | None]]) -> bool:
    """Say whether the site lies within a new patch of a whole vector."""
    return (vector := _vector(site.unit), None) in wholes or (vector, site.at) in wholes


def _by_vector(patches: Iterable[tuple[Member, str | None, Donor]]) -> dict[Vector, Edits]:
    """Wider patches come first, so that narrower ones override them. Directions come last."""
    entries: dict[Vector, dict[tuple[str | None, Donor, Subspace | None, str], list[int]]] = defaultdict(dict)
    for unit, at, donor in patches:
        within, key = _subspace(unit), unit.owner[1] if isinstance(unit, Attention) else ""
        entries[unit.vector].setdefault((at, donor, within, key), []).append(EVERY if within else unit.entry)

    def edits(vector: Vector) -> Edits:
        found = (
            Edit(at, donor, tuple(sorted(own)), within, key)
            for (at, donor, within, key), own in entries[vector].items()
        )
        return tuple(sorted(found, key=lambda e: ([e.within] if e.within else [], e.at or "", e.entries[0])))

    return {vector: edits(vector) for vector in sorted(entries, key=lambda one: (type(one).__name__, one))}
