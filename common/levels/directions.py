"""The level `directions`. Its universe is the whole of each vector in which the claim has a direction."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from ..caveat import Caveat
from ..circuits.circuit import Circuit, Role
from ..errors import InputError, NotApplicable
from ..interventions import Donor, Fill
from ..runs import Run
from ..settings import Settings
from ..stats.arithmetic import Array
from ..units.directions import Direction, SiteName, VectorSource
from ..units.graph import Graph
from ..units.hook_points import Signal
from ..units.sites import Member, Site, Unit
from .level import Level, Part
from .vectors import directions_of

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..engine.readings.directions import Activations, Labels

_ROUNDING = 0.01  # of a vector's length, by which two multiples of it may differ once they are stored in bfloat16


@dataclass(frozen=True, eq=False)
class DirectionLevel(Level):
    """Vectors or subspaces within the stream, or within a layer's attention or MLP.

    A patch is `x + P(donor − x)`, with P the projection on the span of the directions that are patched together.
    """

    name = "directions"
    unit = "direction"
    ranks_units = False
    needs_labels = True

    read: Mapping[VectorSource, Sequence[Direction]] = field(default_factory=dict)
    wholes: Sequence[Direction] = ()
    activations: Callable[[Direction, "Labels"], "Activations"] | None = None

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        from ..engine.readings.directions import activations

        own = [one for one in circuit.latents if isinstance(one, Direction)]
        sources = dict.fromkeys(one.subspace.source for one in own if not one.is_read and one.subspace.source)
        read = {s: directions_of(s, widths_at(engine, s.site), engine.model.graph.n_layers) for s in sources}
        wholes = sorted({one.basis for one in (*own, *(d for ds in read.values() for d in ds)) if one.is_read})
        engine.admit(wholes)

        def of_all_prompts(whole: Direction, labels: "Labels") -> "Activations":
            return activations(engine, engine.prompts.distinct(engine.prompts.rows), whole, labels)

        return replace(self, read=read, wholes=wholes, activations=of_all_prompts), engine, []

    def as_tested(self, circuit: Circuit, graph: Graph) -> Circuit:
        def spelt_out(member: Member) -> Sequence[Member]:
            source = member.subspace.source if isinstance(member, Direction) and not member.is_read else None
            return self.read[source] if source else [member]

        roles = (role.listing(one for member in role.members for one in spelt_out(member)) for role in circuit.roles)
        return replace(circuit, roles=tuple(roles))

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        return False

    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        others = [str(member) for member in circuit.members if not isinstance(member, Direction)]
        return {"others": f"The claim's {' '.join(others[:8])} were not tested: they always run."} if others else {}

    def universe(self, graph: Graph) -> Sequence[Unit]:
        return self.wholes

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Direction]:
        return self.redrawn(circuit)

    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        return ()

    def members(self, role: Role) -> Sequence[Direction]:
        return [one for one in role.latents if isinstance(one, Direction)]

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        chosen = set(units)
        return [site for role in circuit.roles for site in role.sites(filter(chosen.__contains__, self.members(role)))]

    def whole_sites(self, circuit: Circuit) -> list[Site]:
        sites = (site for role in circuit.roles for site in role.sites(one.basis for one in self.members(role)))
        return list(dict.fromkeys(sites))

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        return list(map(Site, self.wholes)), list(spared)

    def alone(self, run: Run, circuit: Circuit, spared: Sequence[Site], donor: Donor | Run) -> Run:
        """At the tokens where the claim does not act, the vector is outside the universe."""
        return run.patch(self.whole_sites(circuit), donor).patch(spared, Fill.KEEP)

    def depth(self, member: Member) -> tuple[int, int]:
        return _as_direction(member).subspace.point

    # The null

    @property
    def redrawn_units(self) -> str:
        return self.name

    def redrawn(self, circuit: Circuit) -> list[Direction]:
        every = {one for role in circuit.roles for one in self.members(role)}
        return sorted(every, key=lambda one: (one.subspace.point, one.subspace.digest, one))

    def seed_of(self, units: Sequence[Unit]) -> str:
        """A direction's name is only its file's, and must not change its p-value."""
        return " ".join(f"{one.basis}/{one.subspace.digest}" for one in map(_as_direction, units))

    def pools(self, circuit: Circuit, graph: Graph) -> NoReturn:
        raise NotApplicable("Random directions are drawn anew, and not from a list.")

    def why_no_null(self, circuit: Circuit, graph: Graph) -> str | None:
        for one in self.redrawn(circuit):
            if np.linalg.matrix_rank(self.spread(circuit, one), rtol=1e-5) <= len(one.subspace.rows):
                return f"The activations at {one.basis} vary in no more directions than {one} has."
        return None

    def random_like(self, circuit: Circuit, graph: Graph, rng: random.Random) -> Circuit:
        return circuit.with_stand_ins(self.stand_ins(circuit, graph, rng))

    def stand_ins(
        self, circuit: Circuit, graph: Graph, rng: random.Random, only: Collection[Member] | None = None
    ) -> dict[Member, Member]:
        """Draw from the Gaussian with the activations' covariance. Directions drawn evenly carry next to nothing."""

        def draw(sharing: Sequence[Direction], normal: np.random.Generator) -> Array:
            spreads = [self.spread(circuit, one) for one in sharing]
            if not all(spread.any() for spread in spreads):
                raise NotApplicable(f"The activations at {sharing[0].basis} do not vary, so no direction can be drawn.")
            # Each site that shares the vector counts alike, however large its activations are.
            spread = np.concatenate([spread / np.linalg.norm(spread) for spread in spreads])
            return np.asarray(normal.normal(size=(len(sharing[0].subspace.rows), len(spread))) @ spread)

        return _alike([one for one in self.redrawn(circuit) if only is None or one in only], draw, rng)

    def drawn_evenly(self, circuit: Circuit, rng: random.Random) -> dict[Member, Member]:
        """Return stand-ins for which every direction is equally likely."""
        return _alike(self.redrawn(circuit), lambda own, normal: normal.normal(size=own[0].subspace.rows.shape), rng)

    def labels(self, circuit: Circuit, direction: Direction) -> "Labels":
        return tuple(dict.fromkeys(site.at for site in self.sites(circuit, [direction])))

    def spread(self, circuit: Circuit, direction: Direction) -> Array:
        """Return the centred activations of the prompts and their twins, where the direction acts."""
        assert self.activations
        every = np.concatenate(self.activations(direction.basis, self.labels(circuit, direction)))
        return np.asarray(every - every.mean(0) if len(every) else every)

    def _has_no_meaning(self, *_: Any, **__: Any) -> NoReturn:
        raise NotApplicable("Directions have no edges or pathways, and no list of peers to be ranked against.")

    outputs = with_pathways_corrupted = with_wiring_corrupted = feeding_pairs = _has_no_meaning
    attributions = among_peers = _has_no_meaning


