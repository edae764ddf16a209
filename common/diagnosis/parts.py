"""The three sets of prompts of a diagnosis, which share no text."""

from contextlib import suppress
from typing import NamedTuple

from ..errors import NotApplicable
from ..experiment.experiment import Experiment

_LEAST = 2  # prompts in each set


class DiagnosisPrompts(NamedTuple):
    """Units are chosen on the first and must show on the second too. Only the third gives the numbers."""

    choosing: Experiment
    confirming: Experiment
    scoring: Experiment


def parts_of(experiment: Experiment) -> DiagnosisPrompts:
    """A task gives as many new prompts to choose and confirm on. A file's own are split into thirds."""
    count = experiment.n_prompts
    if others := experiment.drawn_apart("diagnosis", count, least=max(count, 2 * _LEAST)):
        with suppress(NotApplicable):  # they may share too many twins among themselves
            return DiagnosisPrompts(*others.halves(), experiment)
    if count < 3 * _LEAST:
        raise NotApplicable(
            f"Choosing, confirming and scoring need {_LEAST} prompts each. Use {3 * _LEAST} distinct ones."
        )
    rows = sorted(experiment.distinct.rows, key=lambda row: experiment.prompts.examples[row].texts)
    searching, scoring = experiment.split(experiment.rng("thirds").sample(rows, count), count - count // 3, _LEAST)
    return DiagnosisPrompts(*searching.halves(), scoring)
