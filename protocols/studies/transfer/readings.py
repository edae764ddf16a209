"""What is measured in one model, in a form that outlives it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from circuit_assay import Estimate, Experiment, Measurement, metric, shown_as
from circuit_assay.common.errors import NonFinite, NotApplicable
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.running.cache import Entry
from circuit_assay.common.evaluation.running.reports import entry_of
from circuit_assay.common.stats.populations import OF_TEMPLATES
from circuit_assay.unstable import Caveat

from .tables import COLUMNS, MEASURES, by_model

_NO_GAP = "The prompts do not score clearly above their twins, so this model does not do the task."


@dataclass(frozen=True)
class Reading:
    """One model on one task. Equal prompts get equal bootstrap draws, so two readings' estimates are paired."""

    estimates: Mapping[str, Estimate]  # of those measures that have a value
    caveats: list[Caveat]
    accuracy: float | None = None
    failure: str | None = None  # why the model could not be run


# The value is of the first and last models alone, so `rerun` compares each model's values.
@shown_as(figures="studies.transfer.figure:plots", sections=by_model, repeated=COLUMNS)
@metric("transfer", "TR", headline="gap", null=None)
def in_one_model(experiment: Experiment) -> Measurement:
    """One claim in several models"""
    gap, sites = experiment.clean - experiment.twin, experiment.sites()
    if not (gap.differs_from_zero and gap.point > 0):
        return Measurement(gap, warnings=[Caveat("no_share", f"{_NO_GAP} It gets no necessity or faithfulness.")])
    kept = experiment.faithfulness(experiment.alone(sites))
    return Measurement(gap, {"necessity": experiment.noising(sites), "faithfulness": kept})


def read(experiment: Experiment) -> tuple[Reading, Entry]:
    found = evaluate(in_one_model, experiment)
    result, estimates, caveats = found.result, {}, found.result.caveats
    if found.quantities is None:
        caveats.append(Caveat("no_share", str(result.reason)))
    else:
        for name in (name for name in MEASURES if name in found.quantities.by_key):
            try:
                estimates[name] = _detached(found.quantities.by_key[name])
            except (NotApplicable, NonFinite) as reason:
                caveats.append(Caveat("no_share", f"It gets no {name}. {reason}"))
    failure = result.reason if result.outcome == "error" else None
    return Reading(estimates, caveats, result.accuracy, failure), entry_of(in_one_model, result, experiment)


def unread(reason: str) -> Reading:
    return Reading({}, [Caveat("no_share", reason)], failure=reason)


def no_value() -> Estimate:
    return Estimate.fixed(math.nan, 1)


def _detached(estimate: Estimate) -> Estimate:
    """Keep the draws alone, since an estimate holds on to its model."""
    float(estimate)  # raises if it has no meaning
    return Estimate(estimate.at(slice(0, OF_TEMPLATES.stop)).__getitem__, estimate.n)
