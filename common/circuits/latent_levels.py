"""The levels `neurons` and `features`. Their universe, and their null, depend on the model and the prompts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, unknown
from ..units.graph import Graph, Kind, Node
from ..units.latents import ERROR, EVERY, Feature, Latent, Neuron, Point
from ..units.sites import Member, Site, Unit
from .circuit import OUTPUT, Circuit, LevelName, Role
from .level import Level, Part, Pool

_LEAST_BAND = 32  # latents
_MOST_BANDS = 16


class Extent(NamedTuple):
    """What a level must know of one basis."""

    layer: int
    width: int
    writes: Point


@dataclass(frozen=True, eq=False)
class LatentLevel(Level):
    """All latents of some bases. It has none until an experiment is set up."""

    name: LevelName
    unit: str
    kind: type[Latent]
    extents: Mapping[Latent, Extent] = field(default_factory=dict)  # by basis, in the model's order
    activity: Callable[[], Mapping[Latent, NDArray[np.floating]]] = dict  # each latent's mean absolute activation
    ablates_errors: bool = False
    tests = ()

    def universe(self, graph: Graph) -> Sequence[Latent]:
        return self._universe

    def size(self, graph: Graph) -> int:
        return sum(extent.width + self.ablates_errors for extent in self.extents.values())

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Latent]:
        listed = {latent for role in circuit.roles for latent in self.members(role)}
        return sorted(listed.difference(self.free(circuit, graph)), key=lambda latent: (self.depth(latent), latent))

    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Latent]:
        return list(dict.fromkeys(self._spelt_out(circuit.free)))

    def members(self, role: Role) -> Sequence[Latent]:
        return list(self._spelt_out(role.members))

    def depth(self, member: Member) -> tuple[int, int]:
        assert not isinstance(member, Node)
        return self.extents[member.basis].writes

    def layer(self, member: Member) -> int:
        assert not isinstance(member, Node)
        return self.extents[member.basis].layer

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        chosen = set(units)
        return [site for role in circuit.roles for site in role.sites(filter(chosen.__contains__, self.members(role)))]

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        whole = {unit for unit, at in spared if at is None and isinstance(unit, self.kind) and unit.number >= 0}
        counts = Counter(unit.basis for unit in whole)
        running = {basis for basis, extent in self.extents.items() if counts[basis] == extent.width}
        errors = [basis._replace(number=ERROR) for basis in self.extents if self.ablates_errors]
        ablated = [*(basis for basis in self.extents if basis not in running), *errors]
        needless = {unit for unit in whole if unit.basis in running}
        return list(map(Site, ablated)), [site for site in spared if site.unit not in needless]

    def circuit_of(self, units: Iterable[Unit], name: str) -> Circuit:
        return replace(Circuit.of((unit for unit in units if isinstance(unit, self.kind)), name), level=self.name)

    def redrawn(self, circuit: Circuit) -> Sequence[Latent]:
        """Error terms and whole bases have no likes, so they stay."""
        free = set(self._spelt_out(circuit.free))
        return [one for one in circuit.latents if isinstance(one, self.kind) and one.number >= 0 and one not in free]

    @property
    def redrawn_units(self) -> str:
        return f"single {self.name}"

    def pools(self, circuit: Circuit, graph: Graph) -> Iterator[Pool]:
        """A latent is replaced from its band, which holds the latents of its basis that are about as active."""
        claimed, free = defaultdict(list), set(self._spelt_out(circuit.free))
        for latent in self.redrawn(circuit):
            claimed[latent.basis, self._bands[latent.basis][latent.number]].append(latent)
        for (basis, band), latents in claimed.items():
            numbers = np.flatnonzero(self._bands[basis] == band).tolist()
            yield Pool(latents, [like for number in numbers if (like := basis._replace(number=number)) not in free])

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """Among neurons, an MLP stands for its own and the other nodes always run. Features may lie in any node."""
        return isinstance(unit, self.kind) or (self.kind is Neuron and isinstance(unit, Node))

    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        outside = [member for member in circuit.members if not any(self._spelt_out([member]))]
        if not outside:
            return {}
        names = " ".join(map(str, outside[:8])) + f" and {len(outside) - 8} more" * (len(outside) > 8)
        remedy = " --errors ablate tests error terms." * any(m == Feature(str(m[0]), ERROR) for m in outside)
        return {"others": f"The claim's {names} were not tested: at this level they always run.{remedy}"}

    def check(self, circuit: Circuit) -> None:
        for unit in (*circuit.latents, *circuit.free, *circuit.scores):
            if isinstance(unit, Feature) and self.kind is Feature and unit.basis not in self.extents:
                missing = unknown("dictionary", unit.dictionary, (str(basis[0]) for basis in self.extents))
                raise InputError(f"{unit}: {missing} Or give --dictionary {unit.dictionary}=FOLDER.")
            if isinstance(unit, self.kind) and unit.basis not in self.extents:
                raise InputError(f"{unit} is not in the model, which has layers 0 to {len(self.extents) - 1}.")
            if isinstance(unit, self.kind) and unit.number >= (width := self.extents[unit.basis].width):
                raise InputError(f"{unit} does not exist: the {self.name} there are numbered 0 to {width - 1}.")
        for pathway in (pathway for pathway in circuit.pathways if pathway.receiver != OUTPUT):
            senders, receivers = (self.members(circuit.role(name)) for name in (pathway.sender, pathway.receiver))
            if senders and receivers and min(map(self.depth, senders)) >= max(map(self.depth, receivers)):
                raise InputError(f"In the pathway {pathway} no sender comes before a receiver. Turn it round.")

    @cached_property
    def _universe(self) -> list[Latent]:
        return [
            basis._replace(number=number)
            for basis, extent in self.extents.items()
            for number in range(ERROR if self.ablates_errors else 0, extent.width)
        ]

    def _spelt_out(self, units: Iterable[Unit]) -> Iterator[Latent]:
        """Those of the universe. An MLP stands for all its neurons, as L3N* does."""
        for unit in units:
            one = Neuron(unit.layer, EVERY) if isinstance(unit, Node) and unit.kind == Kind.MLP else unit
            if isinstance(one, self.kind) and (self.ablates_errors or one.number != ERROR):
                numbers = range(self.extents[one.basis].width) if one.number == EVERY else [one.number]
                yield from (one._replace(number=number) for number in numbers)

    @cached_property
    def _bands(self) -> dict[Latent, NDArray[np.int64]]:
        return {basis: bands_of(activity) for basis, activity in self.activity().items()}


def bands_of(activity: NDArray[np.floating]) -> NDArray[np.int64]:
    """Numbers the latents by how active they are. Those that never fire get -1.

    From the most active down, a band takes those with over half its first one's activity. It takes at least 32 and a
    sixteenth of all that fire, or random circuits would often hold the claim's own. Bands do not depend on the claim,
    so a random claim is one more draw of its null.
    """
    order = np.argsort(-activity, kind="stable")[: np.count_nonzero(activity)]
    falling, bands, first = -activity[order], np.full(len(activity), -1), 0
    least = max(_LEAST_BAND, len(order) // _MOST_BANDS)
    while first < len(order):
        end = max(first + least, int(np.searchsorted(falling, falling[first] / 2)))
        end = end if len(order) - end >= least else len(order)
        bands[order[first:end]], first = first, end
    return bands


NEURONS, FEATURES = LatentLevel("neurons", "neuron", Neuron), LatentLevel("features", "feature", Feature)
