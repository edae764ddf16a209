"""The weakest evidence of a run, in plain words, worst first."""

from collections.abc import Iterator

from common.assay.evaluate import straddles
from common.assay.null import is_significant
from common.assay.results import Result
from common.report.runs import Run


def weaknesses(run: Run) -> list[str]:
    # The probes ask about other abilities than the task, so their failures say least about the claim.
    found = sorted((r.protocol == "ex03", rank, text) for r in run.results for rank, text in _of(r))
    doubts = [warning for result in run.results for warning in result.warnings if "does not do this task" in warning]
    found += [(False, 1, f"{p.title} ({p.protocol.upper()}): {p.reason}") for p in run.protocols if p.reason]
    heads = run.find("head_map")
    if heads and heads.quantities.get("missing_heads"):
        missing = ", ".join(heads.quantities["missing_heads"])
        found.append((False, 1, f"Heads outside the circuit also matter: {missing}."))
    return list(dict.fromkeys([*doubts, *(text for _, _, text in sorted(found, key=lambda item: item[:2]))]))


def _of(result: Result) -> Iterator[tuple[int, str]]:
    if result.threshold is None:
        return
    name, needs = f"{result.title} ({result.metric})", f"{result.comparison} {result.threshold:g}"
    if result.value is None:
        yield 2, f"{name} could not be tested. {result.reason}"
    elif result.outcome == "fail":
        close = ", though other prompts might pass" if straddles(result) else ""
        text = f"{name} fails: {result.value:.2f} where {needs} is needed{close}. {result.reading or ''}"
        yield 1 if close else 0, text.rstrip()
    elif result.null and not is_significant(result.null.p_value, result.null.n):
        yield 3, f"{name} passes, but some random circuits do as well (p = {result.null.p_value:.2g})."
    elif straddles(result):
        yield 4, f"{name} passes with {result.value:.2f}, but its interval reaches past {result.threshold:g}."
