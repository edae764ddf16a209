"""What the rest of the code may ask of a level. Its null and its ranking of units are objects of their own."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from ..caveat import Caveat
from ..circuits.circuit import Circuit, Pathway, Role
from ..errors import InputError, NotApplicable
from ..interventions import Donor, Fill
from ..runs import Run, Selection
from ..settings import Settings
from ..stats.estimates import Sample
from ..units.graph import Edge, Graph, Node
from ..units.latents import Latent
from ..units.sites import Member, Site, Unit, sender_of
from .random_circuits import RandomCircuits
from .ranking import Ranking

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..models.latents.bases import Dictionary

Part = Literal["mlps", "edges", "others"]  # of a claim, besides its heads


class Level(ABC):
    """Says which units are patched. N, R and F need no more, so a metric that uses only those serves every level."""

    name: ClassVar[str]
    unit: ClassVar[str]  # what one of its units is called
    tests: ClassVar[tuple[Part, ...]] = ()
    # Whether its units are parts of the graph of heads and MLPs, as those of published circuits and EAP-IG's files are.
    is_of_graph: ClassVar[bool] = False
    has_few_units: ClassVar[bool] = False  # so few that each can be patched by itself where there is no gradient
    ranks_units: ClassVar[bool] = True  # whether it has a list of units, which discovery and diagnosis go through
    survives_zeros: ClassVar[bool] = True  # whether a score still means something with all its units at 0
    needs_labels: ClassVar[bool] = False  # whether prompts that lack the claim's positions are refused
    proposes_roles: ClassVar[bool] = False  # whether discovery can
    most_listed: ClassVar[float] = 200  # a claim of more units gets its details by role or by layer
    grouped_with: ClassVar[str] = ""  # says which of those groups a unit goes into, if that is not plain

    # Setting up

    def check_flags(self, settings: Settings, circuit: Circuit | None) -> None:
        """Refuse what can be refused before the model is loaded."""
        if settings.errors:
            raise InputError("--errors is for claims of features. Leave it out, or give --dictionary.")

    @abstractmethod
    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        """Return the level as it is for this model and these prompts, with an engine that can patch its units."""

    def as_tested(self, circuit: Circuit, graph: Graph) -> Circuit:
        """Spell out what the circuit's file leaves unsaid."""
        return circuit

    @abstractmethod
    def can_spare(self, unit: Unit, circuit: Circuit) -> bool:
        """Say whether this unit keeps running at this level if the circuit lists it under `free:`."""

    def check_free(self, circuit: Circuit) -> None:
        for unit in circuit.free:
            if not self.can_spare(unit, circuit):
                raise InputError(
                    f"{unit} is listed under `free:`, but a test of {self.name} cannot leave it running by itself. "
                    f"List {self.name} there, or choose another --level."
                )

    @abstractmethod
    def untested(self, circuit: Circuit) -> Mapping[Part, str]:
        """Return a warning for each part of the claim that lies outside the universe."""

    def caveats(self, circuit: Circuit, graph: Graph) -> list[Caveat]:
        """List what may make the claim another at this level than its author meant."""
        return []

    @property
    def dictionaries(self) -> Mapping[Latent, "Dictionary"]:
        """The dictionaries whose fit every result must report."""
        return {}

    @property
    def errors(self) -> Literal["keep", "ablate"]:
        """Whether error terms always run, or are units of the universe."""
        return "keep"

    @abstractmethod
    def null(self, circuit: Circuit, graph: Graph) -> RandomCircuits: ...

    def ranking(self, selection: Selection, circuit: Circuit) -> Ranking[object]:
        return Ranking(self, selection, circuit)

    # Its units, and their sites

    @abstractmethod
    def universe(self, graph: Graph) -> Sequence[Unit]:
        """List the units that are ablated when a circuit runs alone. Whatever is outside them always runs."""

    def size(self, graph: Graph) -> int:
        return len(self.universe(graph))

    @abstractmethod
    def claimed(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        """List the circuit's units in the model's order. Free ones are not among them."""

    @abstractmethod
    def free(self, circuit: Circuit, graph: Graph) -> Sequence[Unit]:
        """List the units of the universe that the circuit leaves running without claiming them."""

    def claimed_edges(self, circuit: Circuit, graph: Graph) -> list[Edge]:
        free = {*self.free(circuit, graph), *circuit.free}
        return [edge for edge in circuit.claimed_edges(graph) if edge not in free]

    @abstractmethod
    def members(self, role: Role) -> Sequence[Member]:
        """The role's units are these, or the edges that leave them."""

    def attached(self, role: Role) -> Sequence[Member]:
        """List the role's members that lie outside the universe, and are ablated with the role all the same."""
        return ()

    @abstractmethod
    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        """Return where these units of the circuit are said to act."""

    def added_sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        """Return where outside units would act if they were added to the circuit's file."""
        return list(map(Site, units))

    @abstractmethod
    def all_but(self, spared: Sequence[Site], graph: Graph) -> tuple[list[Site], list[Site]]:
        """Return the sites to patch so that only these run, and the exceptions to that patch."""

    def steering_sites(self, circuit: Circuit) -> list[Site]:
        raise NotApplicable(f"Only a direction can be added, and this is a claim of {self.name}.")

    def whole_sites(self, circuit: Circuit) -> list[Site]:
        """Return the sites of the vectors that hold the claim, if results are to give their effect beside its own."""
        return []

    def alone(self, run: Run, circuit: Circuit, spared: Sequence[Site], donor: Donor | Run) -> Run:
        ablated, exceptions = self.all_but(spared, run.selection.graph)
        return run.patch(ablated, donor).patch(exceptions, Fill.KEEP)

    def connected(self, units: Iterable[Unit]) -> list[Unit]:
        """Leave out the units that can have no effect when only these run."""
        return list(units)

    def circuit_of(self, units: Iterable[Unit], name: str) -> Circuit:
        return replace(Circuit.of(map(sender_of, units), name), level=self.name)

    def revised(self, circuit: Circuit, units: Collection[Unit], graph: Graph) -> tuple[Circuit, set[Member]]:
        """Make the circuit claim these units. Return it with the members that it now needs and no role lists."""
        claimed, roles = set(self.claimed(circuit, graph)), []
        idle = claimed.difference(units)
        for role in circuit.roles:
            own = set(self.members(role))
            # An MLP or L3N* stays as it is written, unless one of its neurons goes.
            spelt_out = {member for member in role.members if not self.members(role.listing([member]))} | own
            roles.append(role if own.isdisjoint(idle) else role.listing(spelt_out.difference(idle)))
        return replace(circuit, roles=tuple(roles)), {sender_of(unit) for unit in units if unit not in claimed}

    # How its units affect each other

    @abstractmethod
    def depth(self, member: Member) -> tuple[int, int]:
        """Only a member with less depth can affect another."""

    def layer(self, member: Member) -> int:
        return self.depth(member)[0]

    def feeds(self, sender: Member, receiver: Member, graph: Graph) -> bool:
        return self.depth(sender) < self.depth(receiver)

    @abstractmethod
    def outputs(self, run: Run, members: Sequence[Member], at: str) -> Sample:
        """Return side by side what members of one depth compute at a label."""

    @abstractmethod
    def with_pathways_corrupted(self, clean: Run, twin: Run, circuit: Circuit, pathways: Sequence[Pathway]) -> Run:
        """Return the run in which these pathways carry what they would on the twin."""

    @abstractmethod
    def with_wiring_corrupted(self, clean: Run, twin: Run, circuit: Circuit) -> tuple[Run, Sequence[Pathway], str]:
        """Corrupt all that the claim joins inside itself. Also return the pathways that have an effect, and a name."""

    @abstractmethod
    def feeding_pairs(
        self, circuit: Circuit, graph: Graph, few: Callable[[Sequence[Member]], Sequence[Member]]
    ) -> list[tuple[Member, Member]]:
        """List the members of which one is claimed to feed the other. `few` thins out a role that has very many."""

    def direct_writers(self, circuit: Circuit, graph: Graph) -> Sequence[Node] | None:
        """List the nodes whose direct effect on the logits is the claim's, if it can be told from nodes."""
        return None

    def random_addition(
        self, outside: Sequence[Unit], inside: Collection[Unit], graph: Graph, rng: random.Random
    ) -> list[Unit]:
        """Draw the fewest outside units that could have an effect if they were added to the circuit."""
        return [rng.choice(outside)]
