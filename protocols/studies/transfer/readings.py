"""What is measured in each model, in a form that outlives it, and the one result that is made of all."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from circuit_assay import Estimate, Experiment, Measurement, Table, metric, shown_as
from circuit_assay.common.errors import NonFinite, NotApplicable
from circuit_assay.common.evaluation.evaluate import evaluate, filled
from circuit_assay.common.evaluation.quantities import Quantities
from circuit_assay.common.evaluation.running.cache import Entry
from circuit_assay.common.evaluation.running.reports import entry_of
from circuit_assay.common.stats.populations import OF_TEMPLATES
from circuit_assay.unstable import Caveat, MetricResult

from .lineup import training_steps
from .tables import COLUMNS, MEASURES, by_model

_NO_GAP = "The prompts do not score clearly above their twins, so this model does not do the task."
HEADLINE = "faithfulness_change"
# These describe the first model alone, so they would mislead in a result about all.
_OF_ONE_MODEL = ("accuracy", "dictionaries", "whole_vector", "whole_vector_ci", "ci_templates", "no_pass", "reason")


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


def compared(of_first: MetricResult, readings: Mapping[str, Reading], models: str) -> MetricResult:
    result = of_first.model_copy(update=dict.fromkeys(_OF_ONE_MODEL))
    result.model, result.headline, result.outcome = models, HEADLINE, "report"
    result.warnings, result.warning_codes = [], []
    result.warn(_caveats(readings))
    measurement = _measurement(readings)
    if failed := [label for label, reading in readings.items() if reading.failure]:
        result.outcome, result.reason = "error", f"{', '.join(failed)} could not be run. The others are listed."
        measurement = Measurement(no_value(), tables=measurement.tables)
    elif measurement.no_value:
        result.outcome, result.reason = "not_applicable", measurement.no_value
    return filled(result, measurement, Quantities(HEADLINE, measurement)).result


def _measurement(readings: Mapping[str, Reading]) -> Measurement:
    first, *later = readings
    columns: dict[str, Mapping[str, Estimate | float | None]] = {}
    for name in MEASURES:
        own = {label: reading.estimates.get(name, no_value()) for label, reading in readings.items()}
        columns |= {name: own, f"{name}_change": {label: own[label] - own[first] for label in later}}
    columns["accuracy"] = {label: reading.accuracy for label, reading in readings.items()}
    if steps := training_steps(list(readings)):
        columns["step"] = steps
    ends, tables = (first, later[-1]), [Table("model", **columns)]
    if lacking := [label for label in ends if "faithfulness" not in readings[label].estimates]:
        reason = f"There is no faithfulness in {' or '.join(lacking)}, so the first and the last cannot be compared."
        return Measurement(no_value(), tables=tables, no_value=reason)
    before, after = (readings[label].estimates["faithfulness"] for label in ends)
    return Measurement(
        after - before,
        reading=lambda: f"Alone, the claim keeps {before:z.0%} of the effect in {first} and {after:z.0%} in {ends[1]}.",
        tables=tables,
    )


def _caveats(readings: Mapping[str, Reading]) -> list[Caveat]:
    """A warning names its models, unless it holds for all."""
    labels: dict[Caveat, list[str]] = defaultdict(list)
    for label, reading in readings.items():
        for caveat in dict.fromkeys(reading.caveats):
            labels[caveat].append(label)
    return [
        caveat if len(own) == len(readings) else caveat._replace(text=f"{', '.join(own)}: {caveat.text}")
        for caveat, own in labels.items()
    ]
