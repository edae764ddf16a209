"""The rows that ask whether a yes is worth anything: does it survive other choices, and is the claim lean?"""

from collections.abc import Sequence

from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.results import Answer
from circuit_assay.common.report.numbers import shown
from circuit_assay.protocols.metrics.spare_units import WITHIN
from circuit_assay.protocols.support.robustness.contradictions import Comparison

from .words import TOO_FEW, asked, by_interval, earned, has_too_few, worst

_STOPPED = "The review was stopped before this row."


def comparison_of(evidence: Evidence, main: Sequence[Answer]) -> Comparison | None:
    """Set the other choices against the rows needed and enough as they stand after their last look."""
    if not (result := evidence.first.get("robustness")) or result.value is None or has_too_few(result):
        return None
    rows = [row for row in main if row.ci]
    values, intervals = {row.name: row.value for row in rows}, {row.name: row.ci for row in rows}
    return Comparison(result.quantities | values, result.intervals | intervals)


def choices(evidence: Evidence, main: Sequence[Answer]) -> Answer:
    answer = asked("choices", "Does it survive other choices?")
    if not (result := evidence.first.get("robustness")):
        return answer.model_copy(update={"doubt": _STOPPED})
    answer.metric = result.metric
    if not (found := comparison_of(evidence, main)):
        return answer.model_copy(update={"doubt": result.reason if result.value is None else TOO_FEW})
    answer.measure = f"the share of {len(found.choices)} choices that agree"
    answer.value, answer.threshold, answer.comparison = found.agreeing, 1, ">="
    answer.n_prompts, furthest = result.n_prompts, found.weightiest
    answer.detail = str(furthest) if shown(furthest.value) != shown(furthest.default_value) else None
    if found.contradictions:
        answer.word = "no"
    elif any(row.straddles for row in main):
        answer.doubt = "The default's own answer is unclear."
    else:
        return earned(answer, result)
    return answer


def lean(evidence: Evidence) -> Answer:
    row = asked("lean", "Is it lean?")
    if "spare_units" not in evidence.first:
        return row.model_copy(update={"doubt": _STOPPED})
    spare, direct = _by_spare_units(row, evidence), evidence.first.get("direct_path")
    if not direct or direct.value is None:
        return spare
    measure = "the share of its effect that goes straight to the logits"
    by_path = by_interval(row.model_copy(update={"metric": direct.metric, "measure": measure}), evidence)
    if by_path.word == "no":
        by_path.detail = "So it is the answer itself, and no step towards it."
    return worst([by_path, spare] if direct.units_claimed and direct.units_claimed[0] == 1 else [spare, by_path])


def _by_spare_units(row: Answer, evidence: Evidence) -> Answer:
    """The share has no interval. So the word is that of the change which taking out just over a half makes."""
    result = evidence.latest("spare_units")
    answer = row.model_copy(update={"metric": result.metric, "doubt": result.reason})
    if result.value is None:
        return answer
    found, ci = result.quantities, evidence.interval(result.metric, "change_without_most")
    answer.measure = (
        f"the share of its {result.level} that can go, weakest first, with {found['measured_as']} within {WITHIN}"
    )
    answer.value, answer.threshold, answer.comparison, answer.n_prompts = result.value, 0.5, "<=", result.n_prompts
    answer.control = f"without {found['n_most']:,}: {shown(found['change_without_most'], ci)}"
    if not ci or has_too_few(result):
        answer.doubt = TOO_FEW
    elif ci[0] > WITHIN or ci[1] < -WITHIN:
        return earned(answer, result)
    elif max(map(abs, ci)) <= WITHIN:
        answer.word = "no"
    else:
        answer.straddles, answer.doubt = True, "More than half may be spare."
    return answer
