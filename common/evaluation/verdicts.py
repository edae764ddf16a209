"""From a value and a threshold to an outcome, and from a protocol's results to a verdict."""

from collections.abc import Sequence

from ..caveat import Caveat
from .joint import Further, joint_null
from .metric import Metric, Protocol, Threshold
from .null import JointNull, shortfall
from .results import MetricResult, NullSummary, ProtocolResult, Verdict


def judged(result: MetricResult, threshold: Threshold | None, protocol: str | None = None) -> MetricResult:
    """Hold the value to the threshold. Random circuits have their say in `judged_alone`, or in the verdict."""
    result = result.model_copy(update={"protocol": protocol})
    if threshold is None or result.by_construction:
        return result
    result.threshold, result.comparison = threshold.value, threshold.comparison
    if result.value is not None:
        result.outcome = "pass" if threshold.passes(result.value) else "fail"
        if result.outcome == "pass" and result.no_pass:
            result.outcome, result.reason = "report", f"The threshold is met, but {result.no_pass}."
        if straddles(result):
            text = "The interval straddles the threshold, so other prompts may give the other outcome."
            result.warn([Caveat("straddles_threshold", text)])
    return result


def judged_alone(result: MetricResult, metric: Metric, n_null: int | None) -> MetricResult:
    """A metric that runs outside a protocol must beat its random circuits, as a protocol must."""
    result = judged(result, metric.threshold)
    if result.outcome != "pass" or metric.null is None:
        return result
    if n_null == 0:
        result.reason = _no_control("--n-null 0", result)
    elif doubt := _doubt([result], result.null):
        result.outcome, result.reason = "report", f"The threshold is met, but {doubt}."
    return result


def straddles(result: MetricResult) -> bool:
    if result.ci is None or result.comparison is None or result.threshold is None:
        return False
    return len(set(map(Threshold(result.comparison, result.threshold).passes, result.ci))) > 1


def verdict(
    protocol: Protocol,
    results: Sequence[MetricResult],
    n_null: int | None,
    further: Further | None,
    is_brief: bool = False,
) -> ProtocolResult:
    """Results that are brief have no details, and nulls only if all of them pass."""
    measured = [result for result in results if result.outcome != "skipped"]
    tested = [result for result in measured if result.threshold is not None]
    outcomes = {result.outcome for result in tested}
    decided: Verdict = "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "incomplete"
    # More random circuits are run only where the verdict hangs on them.
    costs = [metric.cost for metric, _ in protocol.table]
    joint = joint_null(results, n_null, further if decided == "pass" else None, costs)
    joint = None if is_brief and decided != "pass" else joint
    rows = [(metric, result) for (metric, _), result in zip(protocol.table, results, strict=True) if result.comparison]
    controlled = [result for metric, result in rows if metric.null]
    reason, conclude = None, None if is_brief else protocol.conclusion
    if not tested:
        reason = "No metric with a threshold gives any evidence for this claim."
    elif outcomes <= {"pass", "report"} and "report" in outcomes:
        reason = f"Every threshold is met, but {next(result.no_pass for result in tested if result.no_pass)}."
    elif decided == "pass" and not (controlled or any(metric.draws_own_control for metric, _ in rows)):
        reason = _no_control("no metric with a threshold has a null", tested[0])
    elif decided == "pass" and n_null == 0:
        reason = _no_control("--n-null 0", tested[0])
    # Random circuits hold some real heads, and in a small model many of them meet every threshold.
    elif decided == "pass" and (doubt := _doubt(controlled, joint)):
        decided, reason = "incomplete", f"Every threshold is met, but {doubt}."
    return ProtocolResult(
        protocol=protocol.name,
        model=results[0].model,
        task=results[0].task,
        level=results[0].level or "heads",
        verdict=decided,
        p_value=joint.p_value if joint else None,
        reason=reason,
        warnings=[
            warning for warning in (tested or measured)[0].warnings if all(warning in r.warnings for r in tested)
        ],
        title=protocol.about.title,
        conclusion=conclude({r.metric: r for r in results}) if conclude else None,
        note=protocol.note,
        question=protocol.about.paragraph("Asks") or None,
        expected_to_fail=protocol.expected_to_fail,
        establishes=protocol.about.paragraph("Establishes"),
        does_not_establish=protocol.about.paragraph("Does not establish"),
    )


def _doubt(controlled: Sequence[MetricResult], null: JointNull | NullSummary | None) -> str | None:
    """Say why random circuits do not single the claim out on these metrics, if they do not."""
    if unscored := [result.metric for result in controlled if not result.null]:
        return f"{unscored[0]} could not be set against any random circuit"
    return shortfall(null) if null else None


def _no_control(why: str, result: MetricResult) -> str:
    sentence = f"No control was run ({why}), so random circuits may do as well."
    if result.units_claimed is None:
        return sentence
    claimed, every = result.units_claimed
    return f"{sentence} The circuit claims {claimed} of the model's {every:,} {result.level} ({claimed / every:.0%})."
