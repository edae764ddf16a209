"""The level `directions`. Its universe is the whole of each vector in which the claim has a direction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

from ..caveat import Caveat
from ..circuits.circuit import Circuit, Role
from ..errors import InputError, NotApplicable
from ..interventions import Donor, Fill
from ..runs import Run
from ..settings import Settings
from ..units.directions import Direction, SiteName, VectorSource
from ..units.graph import Graph
from ..units.hook_points import Signal
from ..units.sites import Member, Site, Unit
from .level import Level, Part
from .random_directions import RandomDirections
from .vectors import directions_of

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..engine.readings.directions import Activations, Labels


@dataclass(frozen=True, eq=False)
class DirectionLevel(Level):
    """Vectors or subspaces within the stream, or within a layer's attention or MLP.

    A patch is `x + P(donor − x)`, with P the projection on the span of the directions that are patched together.
    """

    name = "directions"
    unit = "direction"
    ranks_units = False
    survives_zeros = False
    needs_labels = True

    read: Mapping[VectorSource, Sequence[Direction]] = field(default_factory=dict)
    wholes: Sequence[Direction] = ()
    activations: Callable[[Direction, "Labels"], "Activations"] | None = None

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        from ..engine.readings.directions import activations

        own = [one for one in circuit.latents if isinstance(one, Direction)]
        sources = dict.fromkeys(one.subspace.source for one in own if not one.is_read and one.subspace.source)
        read = {source: read_in(engine, source) for source in sources}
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
        circuit = replace(circuit, roles=tuple(roles))
        for role in (role for role in circuit.roles if role.added_at and not self._added(role)):
            raise InputError(f"The direction {role.name} is added at {role.added_at}, which is not among its sites.")
        return circuit

    def steering_sites(self, circuit: Circuit) -> list[Site]:
        for role in (role for role in circuit.roles if is_added_nowhere(role)):
            raise NotApplicable(
                f"The direction {role.name} lies in the whole stream, and names no layer at which it is added. Give it "
                "`added_at:` in a circuit file, or test it at one layer."
            )
        return [site for role in circuit.roles for site in role.sites(self._added(role))]

    def _added(self, role: Role) -> Sequence[Direction]:
        point = role.added_at and role.added_at.point(role.added_at.layer or 0)
        return [one for one in self.members(role) if point in (None, one.subspace.point)]

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        return False

    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        others = [str(member) for member in circuit.members if not isinstance(member, Direction)]
        return {"others": f"The claim's {' '.join(others[:8])} were not tested: they always run."} if others else {}

    def universe(self, graph: Graph) -> Sequence[Unit]:
        return self.wholes

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Direction]:
        every = {one for role in circuit.roles for one in self.members(role)}
        return sorted(every, key=lambda one: (one.subspace.point, one.subspace.digest, one))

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
        return cast(Direction, member).subspace.point

    def null(self, circuit: Circuit, graph: Graph) -> RandomDirections:
        assert self.activations
        own = self.claimed(circuit, graph)
        labels = {one: tuple(dict.fromkeys(site.at for site in self.sites(circuit, [one]))) for one in own}
        found_at = frozenset(one for role in circuit.roles if role.added_at for one in self._added(role))
        return RandomDirections(
            circuit, graph, self.name, own, labels=labels, activations=self.activations, found_at=found_at
        )

    def _has_no_meaning(self, *_: Any, **__: Any) -> NoReturn:
        raise NotApplicable("Directions have no edges or pathways.")

    outputs = with_pathways_corrupted = with_wiring_corrupted = feeding_pairs = _has_no_meaning


def is_added_nowhere(role: Role) -> bool:
    """A vector that was added at every write to the stream would pile up."""
    sources = (one.subspace.source for one in role.latents if isinstance(one, Direction))
    return not role.added_at and any(source and source.site.is_stream for source in sources)


def read_in(engine: "Engine", source: VectorSource) -> list[Direction]:
    """Return the source's direction at each of its site's hook points."""
    n_layers = engine.model.graph.n_layers
    found = directions_of(source, widths_at(engine, source.site), n_layers)
    if not source.site.is_stream:
        return found
    own, layers = found[0].subspace, range(n_layers)
    within = engine.widths(signal.at(n) for n in layers for signal in (Signal.MIDSTREAM, Signal.ATTENTION_ADDED))
    # The MLP reads the stream after attention. Where that has no hook, attention's write stands for it.
    points = [*{point.layer: point for point in sorted(within)}.values(), *map(Signal.STREAM.at, range(n_layers + 1))]
    names = (f"{source.name}@{str(Direction.whole(point)).removeprefix('blocks.')}" for point in points)
    return [Direction.of(*place, own.rows, source, array=own.array) for place in zip(points, names, strict=True)]


def widths_at(engine: "Engine", site: SiteName) -> dict[int, int]:
    """Return the site's width in each layer that it names."""
    model, graph, signal = engine.model, engine.model.graph, site.point(0).signal
    layers = site.layers(graph.n_layers)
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
