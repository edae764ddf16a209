"""Scores every unit of a level by how much it helps: by attribution, or by patching each in turn."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..levels.ranking import IG_BLENDS
from ..stats.arithmetic import Array
from ..stats.estimates import Sample, prepare
from ..units.sites import Site, Unit
from .attributions import GradientRun, gradient_run

Method = Literal["eap", "eap-ig", "exact"]

MOST_EXACT = 4000  # units


def unit_scores(
    experiment: Experiment, method: Method | None = None, gradient_at: GradientRun | None = None
) -> tuple[Sequence[Unit], Array]:
    """For each prompt and unit, return the score that is lost, or estimated to be, when it takes the twin's value.

    Of very many edges, only the strongest are scored.
    """
    level = experiment.level
    if method is None:
        return default_scores(experiment)[1:]
    if method != "exact":
        gradient = gradient_run(experiment, gradient_at) if method == "eap" else IG_BLENDS
        return experiment.ranking.worth_ranking(*experiment.ranking.attributions(gradient))
    if (size := level.size(experiment.graph)) > MOST_EXACT:
        raise InputError(
            f"--method exact makes a run for each of {size:,} {level.name}; the limit is {MOST_EXACT:,}. "
            "Use --method eap-ig."
        )
    return _by_patching(experiment)


def default_scores(experiment: Experiment) -> tuple[Method, Sequence[Unit], Array]:
    """Score by EAP-IG or, if it lacks edges or a gradient and the units are few, by exact patching. Also say which."""
    try:
        if experiment.level.has_few_units:
            experiment.model.require_edges()
        return "eap-ig", *unit_scores(experiment, "eap-ig")
    except NotApplicable:
        if not experiment.level.has_few_units:
            raise
    return "exact", *_by_patching(experiment)


def _by_patching(experiment: Experiment) -> tuple[Sequence[Unit], Array]:
    clean, universe = experiment.clean, experiment.universe
    losses: list[Sample] = [(clean - clean.patch([Site(unit)], experiment.twin)).per_prompt for unit in universe]
    prepare(losses)
    return experiment.ranking.worth_ranking(universe, np.stack([loss.values for loss in losses], axis=1))
