"""A claim with units added or taken out, and which outside units are worth trying."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

from ..circuits.latent_levels import LatentLevel
from ..circuits.levels import EDGES, HEADS
from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.runs import Run
from ..methods.attributions import IG_BLENDS, latent_scores
from ..methods.ranking import unit_scores
from ..stats.arithmetic import Array
from ..stats.estimates import Estimate, prepare
from ..units.sites import Site, Unit


def alone(experiment: Experiment, added: Iterable[Unit] = (), without: Collection[Unit] = ()) -> Run:
    """An added edge runs where its sender is said to act, as it would in a file. Other units run at all positions."""
    circuit, level = experiment.circuit, experiment.level
    kept = level.sites(circuit, (unit for unit in experiment.units if unit not in without))
    return experiment.alone([*kept, *(level.sites(circuit, added) if level is EDGES else map(Site, added))])


def ablated(experiment: Experiment, without: Collection[Unit]) -> Run:
    """The whole model, less some of the claim's units."""
    return experiment.clean.patch(experiment.level.sites(experiment.circuit, without), experiment.twin)


def distance(experiment: Experiment, run: Run) -> Estimate:
    """From the model, prompt by prompt. F could be brought to 1 by errors that cancel."""
    return (run - experiment.clean).mean_absolute / abs(experiment.universe_effect())


def points(estimates: Iterable[Estimate]) -> Array:
    prepare(every := list(estimates))
    return np.array([estimate.point for estimate in every])


def attributions(experiment: Experiment) -> dict[Unit, float]:
    """In the whole model. Where there is no gradient, few enough units are patched one by one."""

    def means(units: Sequence[Unit], scores: Array) -> dict[Unit, float]:
        return dict(zip(units, scores.mean(0).tolist(), strict=True))

    if isinstance(experiment.level, LatentLevel):
        latents, sample = latent_scores(experiment, IG_BLENDS)
        return means(latents, sample.values[:, 0])
    with suppress(NotApplicable):
        return means(*unit_scores(experiment, "eap-ig"))
    if experiment.level is EDGES:
        raise NotApplicable("Searching among edges needs the score's gradient.")
    return means(*unit_scores(experiment, "exact"))


def switches(experiment: Experiment, run: Run) -> dict[Unit, Array]:
    """By the gradient in this run, each node's gain from running and its loss from being corrupted.

    At other levels, or without a gradient, there are none.
    """
    from ..engine.gradients import switch_attributions

    with suppress(NotApplicable):
        if experiment.level.name in ("heads", "nodes"):
            found = experiment.selection.read(switch_attributions, run.intervention, experiment.level is not HEADS)
            return dict(zip(experiment.universe, found.values.mean(0).T, strict=True))
    return {}


def outside(experiment: Experiment, sizes: dict[Unit, float], also_inside: Iterable[Unit] = ()) -> list[Unit]:
    """The units that do not run with the circuit, the largest first."""
    inside = {*experiment.units, *experiment.free, *also_inside}
    return sorted((unit for unit, size in sizes.items() if size and unit not in inside), key=lambda u: -abs(sizes[u]))
