"""Finds a circuit at any level on some prompts, to be tested on others.

1. Rank the units by the size of their score, which by default is their attribution by EAP-IG (Hanna et al. 2024).
2. Take as many as are asked for, or else more and more, until they keep the wanted faithfulness when they run alone.

If the user has chosen no method, size or level, the circuit is of heads, and two more steps refine it:

3. Corrupt each head in turn, and drop those that make no real difference while the rest still suffice.
4. Claim the strongest edges among the heads and from them to the logits.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, cast, get_args

import numpy as np

from ..circuits.circuit import NO_CIRCUIT, Circuit
from ..circuits.schema import to_document
from ..errors import InputError, NonFinite, NotApplicable, unknown
from ..experiment.experiment import Experiment
from ..experiment.found_on import apart_from, as_found_on
from ..experiment.setup import at_level, fitted
from ..levels import level_for
from ..levels.features import dictionary_sources
from ..prompts.splits import balanced
from ..settings import Settings
from ..stats.arithmetic import Array
from ..stats.estimates import Estimate, prepare
from ..units.directions import SiteName
from ..units.graph import EMBED
from ..units.sites import Site, Unit
from .attributions import GradientRun
from .direction_search import DirectionMethod, find_directions
from .ranking import Method, unit_scores
from .roles import with_roles

METHODS = (*get_args(Method), *get_args(DirectionMethod))

DISCOVERED = "Discovered by circuit-assay"  # begins the source of such a circuit
_PROMPTS, _LEAST = 32, 4
_RESAMPLES = 100
_GROWTH = 1.3
_NO_DIFFERENCE = 0.02  # in faithfulness


@dataclass(frozen=True)
class Search:
    """What the user asks of discovery, besides the settings."""

    method: Method | DirectionMethod | None = None
    size: int | None = None
    roles: bool = False
    gradient_at: GradientRun | None = None
    rank: int = 1

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "Search":
        """Remove the flags of a search from these, and return it."""
        return cls(**{part.name: flags.pop(part.name) for part in fields(cls) if part.name in flags})

    def __post_init__(self) -> None:
        if self.method not in (None, *METHODS):
            raise unknown("method", str(self.method), METHODS)
        if self.gradient_at not in (None, *get_args(GradientRun)):
            raise unknown("gradient_at", str(self.gradient_at), get_args(GradientRun))
        for flag, count in (("--size", self.size), ("--rank", self.rank)):
            if count is not None and not (isinstance(count, Integral) and count > 0):
                raise InputError(f"{flag} is {count}. Give a whole number above 0.")

    def check(self, settings: Settings) -> None:
        """Refuse flags that are for another kind of search."""
        level = level_for(NO_CIRCUIT, settings.level_asked)
        if self.roles and not level.proposes_roles:
            raise InputError(f"--roles proposes roles for heads, and --level is {level.name}. Leave one out.")
        if level.ranks_units:
            is_shuffled = settings.twins == "shuffle"
            if self.method in get_args(DirectionMethod) or self.rank > 1 or (settings.variable and not is_shuffled):
                raise InputError("This --method, --rank or --variable is for finding a direction. Give its --site.")
        elif settings.site is None:
            raise InputError("A direction is found at a site. Give --site, as in blocks.6.hook_resid_pre, or --vector.")
        elif self.method in get_args(Method) or self.size or self.gradient_at:
            methods = ", ".join(get_args(DirectionMethod))
            raise InputError(f"A direction has no --size or --gradient-at, and its --method is one of: {methods}.")

    def ranks(self, settings: Settings) -> bool:
        return bool(self.method or self.size) or settings.level_asked not in ("auto", "heads")


USUAL = Search()


@dataclass(frozen=True)
class Discovery:
    """A circuit that was found, and the evidence for it."""

    circuit: Circuit
    faithfulness: float  # on the prompts that it was found on
    stability: Mapping[Unit, float] = field(default_factory=dict)  # the share of resamples that rank each unit in
    edge_scores: Array | None = None  # of all the model's edges, where the circuit's own scores are of heads
    is_apart: bool = True  # whether prompts were left to test it on
    held_out: float | None = None  # the faithfulness on other prompts
    by_layer: Mapping[int, Circuit] = field(default_factory=dict)  # a direction for each layer that was searched
    trials: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # or what each candidate did to responses

    @property
    def document(self) -> dict[str, Any]:
        stability = {str(unit): share for unit, share in self.stability.items()}
        return to_document(self.circuit, all_scores=True) | ({"stability": stability} if stability else {})


def for_discovery(experiment: Experiment, count: int = _PROMPTS) -> Experiment:
    """Return prompts to discover on, which leave others for the test."""
    if others := experiment.drawn_apart("discovery", count, least=count // 2):
        return others
    if (total := experiment.n_prompts) < 2 * _LEAST:
        raise InputError(
            f"Discovery needs at least {2 * _LEAST} distinct prompts. Add some, or give --circuit or --heads."
        )
    rows = sorted(experiment.distinct.rows, key=lambda row: experiment.prompts.examples[row].texts)
    order = [rows[index] for index in np.random.default_rng(experiment.settings.seed).permutation(total)]
    most = _PROMPTS
    if not level_for(NO_CIRCUIT, experiment.settings.level_asked).ranks_units:
        most, order = total, balanced(experiment.prompts, order)
    try:
        choosing, _ = experiment.split(order, min(most, total // 2), _LEAST)
    except NotApplicable as error:
        raise InputError(f"No circuit can be discovered for {experiment.name}. {error}") from error
    return choosing.on_own_engine(choosing.rows)


Finder = Callable[[Experiment, Search], Discovery]


def discover(experiment: Experiment, search: Search = USUAL, find: Finder | None = None) -> Discovery:
    model, level = experiment.model, level_for(NO_CIRCUIT, experiment.settings.level_asked)
    experiment = experiment.distinct
    search.check(experiment.settings)
    experiment = at_level(experiment, level, NO_CIRCUIT).with_circuit(Circuit.of(experiment.graph.heads))
    if search.roles and not model.has_edges:
        raise InputError(f"Roles are told apart by their edges. {model.why_no_edges} Leave --roles out.")
    try:
        experiment.reporter.stage(f"Discovery: {'ranking' if level.ranks_units else 'finding'} {level.name}")
        found = (find or (_search if level.ranks_units else _direction))(experiment, search)
        if search.roles:
            experiment.reporter.stage("Discovery: proposing roles")
            circuit = with_roles(experiment.with_circuit(found.circuit))
            found = replace(found, circuit=circuit, edge_scores=None)
            found = replace(found, faithfulness=float(experiment.with_circuit(circuit).faithfulness_of(circuit.heads)))
    except (NotApplicable, NonFinite) as error:
        raise InputError(f"No circuit can be discovered for {experiment.name} on {model.name}. {error}") from error
    source = f"{DISCOVERED} on {experiment.n_prompts} prompts"
    source += "" if math.isnan(found.faithfulness) else f", where it keeps {found.faithfulness:z.2f} of the effect"
    circuit = as_found_on(replace(found.circuit, model=model.name, task=experiment.name, source=source), experiment)
    dictionaries = tuple(dictionary_sources(experiment.settings, None).items())
    return replace(found, circuit=replace(circuit, dictionaries=dictionaries, errors=experiment.settings.errors))


def tested(found: Discovery, experiment: Experiment) -> Discovery:
    """Add the F on prompts that played no part in finding it. Among many units or roles, some fit by chance."""
    if math.isnan(found.faithfulness):
        return found
    experiment = fitted(experiment, found.circuit)
    kept = experiment.faithfulness_of(experiment.units)
    try:
        text = f", and {kept:z.2f} on {experiment.n_prompts} others"
    except (NotApplicable, NonFinite):
        return found
    return replace(found, held_out=float(kept), circuit=replace(found.circuit, source=f"{found.circuit.source}{text}"))


def discover_apart(experiment: Experiment) -> tuple[Circuit, Experiment]:
    """Return a circuit, and an experiment whose prompts played no part in finding it."""
    found = discover(for_discovery(experiment))
    level, testing = level_for(found.circuit), apart_from(experiment, found.circuit)
    if found.by_layer:
        site = found.circuit.roles[0].added_at or found.circuit.latents[0].basis
        experiment.reporter.notice(f"Found a direction by the difference of means, at {site}.")
        return found.circuit, testing
    names = f": {' '.join(map(str, found.stability))}" if level.has_few_units else "."
    experiment.reporter.notice(
        f"Discovered {len(found.stability)} {level.name} that keep {found.faithfulness:z.0%} of the effect{names}"
    )
    return found.circuit, testing


def _direction(experiment: Experiment, search: Search) -> Discovery:
    """It has no F, which is a share of the whole vector's effect, since that may be nothing."""
    site, at = SiteName.of(str(experiment.settings.site), "--site"), experiment.settings.at
    by_layer, best = find_directions(
        experiment, site, Site(EMBED, at).at, search.method or "mean-difference", search.rank
    )
    return Discovery(by_layer[best], math.nan, by_layer=by_layer)


