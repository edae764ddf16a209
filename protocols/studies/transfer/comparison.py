"""From each model's reading to one result, with a row for each model."""

from collections import defaultdict
from collections.abc import Mapping

from circuit_assay import Estimate, Measurement, Table
from circuit_assay.common.evaluation.evaluate import filled
from circuit_assay.common.evaluation.quantities import Quantities
from circuit_assay.unstable import Caveat, MetricResult

from .lineup import training_steps
from .readings import Reading, no_value
from .tables import MEASURES

HEADLINE = "faithfulness_change"
# These describe the first model alone, so they would mislead in a result about all.
_OF_ONE_MODEL = ("accuracy", "dictionaries", "whole_vector", "whole_vector_ci", "ci_templates", "no_pass", "reason")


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
