"""The answers about a claim on a behaviour, which a judge finds in the model's responses."""

from collections.abc import Iterator, Sequence
from itertools import product

from circuit_assay import above, below
from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.results import Answer, MetricResult
from circuit_assay.common.report.numbers import shown
from circuit_assay.common.stats.estimates import UNBOUNDED, Bounds
from circuit_assay.protocols.support.behaviour.search import MOST_DAMAGE
from circuit_assay.protocols.support.behaviour.texts import LESS_LIKELY, MORE_REPETITION

from .words import against_null, asked, by_interval, quoted, worst

LEAST_GAP = 0.3  # of a judge that scores from 0 to 1. This is the accuracy of 0.65 that other reviews ask for.
_EDITS = {"behaviour_removed": "ablated", "behaviour_induced": "added"}
# Each sign of a broken model in its responses, by its quantity: what it is, and its limit.
_SIGNS = {
    "likelihood_lost": ("the fall in the responses' log-probability for each token", LESS_LIKELY),
    "repetition_gained": ("the rise in the share of the responses that repeats itself", MORE_REPETITION),
}


def of_responses(evidence: Evidence) -> list[Answer]:
    edited = [
        result for name in _EDITS if name in evidence.first and "edit" in (result := evidence.latest(name)).quantities
    ]
    answers = [_task(evidence), _moved(evidence, "needed", "Does ablating the claim remove it?", "behaviour_removed")]
    if "behaviour_induced" in evidence.first:
        answers.append(_moved(evidence, "steers", "Does adding it bring it about?", "behaviour_induced"))
    return [*answers, _intact(evidence, edited), _weakest(edited)]


def _task(evidence: Evidence) -> Answer:
    found = evidence.latest("behaviour_gap").quantities
    measure = "the judge's mean on one kind of prompts, minus that on the other"
    row = asked("task", "Does the behaviour show?", "behaviour_gap", measure)
    answer = by_interval(row, evidence, above(LEAST_GAP if found.get("is_share") else 0), bounds=_bounds(evidence))
    if answer.value is not None:
        answer.control = f"{shown(found['showing_judged'])} against {shown(found['other_judged'])}"
    return answer


def _bounds(evidence: Evidence) -> Bounds:
    return (-1, 1) if evidence.first["behaviour_gap"].quantities.get("is_share") else UNBOUNDED


def _moved(evidence: Evidence, name: str, question: str, metric: str) -> Answer:
    found = (result := evidence.latest(metric)).quantities
    measure = f"the share of the gap that moves with the claim {found.get('edit')}"
    answer = by_interval(asked(name, question, metric, measure), evidence)
    if answer.value is not None:
        answer.detail = f"The judge's mean goes from {shown(found['judged'])} to {shown(found['patched_judged'])}."
    return against_null(answer, result)


def _intact(evidence: Evidence, edited: Sequence[MetricResult]) -> Answer:
    """The row shows the greater damage, unless another sign is in doubt. Unrelated text is a ruler, and no sample."""
    row, signs = asked("intact", "Is the model still whole?"), []
    if not edited:
        return row.model_copy(update={"doubt": "No edit could be made."})
    damages = {_EDITS[one.metric]: own for one in edited if (own := one.quantities["damage"]) is not None}
    if damages:
        most, measure = max(damages.values()), "the KL divergence on unrelated text, in nats for each token"
        known = {"word": "yes" if most < MOST_DAMAGE else "no", "value": most, "measure": measure}
        signs.append(row.model_copy(update={**known, "threshold": MOST_DAMAGE, "comparison": "<"}))
    for (key, (what, limit)), result in product(_SIGNS.items(), edited):
        own = row.model_copy(update={"metric": result.metric, "measure": f"{what} with it {_EDITS[result.metric]}"})
        signs.append(by_interval(own, evidence, below(limit), key))
    lost, gained = (max(result.quantities[key] for result in edited) for key in _SIGNS)
    detail = f"The responses lose up to {shown(lost)} in log-probability for each token (limit {LESS_LIKELY:g}), "
    detail += f"and gain up to {shown(gained)} in repetition (limit {MORE_REPETITION:g})."
    control = ", ".join(f"{edit} {shown(damage)}" for edit, damage in damages.items())
    return worst(signs).model_copy(update={"detail": detail, "control": f"KL {control}" if control else None})


def _weakest(edited: Sequence[MetricResult]) -> Answer:
    def sentences(result: MetricResult) -> Iterator[str]:
        found, failures = result.quantities, list(map(str, result.quantities["failures"]))
        yield f"{_EDITS[result.metric].capitalize()}, it fails on {len(failures) or 'none'} of {len(found['prompts'])}"
        for number in failures[:1]:
            prompt, response = (quoted(found[key][number], from_start=True) for key in ("prompts", "patched_responses"))
            yield f", as on {prompt} with {response}"

    detail = " ".join(f"{''.join(sentences(result))}." for result in edited) or "No edit could be made."
    return Answer(name="weakest", question="Where does it fail?", word=None, detail=detail)
