"""Levels whose units are latents. Their universe and their null depend on the model and the prompts."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..caveat import Caveat
from ..circuits.circuit import OUTPUT, Circuit, Pathway, Role
from ..circuits.scores import Scores
from ..errors import InputError
from ..interventions import Computed, Source
from ..memo import remembered
from ..runs import Run, Selection
from ..settings import Settings
from ..stats.arithmetic import Array
from ..stats.estimates import Sample
from ..units.graph import Graph, Kind, Node
from ..units.hook_points import EVERY
from ..units.latents import ERROR, Latent, Neuron
from ..units.sites import Member, Site, Unit
from .bands import bands_of
from .level import Level, Part
from .random_circuits import Pool, RandomCircuits
from .ranking import IG_BLENDS, Attributed, Ranking

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..engine.gradients.trace import Gradient
    from ..models.latents.bases import Basis

_ROUNDING = 1e-7  # of the largest attribution


@dataclass(frozen=True, eq=False)
class LatentLevel(Level):
    """All latents of one kind. A subclass names the kind and finds its bases, which it has once it is set up."""

    kind: ClassVar[type[Latent]]

    bases: Mapping[Latent, "Basis"] = field(default_factory=dict)  # in the model's order
    activity: Callable[[], Mapping[Latent, NDArray[np.floating]]] = dict  # each latent's mean absolute activation
    ablates_errors: bool = False

    def __init_subclass__(cls) -> None:
        cls.name, cls.unit = cls.kind.key(), cls.kind.noun

    @abstractmethod
    def find_bases(self, engine: "Engine", circuit: Circuit, settings: Settings) -> Mapping[Latent, "Basis"]: ...

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        from ..engine.readings.latents import surveys

        if (bases := self.find_bases(engine, circuit, settings)) != engine.bases(self.kind):
            engine = _with_bases(engine, tuple(bases.items()))
        level = replace(
            self, bases=bases, activity=lambda: {n: s.activity for n, s in surveys(engine, self.kind).items()}
        )
        level._check(circuit)
        return level, engine, []

    def _check(self, circuit: Circuit) -> None:
        for unit in (
            unit for unit in (*circuit.latents, *circuit.free, *circuit.scores) if isinstance(unit, self.kind)
        ):
            if unit.basis not in self.bases:
                raise InputError(self._why_absent(unit))
            if unit.number >= (width := self.bases[unit.basis].width):
                raise InputError(f"{unit} does not exist: the {self.name} there are numbered 0 to {width - 1}.")
        for pathway in (pathway for pathway in circuit.pathways if pathway.receiver != OUTPUT):
            senders, receivers = (self.members(circuit.role(name)) for name in (pathway.sender, pathway.receiver))
            if senders and receivers and min(map(self.depth, senders)) >= max(map(self.depth, receivers)):
                raise InputError(f"In the pathway {pathway} no sender comes before a receiver. Turn it round.")

    def _why_absent(self, unit: Latent) -> str:
        layers = [basis.layer for basis in self.bases.values()]
        listed = f"0 to {layers[-1]}" if layers == list(range(len(layers))) else " ".join(map(str, layers))
        return f"{unit} is not in the model, which has {self.name} in layers {listed}."

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """A node cannot be spared, since latents may lie in any."""
        return isinstance(unit, self.kind)

    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        if not (outside := [member for member in circuit.members if not any(self._spelt_out([member]))]):
            return {}
        names = " ".join(map(str, outside[:8])) + (f" and {len(outside) - 8} more" if len(outside) > 8 else "")
        has_errors = any(isinstance(member, Latent) and member.number == ERROR for member in outside)
        remedy = " --errors ablate tests error terms." if has_errors else ""
        return {"others": f"The claim's {names} were not tested: at this level they always run.{remedy}"}

    def universe(self, graph: Graph) -> Sequence[Latent]:
        return self._universe

    def size(self, graph: Graph) -> int:
        return sum(own.width + self.ablates_errors for own in self.bases.values())

    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Latent]:
        listed = {latent for role in circuit.roles for latent in self.members(role)}
        return sorted(listed.difference(self.free(circuit, graph)), key=lambda latent: (self.depth(latent), latent))

    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Latent]:
        return list(dict.fromkeys(self._spelt_out(circuit.free)))

    def members(self, role: Role) -> Sequence[Latent]:
        return list(self._spelt_out(role.members))

    def depth(self, member: Member) -> tuple[int, int]:
        return self.bases[_as_latent(member).basis].writes

    def layer(self, member: Member) -> int:
        return self.bases[_as_latent(member).basis].layer

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        chosen = set(units)
        return [site for role in circuit.roles for site in role.sites(filter(chosen.__contains__, self.members(role)))]

    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        whole = {unit for unit, at in spared if at is None and isinstance(unit, self.kind) and unit.number >= 0}
        counts = Counter(unit.basis for unit in whole)
        running = {basis for basis, own in self.bases.items() if counts[basis] == own.width}
        errors = [basis.error for basis in self.bases if self.ablates_errors]
        ablated = [*(basis for basis in self.bases if basis not in running), *errors]
        needless = {unit for unit in whole if unit.basis in running}
        return list(map(Site, ablated)), [site for site in spared if site.unit not in needless]

    def null(self, circuit: Circuit, graph: Graph) -> RandomCircuits:
        """Error terms and whole bases have no likes, so they stay."""
        free = set(self._spelt_out(circuit.free))
        redrawn = [one for one in circuit.latents if isinstance(one, self.kind) and one.number >= 0 and one not in free]

        def pools() -> Iterator[Pool]:
            """A latent is replaced from its band, which holds the latents of its basis that are about as active."""
            claimed = defaultdict(list)
            for latent in redrawn:
                claimed[latent.basis, self._bands[latent.basis][latent.number]].append(latent)
            for (basis, band), latents in claimed.items():
                likes = (basis._replace(number=n) for n in np.flatnonzero(self._bands[basis] == band).tolist())
                yield Pool(latents, [like for like in likes if like not in free])

        return RandomCircuits(circuit, graph, f"single {self.name}", redrawn, pools)

    def ranking(self, selection: Selection, circuit: Circuit) -> "LatentRanking":
        return LatentRanking(self, selection, circuit)

    def outputs(self, run: Run, members: Sequence[Member], at: str) -> Sample:
        from ..engine.readings.latents import computed_values

        return run.selection.read(computed_values, run.intervention, tuple(map(_as_latent, members)), at)

    def with_pathways_corrupted(self, clean: Run, twin: Run, circuit: Circuit, pathways: Sequence[Pathway]) -> Run:
        """Latents have no edges, so this is path patching (Wang et al. 2022).

        The senders are corrupted while all other units are held, and then only the receivers take what they computed
        in that run. Attention, which carries the change between tokens, runs freely.
        """
        graph, run = clean.selection.graph, clean
        held = self.alone(clean, circuit, list(map(Site, free := self.free(circuit, graph))), clean)

        def sites(role: str) -> list[Site]:
            return circuit.role(role).sites(set(self.members(circuit.role(role))).difference(free))

        for receiver in dict.fromkeys(pathway.receiver for pathway in pathways):
            senders = (site for pathway in pathways if pathway.receiver == receiver for site in sites(pathway.sender))
            run = run.patch(sites(receiver), Computed(held.patch(senders, twin).intervention))
        return run

    def with_wiring_corrupted(self, clean: Run, twin: Run, circuit: Circuit) -> tuple[Run, Sequence[Pathway], str]:
        links = circuit.require_links()
        return self.with_pathways_corrupted(clean, twin, circuit, links), links, f"{len(links)} pathways"

    def feeding_pairs(
        self, circuit: Circuit, graph: Graph, few: Callable[[Sequence[Member]], Sequence[Member]]
    ) -> list[tuple[Member, Member]]:
        ends = ((circuit.role(link.sender), circuit.role(link.receiver)) for link in circuit.require_links())
        pairs = (pair for one, other in ends for pair in product(few(self.members(one)), few(self.members(other))))
        return [(sender, receiver) for sender, receiver in pairs if self.feeds(sender, receiver, graph)]

    @cached_property
    def _universe(self) -> list[Latent]:
        return [
            basis._replace(number=number)
            for basis, own in self.bases.items()
            for number in range(ERROR if self.ablates_errors else 0, own.width)
        ]

    def _spelt_out(self, units: Iterable[Unit]) -> Iterator[Latent]:
        """Yield those of these units that are in the universe, with all latents of a basis in place of its name."""
        for unit in units:
            if isinstance(unit, self.kind) and (self.ablates_errors or unit.number != ERROR):
                numbers = range(self.bases[unit.basis].width) if unit.number == EVERY else [unit.number]
                yield from (unit._replace(number=number) for number in numbers)

    @cached_property
    def _bands(self) -> dict[Latent, NDArray[np.int64]]:
        return {basis: bands_of(activity) for basis, activity in self.activity().items()}


class LatentRanking(Ranking[LatentLevel]):
    """A latent's peers are the active ones of its basis."""

    def scores(self, gradient: "Gradient", absolute: bool = False) -> tuple[list[Latent], Sample]:
        """Return the universe's latents that are active or claimed, and their `latent_attributions`."""
        from ..engine.gradients.latents import latent_attributions
        from ..engine.readings.latents import active_latents

        free = set(self.level.free(self.circuit, self.selection.graph))
        columns = {
            latent: column
            for column, latent in enumerate(active_latents(self.selection.engine, self.level.kind))
            if latent not in free and (self.level.ablates_errors or latent.number != ERROR)
        }
        silent = [unit for unit in self.level.claimed(self.circuit, self.selection.graph) if unit not in columns]

        def chosen(values: Array) -> Array:
            table = np.zeros((*values.shape[:2], len(columns) + len(silent)), values.dtype)
            sources = np.fromiter(columns.values(), int)
            for own, row in zip(table, values, strict=True):  # by prompt, so that there is no third copy
                own[:, : len(columns)] = row[:, sources]
            return table

        return [*columns, *silent], self.selection.read(latent_attributions, self.level.kind, gradient, absolute).map(
            chosen
        )

    def attributions(self, gradient: "Gradient") -> tuple[Sequence[Unit], Array]:
        latents, scores = self.scores(gradient)
        return latents, scores.values[:, 0]

    def among_peers(self, at: Source) -> Attributed:
        latents, scores = self.scores(at, absolute=True)
        columns, kinds = {latent: column for column, latent in enumerate(latents)}, dict[Latent, int]()
        claimed: dict[Unit, int] = {
            unit: columns[unit] for unit in self.level.claimed(self.circuit, self.selection.graph)
        }
        of_columns = np.array([kinds.setdefault(latent.basis, len(kinds)) for latent in latents])
        return Attributed(self.level.unit, scores.mean(), claimed, of_columns)

    def claim_attributions(self) -> Array:
        latents, scores = self.attributions(IG_BLENDS)
        means = dict(zip(latents, scores.mean(0).tolist(), strict=True))
        return np.array([means[unit] for unit in self.level.claimed(self.circuit, self.selection.graph)])

    def worth_ranking(self, units: Sequence[Unit], scores: Array) -> tuple[Sequence[Unit], Array]:
        """Most features never fire, and would only fill the memory and the file."""
        sizes = np.maximum(scores.max(0), -scores.min(0))
        effective = np.flatnonzero(sizes > _ROUNDING * sizes.max(initial=0))
        return [units[index] for index in effective.tolist()], scores[:, effective]

    def scores_for_file(self, units: Sequence[Unit], scores: Array) -> Scores:
        others = list(self.level.bases) if len(units) < self.level.size(self.selection.graph) else []
        return super().scores_for_file([*units, *others], np.pad(scores, (0, len(others))))

    def score_of(self, unit: Unit, scores: Scores) -> float | None:
        """A score for L3N* or res8/* is that of all its latents that have none of their own."""
        return scores.get(unit if unit in scores else _as_latent(unit).basis)


