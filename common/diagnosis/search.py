"""Finds missing units, idle ones and backups on some prompts. Each must show on others too."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..circuits.circuit import Role
from ..experiment.experiment import Experiment
from ..methods.parts import MOST_UNITS
from ..runs import Run
from ..stats.estimates import Estimate, prepare
from ..units.sites import Site, Unit
from .parts import DiagnosisPrompts
from .trials import ablated, alone, attributions, distance, outside, points

# Shares of the effect.
CLOSER = 0.02  # a missing unit brings the circuit so much closer to the model
IDLE, IDLE_ON_A_PROMPT = 0.02, 0.05  # an idle one moves the mean by less, and a typical prompt
HARMLESS = 0.03  # all idle ones together take the circuit no further from the model
BACKS_UP = 0.05  # a backup's effect grows by so much
FAR, _BROKEN = 0.25, 0.5  # distances of a circuit from the model

_MOST_ADDED, _TRIED, _TRIED_AS_BACKUPS, _TRIED_AS_IDLE = 10, 4, 6, 40
_LARGEST_GROUP = 1024

_Without = Callable[[Experiment, Collection[Unit]], Run]


class Backup(NamedTuple):
    """An outside unit's effect before and after a role is ablated."""

    role: str
    before: Estimate
    after: Estimate


@dataclass(frozen=True)
class Diagnosis:
    """Its estimates are all of prompts that chose nothing."""

    missing: dict[Unit, Estimate]  # in the order of their finding, with the change in F from adding each
    together: Sequence[Unit]  # further units that help only as a group
    idle: dict[Unit, Estimate]  # with the loss in F without each
    backups: dict[Unit, Backup]
    n_tried_as_idle: int

    @property
    def added(self) -> list[Unit]:
        return [*self.missing, *self.together]


def diagnosis_of(parts: DiagnosisPrompts) -> Diagnosis:
    choosing, confirming, scoring = parts
    scores = attributions(choosing)
    missing = _confirmed(confirming, list(_missing(choosing, scores)))
    together = _together(choosing, confirming, missing, scores)
    added, tried = [*missing, *together], choosing.units
    if len(tried) > MOST_UNITS:
        tried = sorted(tried, key=lambda unit: abs(scores.get(unit, 0)))[:_TRIED_AS_IDLE]
    idle, backups = _idle(choosing, confirming, added, tried), _backups(choosing, confirming, scores)
    effect, steps = scoring.universe_effect(), [alone(scoring, missing[:count]) for count in range(len(missing) + 1)]
    return Diagnosis(
        {unit: (steps[count + 1] - steps[count]).share_of(effect) for count, unit in enumerate(missing)},
        together,
        {unit: (alone(scoring, added) - alone(scoring, added, [unit])).share_of(effect) for unit in idle},
        {unit: _backup(scoring, role, unit) for unit, role in backups.items()},
        len(tried),
    )


def _missing(experiment: Experiment, scores: dict[Unit, float]) -> Iterator[Unit]:
    """A gradient in the circuit's own run misses a head whose attention is saturated, so the model's is asked too."""
    added: list[Unit] = []
    while len(added) < _MOST_ADDED:
        run = alone(experiment, added)
        gains = {unit: float(both[0]) for unit, both in experiment.ranking.switches(run).items()}
        ranked = [outside(experiment, sizes, added) for sizes in (gains, scores) if sizes]
        count = _TRIED * (2 if not added or len(ranked) == 1 else 1)
        tried = list(dict.fromkeys(unit for units in ranked for unit in units[:count]))
        now, *others = points(
            distance(experiment, one) for one in (run, *(alone(experiment, [*added, u]) for u in tried))
        )
        if not tried or now - min(others) < CLOSER:
            return
        added.append(tried[int(np.argmin(others))])
        yield added[-1]


def _confirmed(experiment: Experiment, chosen: Sequence[Unit]) -> list[Unit]:
    found: list[Unit] = []
    for unit in chosen:
        before, after = alone(experiment, found), alone(experiment, [*found, unit])
        if (distance(experiment, before) - distance(experiment, after)).point >= CLOSER / 2:
            found.append(unit)
    return found


