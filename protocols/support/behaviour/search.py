"""Chooses what a claim about a behaviour leaves open: a direction's layer, the token that it is read at, its strength.

It goes by the responses themselves, on prompts that the test never sees. Each is settled in turn, with the others held.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

from circuit_assay import Experiment, NotApplicable
from circuit_assay.common.errors import NonFinite
from circuit_assay.common.evaluation.keywords import arguments_for, keywords_of
from circuit_assay.common.evaluation.running.claims import choose_claim
from circuit_assay.common.experiment.found_on import apart_from, as_found_on
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.levels import level_for
from circuit_assay.common.levels.directions import is_added_nowhere
from circuit_assay.common.methods.direction_search import claim_of, vectors_by_layer
from circuit_assay.common.methods.discovery import Discovery, Finder, Search, discover, for_discovery
from circuit_assay.common.prompts.pairs import END
from circuit_assay.common.settings import Settings, as_flag
from circuit_assay.common.units.directions import SiteName
from circuit_assay.common.units.sites import label_name
from circuit_assay.unstable import Circuit, InputError

from .damage import Dial, matched
from .edits import Ablation, Strength, Treatment, claimed_strength
from .judges import JudgeName, Match
from .kinds import Behaviour
from .texts import LESS_LIKELY, MORE_REPETITION, Asking, Length, Responses, Temperature

T = TypeVar("T")
Candidate = tuple[str, Circuit, float]  # its name, the claim, and the strength at which it is added

MOST_DAMAGE = 1.0  # nats for each token of unrelated text, above which the model counts as broken
_PROMPTS = 16  # of each kind
_LAYERS = 8  # are tried first, at even distances, and then those around the best
_TOKENS = 5  # at the end of a chat template, as in Arditi et al. 2024
_MARGIN = 0.75  # A candidate keeps within this share of each limit, since the test asks that of whole intervals.
_USUAL_DAMAGE = MOST_DAMAGE / 2
_STEPS = 6  # to find that damage from the strength 1, whatever the vector's length
_MULTIPLES = (0.35, 0.5, 0.7, 1, 1.2)  # of the strength that does it
_AS_GOOD = 0.05  # of the gap. Among candidates that are so near the best, the one that does least damage wins


class Options(NamedTuple):
    """What the user has said of the responses and the edits."""

    asking: Asking
    ablation: str
    strength: float | None


def _options(
    experiment: Experiment,
    match: Match = None,
    judge: JudgeName = None,
    max_new_tokens: Length = 32,
    temperature: Temperature = 0.0,
    ablation: Ablation = "zero",
    strength: Strength = None,
) -> Options:
    return Options(Asking.of(experiment, match, judge, max_new_tokens, temperature), ablation, strength)


KEYWORDS = keywords_of(_options, "discover")


def options_of(experiment: Experiment) -> Options:
    return _options(experiment, **arguments_for(KEYWORDS, experiment.settings))


class Effects(NamedTuple):
    """What one candidate does. A share that was not measured is 0."""

    removed: float
    induced: float
    damage: float


class _Trials:
    """Tries claims on a few prompts of each kind, and keeps a line for each."""

    def __init__(self, experiment: Experiment, ablates: bool) -> None:
        self._few, self._ablates, self._options = experiment.first(_PROMPTS), ablates, options_of(experiment)
        self.behaviour = Behaviour(self._few, self._options.asking)
        self.lines: dict[str, Effects] = {}

    def best(self, candidates: Iterable[T], made: Callable[[T], Candidate]) -> T:
        """One that breaks the model wins only if all do. Reading the responses is costly, so that is done last."""
        edits: dict[T, list[Treatment]] = {}
        trials: dict[T, Effects] = {}
        for one in candidates:
            with suppress(NotApplicable, NonFinite):  # such as a layer whose activations do not vary
                edits[one] = self._edits(*made(one)[1:])
        with suppress(NotApplicable, NonFinite):  # each is then tried by itself
            self.behaviour.prepare([edit for own in edits.values() for edit in own])
        for one in edits:
            with suppress(NotApplicable, NonFinite):
                trials[one] = self._tried(*made(one))
        if not trials:
            raise NotApplicable("No candidate could be tried.")
        left = {one: trial for one, trial in trials.items() if trial.damage < _MARGIN * MOST_DAMAGE}
        while left:
            _, claim, strength = made(first := _first(left))
            if all(_reads_well(self.behaviour.under(edit)) for edit in self._edits(claim, strength)):
                return first
            del left[first]
        return _first(trials)

    def _edits(self, claim: Circuit, strength: float) -> list[Treatment]:
        own = fitted(self._few, claim)
        return [Treatment(own, self._options.ablation)] * self._ablates + [Treatment(own, None, strength)]

    def _tried(self, name: str, claim: Circuit, strength: float) -> Effects:
        if name not in self.lines:
            self._few.reporter.stage(f"Trying {name}")
            edits = self._edits(claim, strength)
            *removed, induced = (float(self.behaviour.moved(edit)) for edit in edits)
            damage = max(edit.known_damage() or 0 for edit in edits)
            self.lines[name] = Effects(sum(removed), induced, damage)
        return self.lines[name]

    def best_layer(self, layers: Sequence[int], made: Callable[[int], Candidate]) -> int:
        """The last fifth of the model is left out, as in Arditi et al. 2024: it holds little but the next word."""
        layers = [layer for layer in layers if layer < 0.8 * self._few.graph.n_layers] or layers
        step = math.ceil(len(layers) / _LAYERS)
        middle = layers.index(self.best(layers[step // 2 :: step], made))
        return self.best(layers[max(0, middle + 1 - step) : middle + step], made)

    def at_usual_damage(self, claim: Circuit, sign: int = 1) -> float:
        """Layers and vectors differ in scale, so they are compared at the strength that does one damage."""
        own = fitted(self._few, claim)
        if not own.model.has_tokenizer:
            return sign
        dial = Dial(lambda strength: Treatment(own, None, strength).damage(), 1, math.inf)
        return float(f"{matched([dial], _USUAL_DAMAGE, sign, _STEPS)[0]:.2g}")

    def best_strength(self, name: str, claim: Circuit, usual: float) -> float:
        strengths = (float(f"{usual * multiple:.2g}") for multiple in _MULTIPLES)
        return self.best(strengths, lambda strength: _candidate(name, claim, strength))


def _candidate(name: str, claim: Circuit, strength: float) -> Candidate:
    return ", ".join(filter(None, (name, f"strength {strength:g}"))), claim, strength


def _first(trials: Mapping[T, Effects]) -> T:
    shares = {one: min(trial.removed, 1) + min(trial.induced, 1) for one, trial in trials.items()}
    return min(
        (one for one in trials if shares[one] >= max(shares.values()) - _AS_GOOD), key=lambda one: trials[one].damage
    )


def _reads_well(edited: Responses) -> bool:
    lost, gained = edited.likelihood_lost(), edited.repetition_gained()
    return float(lost) < _MARGIN * LESS_LIKELY and float(gained) < _MARGIN * MORE_REPETITION


def finder_for(settings: Settings) -> Finder | None:
    """Return the search by responses, if the flags name a judge."""
    given = arguments_for(KEYWORDS, settings)
    if given.keys().isdisjoint(("match", "judge")):
        for name in given:
            raise InputError(f"{as_flag(name)} is about responses, which need --match or --judge.")
        return None
    if not settings.site:
        raise InputError("With a judge, a direction is found. Give its --site, such as stream.")
    return _found


def _found(experiment: Experiment, search: Search) -> Discovery:
    if (method := search.method or "mean-difference") == "das":
        raise InputError("--method das needs a score, and has no vector to add. Leave it or the judge out.")
    settings, trials = experiment.settings, _Trials(experiment, ablates=True)
    site, at, given = (
        SiteName.of(str(settings.site), "--site"),
        settings.at and label_name(settings.at),
        options_of(experiment).strength,
    )
    if not trials.behaviour.has_two_kinds:
        raise NotApplicable(
            "A direction needs prompts of exactly two kinds. Give --contrast FILE, or a --variable with two values."
        )
    if not trials.behaviour.gap.differs_from_zero:
        means = " and ".join(f"{mean:z.2f}" for mean in trials.behaviour.ends)
        raise NotApplicable(f"The judge's means on the two kinds of prompts, {means}, cannot be told apart.")
    sign = 1 if trials.behaviour.shows_on_positive else -1
    tokens = [at] if at else [END, *(f"{END}-{back}" for back in range(1, _TOKENS if settings.chat else 1))]
    read = dict(zip(tokens, vectors_by_layer(experiment, site, tokens, method, search.rank), strict=True))

    @cache
    def made(layer: int, token: str) -> Candidate:
        claim = claim_of(experiment, sign * read[token][layer], site, layer, at)
        return _candidate(_place(layer, token), claim, trials.at_usual_damage(claim) if given is None else given)

    layer = trials.best_layer(list(read[tokens[0]]), lambda layer: made(layer, tokens[0]))
    token = trials.best((one for one in tokens if layer in read[one]), lambda token: made(layer, token))
    name, claim, strength = made(layer, token)
    if given is None:
        name, _, strength = _candidate(
            _place(layer, token), claim, trials.best_strength(_place(layer, token), claim, strength)
        )
    experiment.reporter.notice(f"Chose {name}, of {len(trials.lines)} that were tried.")
    headers = "share removed", "share brought about", "damage"
    lines = {name: dict(zip(headers, trial, strict=True)) for name, trial in trials.lines.items()}
    return Discovery(_with(claim, strength=strength), math.nan, trials=lines)


def _place(layer: int, token: str) -> str:
    return f"layer {layer}, read at {token}"


def with_direction(experiment: Experiment, circuit: Circuit | None) -> tuple[Circuit, Experiment]:
    """Return the claim, which may have to be found, and the prompts that played no part in that."""
    if circuit is None and experiment.settings.site and finder_for(experiment.settings):
        circuit = discover(for_discovery(experiment), find=_found).circuit
        return circuit, apart_from(experiment, circuit)
    return choose_claim(experiment, circuit)


def with_nothing_open(experiment: Experiment, circuit: Circuit | None) -> tuple[Circuit, Experiment]:
    """The same, but a direction also gets its strength, and the layer at which it is added."""
    circuit, experiment = with_direction(experiment, circuit)
    if level_for(circuit, experiment.settings.level_asked).name != "directions":
        return circuit, experiment
    claimed = fitted(experiment, circuit)
    with suppress(NotApplicable):  # It cannot steer on these prompts, and its row will say why.
        strength = claimed_strength(claimed, options_of(experiment).strength)
        if strength is None or any(map(is_added_nowhere, circuit.roles)):
            Behaviour(claimed, options_of(experiment).asking).prompts(showing=False)
            circuit = as_found_on(_steered(choosing := _part_of(claimed), circuit, strength), choosing)
            return circuit, apart_from(experiment, circuit)
    return circuit, experiment


def _part_of(experiment: Experiment) -> Experiment:
    try:
        return for_discovery(experiment)
    except InputError as error:
        raise InputError("The prompts are too few to choose a strength on some of them. Give --strength.") from error


def _steered(experiment: Experiment, circuit: Circuit, given: float | None) -> Circuit:
    """A user's vector may have either sign. The other is tried if the first brings about little."""
    trials, lacks_layer = _Trials(experiment, ablates=False), any(map(is_added_nowhere, circuit.roles))

    def best_with(sign: int) -> Candidate:
        @cache
        def made(layer: int | None) -> Candidate:
            claim = circuit if layer is None else _with(circuit, added_at=SiteName(layer, "hook_resid_pre"))
            strength = trials.at_usual_damage(claim, sign) if given is None else given
            return _candidate("" if layer is None else f"layer {layer}", claim, strength)

        layer = trials.best_layer(range(experiment.graph.n_layers), made) if lacks_layer else None
        name, (_, claim, strength) = "" if layer is None else f"layer {layer}", made(layer)
        return _candidate(name, claim, trials.best_strength(name, claim, strength)) if given is None else made(layer)

    found = [best_with(1)]
    if given is None and trials.lines[found[0][0]].induced < 0.5:
        found.append(best_with(-1))
    name, claim, strength = found[trials.best(range(len(found)), found.__getitem__)]
    experiment.reporter.notice(f"Chose {name}, of {len(trials.lines)} that were tried.")
    return _with(claim, strength=strength)


def _with(circuit: Circuit, **chosen: Any) -> Circuit:
    """A layer is chosen only for the directions that have none."""
    is_meant = is_added_nowhere if "added_at" in chosen else bool
    return replace(circuit, roles=tuple(replace(role, **chosen) if is_meant(role) else role for role in circuit.roles))