def _search(experiment: Experiment, search: Search) -> Discovery:
    experiment.require_gap()
    level, size, refines = experiment.level, search.size, not search.ranks(experiment.settings)
    if size and size > (total := level.size(experiment.graph)):
        raise InputError(f"--size is {size:,}, and the model has {total:,} {level.name}. Give fewer.")
    universe, per_prompt = unit_scores(experiment, cast(Method | None, search.method), search.gradient_at)
    if len(universe) < (size or 1):
        raise InputError(f"Only {len(universe):,} {level.name} are ranked on these prompts. Lower --size.")
    scores, count, wanted = per_prompt.mean(0), size or 1, experiment.settings.faithfulness

    def best(values: Array) -> list[Unit]:
        return level.connected(universe[index] for index in np.argsort(-abs(values), kind="stable")[:count])

    experiment.reporter.stage("Discovery: confirming by patching")
    while not size and count < len(universe) and float(_kept(experiment, best(scores))) < wanted:
        count = max(count + 1, round(count * _GROWTH))
    if not (chosen := _without_spare(experiment, best(scores)) if refines else best(scores)):
        raise InputError(f"The {count} strongest edges join no path from the embedding to the logits. Raise --size.")
    draws = experiment.selection.weights[1 : 1 + _RESAMPLES].astype(per_prompt.dtype)  # or the table would be upcast
    resamples = [set(best(weights @ per_prompt)) for weights in draws]
    stability = {unit: sum(unit in drawn for drawn in resamples) / _RESAMPLES for unit in chosen}
    circuit = replace(level.circuit_of(chosen, "auto"), scores=experiment.ranking.scores_for_file(universe, scores))
    circuit, edge_scores = experiment.with_circuit(circuit).ranking.with_found_edges() if refines else (circuit, None)
    return Discovery(circuit, float(_kept(experiment, chosen)), stability, edge_scores)


def _kept(experiment: Experiment, units: Iterable[Unit]) -> Estimate:
    return experiment.faithfulness(experiment.alone(map(Site, units)))


def _without_spare(experiment: Experiment, units: Sequence[Unit]) -> list[Unit]:
    whole = _kept(experiment, units)
    losses = {unit: whole - _kept(experiment, set(units) - {unit}) for unit in units}
    prepare(losses.values())
    sizes = {unit: abs(float(loss)) for unit, loss in losses.items()}
    spare = sorted((unit for unit in units if sizes[unit] < _NO_DIFFERENCE), key=sizes.__getitem__)
    # Units that are each spare may not be so together, so as many go as a bisection finds safe.
    safe, unsafe = 0, min(len(spare), len(units) - 1) + 1
    while unsafe - safe > 1:
        middle = (safe + unsafe) // 2
        enough = float(_kept(experiment, set(units) - set(spare[:middle]))) >= experiment.settings.faithfulness
        safe, unsafe = (middle, unsafe) if enough else (safe, middle)
    return sorted(set(units) - set(spare[:safe]))