def _together(choosing: Experiment, confirming: Experiment, added: list[Unit], scores: dict[Unit, float]) -> list[Unit]:
    """An edge needs a whole path, and one neuron does little. So if the circuit is still far off, the strongest
    outside units are added in ever larger groups, until they halve its distance.
    """
    now, ranked = distance(choosing, alone(choosing, added)).point, outside(choosing, scores, added)
    size, most = 2, min(_LARGEST_GROUP, 2 * len(ranked), choosing.level.size(choosing.graph) // 8)
    while now > FAR and size <= most:
        if distance(choosing, alone(choosing, [*added, *ranked[:size]])).point < now / 2:
            before, after = (
                distance(confirming, alone(confirming, more)) for more in (added, [*added, *ranked[:size]])
            )
            return ranked[:size] if (before - after).point >= CLOSER else []
        size *= 2
    return []


def _idle(choosing: Experiment, confirming: Experiment, added: list[Unit], tried: Sequence[Unit]) -> list[Unit]:
    """In the mended circuit, since whatever feeds a missing unit would look idle without it."""
    idle = _spare(choosing, confirming, tried, lambda half, units: alone(half, added, units))
    if distance(choosing, alone(choosing, added)).point <= _BROKEN:
        return idle
    # In a circuit that hardly works every unit looks idle, so the whole model must do without it too.
    return _spare(choosing, confirming, idle, ablated)


def _spare(choosing: Experiment, confirming: Experiment, tried: Sequence[Unit], without: _Without) -> list[Unit]:
    spare = list(tried)
    for half in (choosing, confirming):
        whole, effect = without(half, ()), half.universe_effect()
        losses = {unit: (whole - without(half, [unit])).share_of(effect) for unit in spare}
        prepare(losses.values())
        spare = [
            u for u, loss in losses.items() if abs(loss.point) < IDLE and loss.mean_absolute.point < IDLE_ON_A_PROMPT
        ]
        if half is choosing:
            spare = _spare_together(half, without, sorted(spare, key=lambda unit: losses[unit].mean_absolute.point))
    return sorted(spare, key=list(tried).index)


def _spare_together(experiment: Experiment, without: _Without, spare: Sequence[Unit]) -> list[Unit]:
    """Of two that can stand in for each other, each looks idle. As many go as a bisection finds harmless."""
    limit = distance(experiment, without(experiment, ())).point + HARMLESS
    safe, unsafe = 0, len(spare) + 1
    while unsafe - safe > 1:
        middle = unsafe - 1 if unsafe > len(spare) else (safe + unsafe) // 2
        harmless = distance(experiment, without(experiment, spare[:middle])).point <= limit
        safe, unsafe = (middle, unsafe) if harmless else (safe, middle)
    return list(spare[:safe])


def _backup(experiment: Experiment, role: Role, unit: Unit) -> Backup:
    sites, noising = experiment.role_sites(role), experiment.noising
    return Backup(role.name, noising([Site(unit)]), noising([*sites, Site(unit)]) - noising(sites))


def _backups(choosing: Experiment, confirming: Experiment, scores: dict[Unit, float]) -> dict[Unit, Role]:
    """Each comes with the role whose ablation brings it out."""

    def growth(backup: Backup) -> Estimate:
        return backup.after - backup.before.map(np.maximum, 0)

    usual, trials = choosing.ranking.switches(choosing.clean), []
    for role in choosing.circuit.roles:
        now = choosing.ranking.switches(choosing.clean.patch(choosing.role_sites(role), choosing.twin))
        growths = {
            unit: float(both[1] - max(usual[unit][1], 0)) / abs(choosing.gap.point) for unit, both in now.items()
        }
        likely = {unit: size for unit, size in growths.items() if size > BACKS_UP / 2} if now else scores
        trials += [(role, unit) for unit in outside(choosing, likely)[:_TRIED_AS_BACKUPS]]
    sizes = dict(zip(trials, points(growth(_backup(choosing, *trial)) for trial in trials), strict=True))
    chosen = [trial for trial in sorted(trials, key=sizes.__getitem__) if sizes[trial] >= BACKS_UP]
    again = {trial: growth(_backup(confirming, *trial)) for trial in chosen}
    prepare(again.values())
    found = {
        unit: role for (role, unit), size in again.items() if size.point >= BACKS_UP / 2 and size.differs_from_zero
    }
    return dict(sorted(found.items(), key=lambda item: -again[item[1], item[0]].point))