class NeuronLevel(LatentLevel):
    """The inputs of the MLPs' down projections. Heads and mixtures of experts are never ablated.

    An MLP stands for all its neurons, as L3N* does.
    """

    kind = Neuron

    def find_bases(self, engine: "Engine", circuit: Circuit, settings: Settings) -> Mapping[Latent, "Basis"]:
        return engine.bases(Neuron)

    def caveats(self, circuit: Circuit, graph: Graph) -> list[Caveat]:
        if not (others := [node for node in graph.mlps if Neuron(node.layer, EVERY) not in self.bases]):
            return []
        text = (
            f"These MLPs are not one layer of neurons, as mixtures of experts are not, so they always run and can "
            f"carry the task past every neuron: {' '.join(map(str, others))}."
        )
        return [Caveat("untested_parts", text)]

    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """Nodes other than MLPs always run."""
        return isinstance(unit, Neuron | Node)

    def _spelt_out(self, units: Iterable[Unit]) -> Iterator[Latent]:
        def as_neurons(unit: Unit) -> Unit:
            is_dense = isinstance(unit, Node) and unit.kind == Kind.MLP and Neuron(unit.layer, EVERY) in self.bases
            return Neuron(unit[0], EVERY) if is_dense else unit

        return super()._spelt_out(map(as_neurons, units))


def _as_latent(unit: Unit) -> Latent:
    assert isinstance(unit, Latent)
    return unit


@remembered
def _with_bases(engine: "Engine", bases: tuple[tuple[Latent, "Basis"], ...]) -> "Engine":
    return engine.on(engine.prompts, dict(bases))