def _alike(
    directions: Sequence[Direction],
    draw: Callable[[Sequence[Direction], np.random.Generator], Array],
    rng: random.Random,
) -> dict[Member, Member]:
    """Draw stand-ins with the directions' ranks and lengths, which share a vector wherever those do."""
    groups: list[dict[Direction, Array]] = []  # each has its members' rows in terms of its first one's
    for one in sorted(directions, key=lambda one: -len(one.subspace.rows)):
        for group in groups:
            if (mixtures := _in_terms_of(next(iter(group)), one)) is not None:
                group[one] = mixtures
                break
        else:
            groups.append({one: np.eye(len(one.subspace.rows))})
    stand_ins: dict[Member, Member] = {}
    for group in groups:
        rows = draw(list(group), np.random.default_rng(rng.getrandbits(64)))
        rows *= (np.linalg.norm(next(iter(group)).subspace.rows, axis=1) / np.linalg.norm(rows, axis=1))[:, None]
        stand_ins |= {one: Direction.of(one.subspace.point, str(one), mix @ rows) for one, mix in group.items()}
    return stand_ins


def _in_terms_of(span: Direction, other: Direction) -> Array | None:
    """Return the other's rows as mixtures of the span's, if they lie in it."""
    basis, rows = span.subspace.rows, other.subspace.rows
    if basis.shape[1] != rows.shape[1]:
        return None
    mixtures: Array = np.linalg.lstsq(basis.T, rows.T)[0].T
    is_within = np.linalg.norm(mixtures @ basis - rows, axis=1) < _ROUNDING * np.linalg.norm(rows, axis=1)
    return mixtures if is_within.all() else None


def widths_at(engine: "Engine", site: SiteName) -> dict[int, int]:
    """Return the site's width in each layer that it names."""
    model, graph, signal = engine.model, engine.model.graph, site.point(0).signal
    layers = range(graph.n_layers) if site.layer is None else [site.layer]
    found = engine.widths([site.point(layer) for layer in layers if layer < graph.n_layers])
    if len(found) < len(layers):
        lacking = [layer for layer in layers if layer < graph.n_layers and site.point(layer) not in found]
        where = f" in layer {lacking[0]}" if lacking and found else ""
        raise InputError(f"{model.name}, with layers 0 to {graph.n_layers - 1}, has no site {site}{where}.")
    if signal == Signal.HEADS and any(len(graph.mixers_in(layer)) > 1 for layer in layers):
        raise InputError(
            f"The layers of {model.name} have two mixers, so {site} is not one vector. Choose another site."
        )
    return {layer: found[site.point(layer)] for layer in layers}


def _as_direction(unit: Unit) -> Direction:
    assert isinstance(unit, Direction)
    return unit
