"""The vocabulary in which metrics are written."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from ..caveat import Caveat
from ..circuits.circuit import NO_CIRCUIT, Circuit, Pathway, Role
from ..errors import InputError, NotApplicable
from ..interventions import Donor, Fill, Intervention, Source
from ..levels import HEADS
from ..levels.level import Level
from ..levels.random_circuits import RandomCircuits
from ..levels.ranking import Ranking
from ..prompts.pairs import Example
from ..prompts.prompts import Prompts, Rows
from ..prompts.scores import Scoring
from ..reporter import Reporter
from ..runs import AbsentTwin, Run, Selection, select
from ..settings import Settings
from ..stats.effects import Effect
from ..stats.estimates import Estimate
from ..tasks.sampling import Sampler
from ..tasks.task import Task
from ..units.graph import EMBED, Edge, Graph
from ..units.sites import Site, Unit, as_units, sender_of
from . import derived

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..models.model import Model
    from .inputs import PromptSpec

_LEAST_UNIVERSE = 0.1  # of the gap


class Partner(NamedTuple):
    """The other task of a metric that compares two. The metric sets it up, so that a refusal is that metric's alone."""

    name: str
    set_up: Callable[[], "Experiment"]


@dataclass(frozen=True, repr=False)
class Experiment:
    """A model, one task's prompts and a circuit. A metric is a function of an experiment."""

    engine: "Engine"
    settings: Settings
    circuit: Circuit = NO_CIRCUIT
    level: Level = HEADS
    spec: "PromptSpec | None" = None  # what its prompts were made from
    sampler: Sampler | None = None  # if the prompts were drawn from the task, so that more can be
    only_rows: Rows | None = None  # None is all the engine's prompts
    max_prompts: int | None = None  # also of the other prompts that a metric turns to, such as held-out ones
    partner: Partner | None = None
    caveats: tuple[Caveat, ...] = ()  # of the model, the prompts and the circuit

    def __repr__(self) -> str:
        return f"<Experiment: {self.model.name}, {self.n_prompts} {self.prompts.called}, circuit {self.circuit.name}>"

    # The model and the prompts

    @property
    def model(self) -> "Model":
        return self.engine.model

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def prompts(self) -> Prompts:
        """All of them, whichever rows are in use."""
        return self.engine.prompts

    @property
    def name(self) -> str:
        return self.prompts.name

    @property
    def task(self) -> Task | None:
        return self.spec.task if self.spec else None

    @property
    def reporter(self) -> Reporter:
        return self.engine.reporter

    @cached_property
    def rows(self) -> Rows:
        return self.prompts.rows if self.only_rows is None else self.only_rows

    @cached_property
    def selection(self) -> Selection:
        return select(self.engine, self.rows, self.settings.seed)

    @property
    def examples(self) -> list[Example]:
        return self.selection.examples

    @property
    def n_prompts(self) -> int:
        """How many distinct pairs its rows hold."""
        return self.selection.n

    @property
    def numbers(self) -> list[int]:
        """For each of `examples`, the number by which the user knows it. Sort by these whatever is shown by prompt."""
        return list(map(self.prompts.number, self.rows))

    def missing_labels(self, labels: Iterable[str]) -> list[str]:
        return sorted({label for label in labels for e in self.examples if e.clean.position(label) is None})

    def require_sampler(self) -> Sampler:
        if self.sampler is None:
            raise NotApplicable(
                "This needs new prompts, which a file of prompts cannot give. Use a task, or a task file."
            )
        return self.sampler

    def rng(self, purpose: str) -> random.Random:
        return derived.seeded(self.settings.seed, purpose)

    # The claim

    @property
    def universe(self) -> Sequence[Unit]:
        """All of the model's units at the circuit's level, such as all its heads."""
        return self.level.universe(self.graph)

    @cached_property
    def units(self) -> Sequence[Unit]:
        """The units that the circuit claims: heads, nodes, edges, neurons, features or directions."""
        return self.level.claimed(self.circuit, self.graph)

    @cached_property
    def free(self) -> Sequence[Unit]:
        """The units that are left running without being claimed."""
        return self.level.free(self.circuit, self.graph)

    @cached_property
    def random_circuits(self) -> RandomCircuits:
        return self.level.null(self.circuit, self.graph)

    @property
    def ranking(self) -> Ranking[object]:
        return self.level.ranking(self.selection, self.circuit)

    @property
    def claimed_edges(self) -> list[Edge]:
        """The edges that the circuit claims or implies, at any level."""
        return self.level.claimed_edges(self.circuit, self.graph)

    def sites(self, *units: Unit | str) -> list[Site]:
        """Return the sites at which these units, or all of the circuit's, act. Any other unit acts at every token."""
        if not units:
            return self.level.sites(self.circuit, self.units)
        named = {str(latent): latent for latent in self.circuit.latents}  # a direction has a name only in its claim
        wanted = [unit for one in units for unit in as_units(named.get(one, one) if isinstance(one, str) else one)]
        sites = self.level.sites(self.circuit, wanted)
        placed = {site.unit for site in sites}
        return sites + [Site(unit) for unit in wanted if unit not in placed]

    @property
    def steering_sites(self) -> list[Site]:
        """The sites at which the claim's directions are added, to steer."""
        return self.level.steering_sites(self.circuit)

    def role_sites(self, role: Role) -> list[Site]:
        """Return where the role's units act. Of edges, it has those that leave its nodes."""
        if role not in self._role_sites:
            members = set(self.level.members(role))
            self._role_sites[role] = role.sites(unit for unit in self.units if sender_of(unit) in members)
        return list(self._role_sites[role])

    @cached_property
    def _role_sites(self) -> dict[Role, list[Site]]:
        return {}

    def edge_sites(self, edges: Iterable[Edge]) -> list[Site]:
        return self.circuit.edge_sites(edges)

    @property
    def roles(self) -> tuple[Role, ...]:
        """The circuit's roles, each with a `name` and `heads`. Without roles, the metric is not applicable."""
        if not self.circuit.has_roles:
            raise NotApplicable("The circuit has no roles. Give --circuit a file that groups its units into roles.")
        return self.circuit.roles

    @property
    def links(self) -> list[Pathway]:
        """The pathways from one role to another."""
        return self.circuit.require_links()

    # Runs and donors

    @property
    def clean(self) -> Run:
        """The unpatched run on the prompts."""
        return Run(self.selection, Intervention(self.engine.clean))

    @property
    def twin(self) -> Run:
        """The unpatched run on the corrupted prompts, which are called twins."""
        if self.prompts.has_twins:
            return Run(self.selection, Intervention(self.engine.twin))
        return AbsentTwin(self.selection, self.level.alone(self.clean, self.circuit, [], Fill.POOLED).intervention)

    def noisy(self, deviations: float) -> Run:
        """Run the prompts with Gaussian noise on the embeddings of the tokens that their twins change."""
        return Run(self.selection, Intervention(derived.noisy(self.engine, deviations, self.settings.seed)))

    def alone(self, sites: Iterable[Site], donor: Donor | Run | None = None) -> Run:
        """Return the clean run in which all but these sites and the free units take the twin's or donor's values."""
        return self.level.alone(self.clean, self.circuit, [*sites, *map(Site, self.free)], self._or_twin(donor))

    def _or_twin(self, donor: Donor | Run | None) -> Donor | Run:
        return self.twin if donor is None else donor

    def ablation(self, kind: str) -> Donor | Run:
        """Return the donor for twin, mean, resample or zero ablation."""
        if kind == "resample":
            return self.random_donor()
        return self.twin if kind == "twin" else Fill(kind)

    def random_donor(self, agreeing_on: Collection[str] = ()) -> Source:
        """Choose for each prompt another of the same template and length, with the same values of these variables."""
        return derived.random_donor(self.engine, self.sampler, frozenset(agreeing_on), self.settings.seed)

    @property
    def resamples_twins(self) -> bool:
        """Whether a random donor is another prompt's twin, as it is where the pairs all point one way."""
        return derived.resamples_twins(self.engine, self.sampler, self.settings.seed)

    # G, N, R and F

    @cached_property
    def gap(self) -> Estimate:
        """G: how much higher the prompts score than their twins."""
        if not self.prompts.has_twins:
            return (self.clean - self.twin).as_divisor(
                f"Putting every {self.level.unit} at its mean cannot be told from leaving it, so there is no effect to "
                "share out. Use more prompts, with answers that vary."
            )
        return (self.clean - self.twin).as_divisor(
            "The prompts' score cannot be told from their twins', so there is no effect to share out. "
            "Use more prompts, or twins that change the answer."
        )

    def require_gap(self) -> None:
        """Make the metric not applicable at once if G cannot be told from 0, before any long work."""
        float(self.gap / self.gap)

    def noising(self, sites: Iterable[Site], donor: Donor | Run | None = None) -> Effect:
        """N: the share of G that is lost when these sites take the twin's values, or the donor's."""
        return (self.clean - self.clean.patch(sites, self._or_twin(donor))).share_of(self.gap)

    def denoising(self, sites: Iterable[Site]) -> Effect:
        """R: the share of G that the twin regains when these sites take the prompt's values."""
        return (self.twin.patch(sites, self.clean) - self.twin).share_of(self.gap)

    def faithfulness(self, run: Run, donor: Donor | Run | None = None) -> Effect:
        """F: the run's score on a scale from only the free units (0) to the whole universe (1)."""
        return (run - self.alone([], donor)).share_of(self.universe_effect(donor))

    def faithfulness_of(self, units: Iterable[Unit]) -> Effect:
        """F of these units of the circuit, running alone."""
        return self.faithfulness(self.alone(self.level.sites(self.circuit, units)))

    def faithfulness_of_roles(self, roles: Collection[Role]) -> Effect:
        """F of these roles. The other roles' MLPs are corrupted too, even among heads."""
        in_no_role = [Site(unit) for unit in self.units if sender_of(unit) == EMBED]
        run = self.alone([*in_no_role, *(site for role in roles for site in self.role_sites(role))])
        on = {site for role in roles for site in role.sites()}
        off = {site for role in self.circuit.roles for site in role.sites(self.level.attached(role))} - on
        return self.faithfulness(run.patch(off, self.twin))

    def pathway_effect(self, pathways: Sequence[Pathway]) -> Effect:
        """Return the share of G that is lost when these pathways carry the twin's values."""
        run = self.level.with_pathways_corrupted(self.clean, self.twin, self.circuit, pathways)
        return (self.clean - run).share_of(self.gap)

    def universe_effect(self, donor: Donor | Run | None = None) -> Estimate:
        """The score that is lost when every unit takes the twin's values, or the donor's. F is a share of it."""
        effect, gap, unit = self.clean - self.alone([], donor), self.clean - self.twin, self.level.unit

        def too_small() -> str | None:
            if abs(effect.point) >= _LEAST_UNIVERSE * abs(gap.point):
                return None
            return (
                f"Ablating every {unit}{' that is not free' if self.free else ''} moves the score by only "
                f"{abs(effect.point / gap.point):.1%} of the gap, so a share of that would say little about the task. "
                "Test the claim at a level, or with dictionaries, that the effect passes through."
            )

        return effect.as_divisor(
            f"Ablating every {unit} cannot be told from ablating none, so there is no effect to keep. Use "
            "more prompts, with answers that vary and twins that differ before their last token."
        ).unless(too_small, gap)

    # Related experiments, which share what the engine has computed

    def with_circuit(self, circuit: Circuit) -> Self:
        return replace(self, circuit=circuit)

    def on_rows(self, rows: Iterable[int]) -> Self:
        return replace(self, only_rows=tuple(rows))

    def first(self, count: int | None) -> Self:
        """Keep at most so many prompts, and as few of any others that a metric turns to. Their order is seeded."""
        rows = self.prompts.with_copies(self.distinct.rows[:count], among=self.rows)
        return replace(self, only_rows=rows, max_prompts=count)

    @property
    def distinct(self) -> Self:
        """The experiment with one row for each pair. A search, and a test that counts prompts, must use this."""
        return self if self.n_prompts == len(self.rows) else self.on_rows(self.prompts.distinct(self.rows))

    def halves(self) -> tuple[Self, Self]:
        """Return prompts to choose something on, and others to score it on."""
        rows = self.rng("halves").sample(self.distinct.rows, self.n_prompts)
        return self.split([*rows[::2], *rows[1::2]], len(rows[::2]))

    def split(self, order: Sequence[int], count: int, least: int = 2) -> tuple[Self, Self]:
        """Return about so many of the distinct rows, the first in this order, and others that share no text with them.

        Every search takes its prompts from here or from `drawn_apart`. Each side has at least `least` pairs.
        """
        chosen, others = derived.split(self.engine, tuple(order), count) if 0 < count < len(order) else ((), ())
        if min(len(chosen), len(others)) < least:
            raise NotApplicable(
                f"Choosing and scoring need {least} distinct prompts each, with no prompt or twin in common. Use more."
            )
        are_own_twins = self.prompts.has_twins and not self.prompts.shuffling
        on_part = self.on_rows if are_own_twins else self.on_own_engine
        try:
            return on_part(chosen), on_part(self.prompts.with_copies(others, among=self.rows))
        except InputError as error:
            raise NotApplicable(f"Choosing and scoring each take a part of the prompts, in which {error}") from error

    def drawn_apart(self, purpose: str, count: int, least: float) -> Self | None:
        """Return the experiment on further prompts of its task that share no text with its own, if there are enough."""
        if not self.sampler or len(others := self.sampler.apart(purpose, count, self.examples)) < max(least, 1):
            return None
        return replace(self, engine=derived.apart(self.engine, others), only_rows=None)

    def extended(self, count: int) -> Self:
        """Return the experiment on so many prompts of its task, or on all that there are, which begin with its own."""
        more = self.on_engine(derived.extended(self.engine, self.require_sampler(), count))
        return replace(more, sampler=self.sampler, settings=replace(self.settings, n_prompts=count))

    def on_own_engine(self, rows: Iterable[int], variable: str | None = None) -> Self:
        """Keep these rows, and let no other serve as a donor or a shuffled twin, or count in a mean."""
        return replace(self, engine=derived.part(self.engine, tuple(rows), variable), only_rows=None)

    def scored_by(self, score: Scoring) -> Self:
        return self if self.engine.score == score else replace(self, engine=derived.scored_by(self.engine, score))

    def scored_by_each(self, scores: Iterable[Scoring]) -> list[Self]:
        """Return the experiment under each score. A run that they have in common is made once."""
        return [replace(self, engine=engine) for engine in derived.scored_by_each(self.engine, tuple(scores))]

    def on_engine(self, engine: "Engine") -> Self:
        """Return the same circuit on another engine's prompts."""
        other = replace(self, engine=engine, sampler=None, only_rows=None).first(self.max_prompts)
        if missing := ", ".join(other.missing_labels(self.circuit.labels)):
            raise NotApplicable(f"This turns to other prompts, and not all have {missing}. Use --positions all.")
        return other

    def held_out(self) -> Self:
        """Return the experiment on templates and words that the task's other prompts never use."""
        return self.on_engine(derived.held_out(self.engine, self.require_sampler()))

    @property
    def contrasted(self) -> Self:
        """The experiment under its own score, or the nearest one, whose sign says whether the model is right."""
        return self if self.selection.has_contrasts else replace(self, engine=derived.contrasted(self.engine))
