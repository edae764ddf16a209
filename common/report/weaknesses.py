"""The weakest evidence of a group, in plain words, worst first."""

from collections.abc import Iterator

from ..caveat import GRAVE
from ..evaluation.null import shortfall
from ..evaluation.results import MetricResult
from ..evaluation.scripts import appearance_of
from ..evaluation.verdicts import straddles
from .groups import ResultGroup
from .numbers import value_of


def weaknesses(group: ResultGroup) -> list[str]:
    # The probes ask about other abilities, and the hypothesis tests for an ideal, so their failures say least.
    apart = {protocol.protocol for protocol in group.protocols if protocol.expected_to_fail}
    found = sorted((r.protocol in apart, rank, text) for r in group.results for rank, text in _of(r))
    doubts = [text for result in group.results for code, text in result.caveats if code in GRAVE]
    found += [(False, 1, f"{p.title} ({p.protocol.upper()}): {p.reason}") for p in group.protocols if p.reason]
    found += [(False, 1, text) for r in group.results if (text := appearance_of(r).weakness(r))]
    return list(dict.fromkeys([*doubts, *(text for _, _, text in sorted(found, key=lambda item: item[:2]))]))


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
