"""The one evaluator: from a metric and a threshold to a result, and from a protocol's results to a verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from common.assay.experiment import Experiment
from common.assay.metric import Measurement, Metric, Protocol, Threshold
from common.assay.null import as_good, compare_with_null, is_significant, joint_p_value
from common.assay.quantities import cancellation_warnings, estimates_in, expanded, values_and_intervals
from common.assay.results import ProtocolResult, Result, Verdict
from common.errors import InputError, NonFinite, NotApplicable
from common.stats.estimates import prepare

_LEAST_ACCURACY = 0.65


def evaluate(metric: Metric, experiment: Experiment) -> Result:
    """A metric that breaks gives an `error` result, so that other metrics are not lost."""
    tasks = [experiment.bench.name, *([experiment.partner.name] if experiment.partner else [])]
    result = Result(
        metric=metric.name,
        id=metric.id,
        model=experiment.lab.model.name,
        task="+".join(tasks),
        n_prompts=len(experiment.bench.rows),
        headline=metric.headline,
        title=metric.about.title,
    )
    if experiment.circuit.roles:
        result.circuit, result.positions = (
            experiment.circuit.name,
            "declared" if experiment.circuit.labels and not metric.everywhere else "all",
        )
    result = attempted(result, partial(_measured, metric, experiment))
    if result.outcome != "error":
        result.warnings[:0] = _task_warnings(experiment)
    return result


def attempted(blank: Result, fill: Callable[[Result], Result]) -> Result:
    try:
        return fill(blank.model_copy())
    except (NotApplicable, InputError) as reason:  # such as stimuli that are too long for this model
        blank.outcome, blank.reason = "not_applicable", str(reason)
    except NonFinite as error:
        blank.outcome, blank.reason = "error", str(error)
    except Exception as error:
        blank.outcome, blank.reason = "error", f"{type(error).__name__}: {error}"
    return blank


def filled(result: Result, measurement: Measurement, quantities: Mapping[str, Any]) -> Result:
    result.quantities, result.intervals = values_and_intervals(quantities)
    result.value, result.ci = result.quantities[result.headline], result.intervals[result.headline]
    result.reading = measurement.reading() if measurement.reading else None
    result.n_prompts = measurement.n_items or result.n_prompts
    return result


def judged(result: Result, threshold: Threshold | None, protocol: str | None = None) -> Result:
    result = result.model_copy(update={"protocol": protocol, "warnings": list(result.warnings)})
    if threshold:
        result.threshold, result.comparison = threshold.value, threshold.comparison
    if threshold and result.value is not None:
        result.outcome = "pass" if threshold.passes(result.value) else "fail"
        if straddles(result):
            result.warnings.append("The interval straddles the threshold, so other prompts may give the other outcome.")
    return result


def straddles(result: Result) -> bool:
    if result.ci is None or result.comparison is None or result.threshold is None:
        return False
    return len(set(map(Threshold(result.comparison, result.threshold).passes, result.ci))) > 1


def verdict(protocol: Protocol, results: Sequence[Result]) -> ProtocolResult:
    outcomes = {result.outcome for result in results if result.threshold is not None}
    decided: Verdict = "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "incomplete"
    joint, reason = joint_p_value(results), None
    # Random circuits hold some real heads, and in a small model many of them meet every threshold.
    if decided == "pass" and joint and not is_significant(*joint):
        decided, reason = "incomplete", f"Every threshold is met, but {as_good(*joint)}."
    return ProtocolResult(
        protocol=protocol.name,
        model=results[0].model,
        task=results[0].task,
        verdict=decided,
        p_value=joint[0] if joint else None,
        reason=reason,
        title=protocol.about.title,
        conclusion=protocol.conclusion({r.metric: r.outcome for r in results}) if protocol.conclusion else None,
        establishes=protocol.about.paragraph("Establishes"),
        does_not_establish=protocol.about.paragraph("Does not establish"),
    )


def _measured(metric: Metric, experiment: Experiment, result: Result) -> Result:
    reporter, label = experiment.lab.reporter, f"{metric.name} on {result.task}"
    subtracted = metric.null is not None and metric.null.subtracted
    if subtracted and not experiment.settings.n_null:
        raise NotApplicable("The value is measured against random circuits. Set --n-null above 0.")
    reporter.stage(label)
    measurement = metric(experiment)
    value = measurement.value
    given = {metric.headline: value, **measurement.quantities}
    prepare(estimates_in(given))  # before any function among them asks for its runs one by one
    quantities = expanded(given)
    float(value)  # raises before the null is paid for, if there is no value

    reporter.stage(f"{label}, random circuits")
    result.null = compare_with_null(metric, experiment, measurement)
    if subtracted:
        if result.null is None:
            raise NotApplicable("No random circuit has a value to compare with. Use more prompts.")
        quantities |= {metric.headline: value - result.null.p95, f"raw_{metric.headline}": value}
    result = filled(result, measurement, quantities)
    result.warnings = list(cancellation_warnings(quantities, experiment.gap))
    if (null := result.null) and not is_significant(null.p_value, null.n):
        result.warnings.append(f"{as_good(null.p_value, null.n)}, so this is weak evidence.")
    return result


def _task_warnings(experiment: Experiment) -> Iterator[str]:
    try:
        accuracy = float(experiment.clean.score.positive.rate())
    except NonFinite:
        return
    if accuracy < _LEAST_ACCURACY:
        yield (
            f"The model prefers the right answer on only {accuracy:.0%} of the {experiment.bench.name} prompts: "
            "it does not do this task."
        )
