"""Finds a circuit at any level: score every unit, then take the strongest by the size of their score."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ..circuits.circuit import Circuit
from ..circuits.latent_levels import LatentLevel
from ..circuits.levels import EDGES
from ..circuits.scores import Scores
from ..errors import InputError
from ..experiment.experiment import Experiment
from ..stats.arithmetic import Array
from ..stats.estimates import Sample, prepare
from ..units.sites import Site, Unit
from .attributions import IG_BLENDS, GradientRun, gradient_run, latent_scores
from .edge_scores import sender_scores, strongest_edges

Method = Literal["eap", "eap-ig", "exact"]

MOST_EXACT = 4000  # units
_GROWTH = 1.3
_RESAMPLES = 100
_ROUNDING = 1e-7  # of the largest score


class Ranked(NamedTuple):
    """A circuit with every unit's score, which is positive if the unit helps."""

    circuit: Circuit
    faithfulness: float
    stability: dict[Unit, float]  # the share of resamples of the prompts that select each claimed unit


def rank(
    experiment: Experiment, method: Method | None, size: int | None, gradient_at: GradientRun | None = None
) -> Ranked:
    """With no size, more and more units are taken until they keep the faithfulness that the settings ask for."""
    level = experiment.level
    if size and size > (total := level.size(experiment.graph)):
        raise InputError(f"--size is {size:,}, and the model has {total:,} {level.name}. Give fewer.")
    if isinstance(level, LatentLevel):
        universe, per_prompt = _latent_scores(experiment, method or "eap-ig", gradient_at)
        if len(universe) < (size or 1):
            raise InputError(f"Only {len(universe):,} {level.name} have any effect on these prompts. Lower --size.")
        others: list[Unit] = list(level.extents) if len(universe) < level.size(experiment.graph) else []
    else:
        universe, per_prompt = unit_scores(
            experiment, method or ("eap-ig" if experiment.model.has_edges else "exact"), gradient_at
        )
        others = []
    if size and size > len(universe):
        raise InputError(f"--size is {size:,}, and the strongest {len(universe):,} edges are ranked. Give fewer.")
    scores = per_prompt.mean(0)

    def best(values: Array, count: int) -> list[Unit]:
        return level.connected(universe[index] for index in np.argsort(-abs(values), kind="stable")[:count])

    def kept(units: Sequence[Unit]) -> float:
        return float(experiment.faithfulness(experiment.alone(map(Site, units))))

    experiment.reporter.stage("Discovery: confirming by patching")
    count = size or 1
    while not size and count < len(universe) and kept(best(scores, count)) < experiment.settings.faithfulness:
        count = max(count + 1, round(count * _GROWTH))
    if not (chosen := best(scores, count)):
        raise InputError(f"The {count} strongest edges join no path from the embedding to the logits. Raise --size.")
    draws = experiment.selection.weights[1 : 1 + _RESAMPLES].astype(per_prompt.dtype)  # or the table would be widened
    resamples = [set(best(weights @ per_prompt, count)) for weights in draws]
    return Ranked(
        replace(
            level.circuit_of(chosen, "auto"), scores=rounded([*universe, *others], np.pad(scores, (0, len(others))))
        ),
        kept(chosen),
        {unit: sum(unit in drawn for drawn in resamples) / _RESAMPLES for unit in chosen},
    )


def rounded(units: Iterable[Unit], scores: Array) -> Scores:
    """Six digits keep the order, and halve the file."""
    return Scores((unit, float(f"{score:.6g}")) for unit, score in zip(units, scores, strict=True))


def unit_scores(
    experiment: Experiment, method: Method, gradient_at: GradientRun | None = None
) -> tuple[Sequence[Unit], Array]:
    """By prompt and unit: the score that is lost, or estimated to be, when the unit takes the twin's value.

    Of very many edges, only the strongest are scored.
    """
    if method == "exact":
        return experiment.universe, _exact_scores(experiment, experiment.universe)
    gradient = IG_BLENDS if method == "eap-ig" else gradient_run(experiment, gradient_at)
    if experiment.level is EDGES:
        return strongest_edges(experiment, gradient)
    columns: dict[Unit, int] = {node: column for column, node in enumerate(experiment.graph.senders)}
    return experiment.universe, sender_scores(experiment, gradient)[:, [columns[u] for u in experiment.universe]]


def _exact_scores(experiment: Experiment, universe: Sequence[Unit]) -> Array:
    if len(universe) > MOST_EXACT:
        raise InputError(
            f"--method exact makes a run for each of {len(universe):,} {experiment.level.name}; the limit is "
            f"{MOST_EXACT:,}. Use --method eap-ig."
        )
    clean = experiment.clean
    losses: list[Sample] = [(clean - clean.patch([Site(unit)], experiment.twin)).per_prompt for unit in universe]
    prepare(losses)
    return np.stack([loss.values for loss in losses], axis=1)


def _latent_scores(
    experiment: Experiment, method: Method, gradient_at: GradientRun | None = None
) -> tuple[Sequence[Unit], Array]:
    """Of those that have any effect. Most features never fire, and would only fill the memory and the file."""
    if method == "exact":
        latents, scores = experiment.universe, _exact_scores(experiment, experiment.universe)
    else:
        at_clean = method == "eap" and gradient_run(experiment, gradient_at) is experiment.engine.clean
        latents, sample = latent_scores(experiment, (float(at_clean),) if method == "eap" else IG_BLENDS)
        scores = sample.values[:, 0]
    sizes = np.maximum(scores.max(0), -scores.min(0))
    effective = np.flatnonzero(sizes > _ROUNDING * sizes.max(initial=0))
    return [latents[index] for index in effective.tolist()], scores[:, effective]
