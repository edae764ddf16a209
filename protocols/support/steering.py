"""Add multiples of a claim's vectors, and measure the damage that they do on unrelated text."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from circuit_assay import Effect, Estimate, Experiment, NotApplicable, Table
from circuit_assay.common.evaluation.null import TIE, random_circuits
from circuit_assay.common.levels.random_directions import RandomDirections
from circuit_assay.common.memo import remembered
from circuit_assay.common.methods.sides import Sides, sides_of, variable_of
from circuit_assay.common.settings import Settings
from circuit_assay.protocols.support.behaviour.damage import Dial, as_made, damage_of, matched
from circuit_assay.unstable import Array, Direction, prepare

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine
    from circuit_assay.common.engine.readings.directions import Labels

_LADDER = (1 / 8, 1 / 4, 1 / 2, 1, 2)  # The curve is drawn at these multiples of `scale`, with both signs.
_N_RANDOM = 9  # of the null's directions are in the figure
_FIRST, _STRONGEST = 1 / 4, 2  # The search for a strength begins and must end at these multiples of `scale`.


def _null_of(experiment: Experiment) -> RandomDirections:
    return cast(RandomDirections, experiment.random_circuits)


class Steering:
    """One claim's vectors, each of which is added at its own sites."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._sites = experiment, experiment.steering_sites
        self.has_labels = any(at for _, at in self._sites)
        experiment.clean.add(self._sites, 0)  # which refuses a span at once

    @cached_property
    def scale(self) -> float:
        """The multiple of the vectors that is as long as the activations typically are from their mean."""
        units = dict.fromkeys(cast(Direction, unit) for unit, _ in self._sites)
        spreads = list(map(_null_of(self._experiment).spread, units))
        if not (total := sum(np.square(own).sum() / max(len(own), 1) for own in spreads)):
            raise NotApplicable("The activations at the claim's sites do not vary, so they give no scale.")
        return float(np.sqrt(total / sum(np.square(unit.subspace.rows).sum() for unit in units)))

    def effect(self, strength: float) -> Effect:
        experiment = self._experiment
        if not experiment.prompts.has_twins:
            return experiment.clean.add(self._sites, strength) - experiment.clean
        pushed = experiment.twin.add(self._sites, tuple(strength * self.sides.signs))
        return (pushed - experiment.twin).share_of(experiment.gap)

    def wrong_way(self, strength: float) -> Estimate:
        return (self.effect(strength).per_prompt * -float(np.sign(strength))).positive.rate()

    def damage(self, strength: float) -> Estimate:
        """If twins are pushed with either sign, so are the sentences, by turns."""
        experiment, sign = self._experiment, -1 if self.sides.rule else 1
        lasts = any(len(answer) > 1 for example in experiment.prompts.examples for answer in example.answers)
        text, sites = as_made(experiment, self._sites, lasts, is_whole=True)
        return damage_of(text, text.clean.add(sites, [strength * sign**row for row in text.rows]))

    def damages(self, strengths: Sequence[float]) -> list[float]:
        prepare(found := list(map(self.damage, strengths)))
        return list(map(float, found))

    def curve(self, strengths: Sequence[float], damage: float) -> Table:
        ladder = sorted(set(strengths) or {float(f"{s * step * self.scale:.2g}") for step in _LADDER for s in (-1, 1)})

        def column(values: Callable[[], Iterable[object]]) -> Callable[[], dict[str, object]]:
            return lambda: {f"{step:g}": value for step, value in zip(ladder, values(), strict=True)}

        columns = {
            "effect": column(lambda: map(self.effect, ladder)),
            "wrong_way": column(lambda: map(self.wrong_way, ladder)),
            "damage": column(lambda: self.damages(ladder)),
        }
        if self._experiment.settings.n_null != 0:
            of_random = cache(lambda: self._of_random(ladder, damage))
            columns["random_low"] = column(lambda: of_random().min(0))
            columns["random_high"] = column(lambda: of_random().max(0))
        return Table("strength", **columns)

    def _of_random(self, strengths: Sequence[float], damage: float) -> Array:
        """Return the curves of random directions, each scaled so that its damage is the claim's at that one point."""
        rivals = best_random(
            list(map(self._experiment.with_circuit, random_circuits(self._experiment, _N_RANDOM))), damage
        )
        (own,) = matched_strengths([self], damage)
        curves = [[one.effect(step * strength / own) for step in strengths] for one, strength in rivals]
        prepare(effect for curve in curves for effect in curve)
        return np.array([list(map(float, curve)) for curve in curves])

    @cached_property
    def sides(self) -> Sides:
        """It has a sign for each of the engine's prompts, and is the same for every claim of this shape."""
        experiment = self._experiment
        if not experiment.prompts.has_twins:
            return Sides(np.ones(len(experiment.prompts.rows)))
        added = {unit for unit, _ in self._sites}
        sites = tuple((unit.basis, labels) for unit, labels in _null_of(experiment).labels.items() if unit in added)
        return _sides(experiment.engine, variable_of(experiment), sites)


@remembered
def _sides(engine: "Engine", variable: str | None, sites: tuple[tuple[Direction, "Labels"], ...]) -> Sides:
    from circuit_assay.common.engine.readings.directions import averaged

    pairs = [] if variable else averaged(engine, engine.prompts.rows, sites)
    return sides_of(Experiment(engine, Settings()), variable, pairs)


def matched_strengths(claims: Sequence[Steering], damage: float, signs: Array | float = 1) -> list[float]:
    """A vector may always be added as it is given, however little the activations vary."""
    dials = [Dial(one.damage, _FIRST * one.scale, max(_STRONGEST * one.scale, 1)) for one in claims]
    # The damage of an edit at one token rises less evenly, and takes further steps.
    return matched(dials, damage, signs, 6 if any(one.has_labels for one in claims) else 3)


def best_random(rivals: Sequence[Experiment], damage: float) -> list[tuple[Steering, float]]:
    """Give each random claim a second try with evenly drawn vectors. Return the better try and its strength.

    A direction in which the activations vary carries most, but one in which they do not may steer with less damage.
    Whoever claims a vector has chosen its sign, so a random one gets that choice too.
    """
    tries = [Steering(one) for rival in rivals for one in (rival, _drawn_evenly(rival))]
    prepare(leads := [one.effect(_FIRST * one.scale) - one.effect(-_FIRST * one.scale) for one in tries])
    signs = np.where(np.array([lead.point for lead in leads]) < -TIE, -1.0, 1.0)
    matched = list(zip(tries, matched_strengths(tries, damage, signs), strict=True))
    prepare(effects := [one.effect(strength) for one, strength in matched])
    return [matched[first + (effects[first + 1].point > effects[first].point)] for first in range(0, len(tries), 2)]


def _drawn_evenly(experiment: Experiment) -> Experiment:
    null = _null_of(experiment)
    # The order of the largest numbers gives the seed, since their last digits differ between processors.
    largest = [np.argsort(-abs(unit.subspace.rows[0]))[:8].tolist() for unit in null.labels]
    return experiment.with_circuit(null.with_stand_ins(null.drawn_evenly(random.Random(str(largest)))))
