"""An audit in a few plain sentences: what holds, what does not, what to try next, and what is weakest."""

from collections.abc import Iterator

from circuit_assay.common.caveat import GRAVE
from circuit_assay.common.evaluation.null import shortfall
from circuit_assay.common.evaluation.verdicts import straddles
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.common.report.numbers import listed, value_of
from circuit_assay.unstable import MetricResult


def summary(group: ResultGroup) -> list[str]:
    if len(group.protocols) < 2:
        return []
    return [" ".join(sentences) for part in (_holds, _fails, _to_try) if (sentences := list(part(group)))]


def _holds(group: ResultGroup) -> Iterator[str]:
    # A review, where there is one, has already given these two.
    if not group.review and (kept := group.find("faithfulness")):
        yield f"Alone, the circuit keeps {kept.value:z.0%} of the effect of all {kept.level} ({_control(kept)})."
    if not group.review and (lost := group.find("cate")):
        yield f"Ablating it removes {lost.value:z.0%} of the gap ({_control(lost)})."
    if passed := _with_verdict(group, "pass"):
        yield f"It passes {listed(passed)}."
    else:
        yield "A quick audit can give no pass." if group.quick else "It passes no protocol."


def _control(result: MetricResult) -> str:
    return f"random circuits: {result.null.mean:z.0%}" if result.null else "no control"


def _fails(group: ResultGroup) -> Iterator[str]:
    for name in _with_verdict(group, "fail"):
        if name.lower() in (protocol.protocol for protocol in group.counted):
            failed = [result.metric for result in group.of(name.lower()) if result.outcome == "fail"]
            yield f"It fails {name} on {listed(failed)}."
    if (unsettled := _with_verdict(group, "incomplete")) and not group.quick:
        yield f"{listed(unsettled)} could not be settled."
    if failed := [result.metric for result in group.of("hypothesis_tests") if result.outcome == "fail"]:
        yield f"Of the five hypothesis tests it fails {listed(failed)}."
    if found := group.find("diagnose"):
        if missing := [*found.quantities["missing"], *found.quantities["missing_together"]]:
            yield f"Something is missing: {listed(missing)}."
        if backups := list(found.quantities["backups"]):
            yield f"When a part of it is ablated, the model falls back on {listed(backups)}."


def _to_try(group: ResultGroup) -> Iterator[str]:
    if found := group.find("diagnose"):
        added, idle = (found.quantities[key] for key in ("missing", "idle"))
        steps = ["add what is missing"] * bool(added or found.quantities["missing_together"])
        steps += [f"drop {listed(list(idle))}, of which none changed much here"] if idle else []
        if steps:
            before = found.quantities["faithfulness"]
            yield f"Next, {', and '.join(steps)}."
            change = f"from {before:z.2f} to {found.value:z.2f}"
            yield f"On prompts that played no part in that choice, that takes F {change}."
            yield "--repair FILE writes that circuit."
    if group.identity["level"] == "heads" and not group.circuit.get("roles"):
        yield "To test what the heads do, give them roles: `discover --roles` proposes some."


def _with_verdict(group: ResultGroup, verdict: str) -> list[str]:
    names = (protocol.protocol for protocol in group.protocols if protocol.verdict == verdict)
    return [name.upper() for name in names if name != "hypothesis_tests"]


def weaknesses(group: ResultGroup) -> list[str]:
    """List the weakest evidence in plain words, worst first."""
    # The probes ask about other abilities, and the hypothesis tests for an ideal, so their failures say least.
    apart = {protocol.protocol for protocol in group.protocols if protocol.expected_to_fail}
    results = (_on_most_prompts(result, group) for result in group.results)
    found = sorted((r.protocol in apart, rank, text) for r in results for rank, text in _of(r))
    doubts = [text for result in group.results for code, text in result.caveats if code in GRAVE]
    found += [(False, 1, f"{p.title} ({p.protocol.upper()}): {p.reason}") for p in group.protocols if p.reason]
    if (heads := group.find("head_map")) and (missing := ", ".join(heads.quantities["missing_heads"])):
        found.append((False, 1, f"Heads outside the circuit also matter: {missing}."))
    return list(dict.fromkeys([*doubts, *(text for _, _, text in sorted(found, key=lambda item: item[:2]))]))


def _on_most_prompts(result: MetricResult, group: ResultGroup) -> MetricResult:
    """Return the review's last look at it, unless a protocol's verdict rests on the first."""
    looks = (look for look in group.last_looks if look.metric == result.metric and look.value is not None)
    last = next(looks, None) if result.protocol is None else None
    return last.model_copy(update={"null": result.null}) if last else result


def _of(result: MetricResult) -> Iterator[tuple[int, str]]:
    if result.threshold is None or result.outcome == "skipped":
        return
    name, needs = f"{result.title} ({result.metric})", f"{result.comparison} {result.threshold:g}"
    if result.value is None:
        yield 2, f"{name} could not be tested. {result.reason}"
    elif result.outcome == "fail":
        close = ", though other prompts might pass" if straddles(result) else ""
        exactly = "exactly " if round(result.value, 9) == result.threshold else ""
        text = f"{name} fails: {exactly}{value_of(result)} where {needs} is needed{close}. {result.reading or ''}"
        yield 1 if close else 0, text.rstrip()
    elif (null := result.null) and (doubt := shortfall(null)):
        yield 3, f"{name} meets its threshold, but {doubt}."
    elif straddles(result):
        yield (
            4,
            f"{name} meets its threshold with {value_of(result)}, but its interval reaches past {result.threshold:g}.",
        )
