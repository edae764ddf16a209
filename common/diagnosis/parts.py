"""The three sets of prompts of a diagnosis, which share none."""

from typing import NamedTuple

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.found_on import digests_of, on_examples

_LEAST = 2  # prompts in each set


class DiagnosisPrompts(NamedTuple):
    """Units are chosen on the first and must show on the second too. Only the third gives the numbers."""

    choosing: Experiment
    confirming: Experiment
    scoring: Experiment


def parts_of(experiment: Experiment) -> DiagnosisPrompts:
    """A task gives as many new prompts to choose and confirm on. A file's own are split into thirds."""
    examples, sampler = experiment.examples, experiment.sampler
    others = sampler.apart("diagnosis", len(examples), examples) if sampler else []
    if len(others) == len(examples) >= 2 * _LEAST:
        return DiagnosisPrompts(*on_examples(experiment, others).halves(), experiment)
    digests = digests_of(experiment)
    if len(distinct := sorted(set(digests))) < 3 * _LEAST:
        raise NotApplicable(
            f"Choosing, confirming and scoring need {_LEAST} prompts each. Use {3 * _LEAST} distinct ones."
        )
    experiment.rng("thirds").shuffle(distinct)
    thirds = (set(distinct[start::3]) for start in (0, 2, 1))
    rows = list(zip(experiment.rows, digests, strict=True))
    return DiagnosisPrompts(*(experiment.on_rows(row for row, digest in rows if digest in third) for third in thirds))
