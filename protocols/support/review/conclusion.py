"""Puts a review together: its rows, its warnings, and the one sentence that they come to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.results import Answer, Conclusion, ReviewResult
from circuit_assay.common.report.numbers import listed
from circuit_assay.common.stats.looks import LOOKS
from circuit_assay.protocols.support.behaviour.kinds import ONE_KIND
from circuit_assay.protocols.support.robustness.contradictions import Comparison, Share, weightiest

from .answers import of_prompts
from .behaviour_answers import of_responses
from .graph_answers import of_graph_prompt
from .stakes import comparison_of

_ASSUMED = "The answers assume that the texts of this test played no part in choosing the claim."
_STOPPED = "The claim is not settled, since the review was stopped."
_IN_THE_ROWS = ("no_control", "weak_control", "straddles_threshold", "cancellation")  # codes of warnings
_OF_ONE_ROW = ("few_prompts", "metric")
_STAKES = ("choices", "lean")
_NOT_CHECKED = (*_STAKES, "readable", "used")
# By the rows' names: what a yes says, and what a no says.
_SAYS = {
    "task": ("the model does the task", "the model does not do the task"),
    "needed": ("it is needed", "it is not needed"),
    "enough": ("it is enough", "it is not enough"),
    "specific": ("it is particular to this task", "it is not particular to this task"),
    "wordings": ("it holds for other wordings", "it does not hold on unseen prompts"),
    "rival": ("it is as good as a search finds", "a search finds a better one of its size"),
    "own_route": ("it is the model's own route", "it is not the model's own route"),
    "steers": ("it steers", "it does not steer"),
    "choices": ("it survives other choices", ""),
    "lean": ("it is lean", "most of it can go"),
    "intact": ("the model stays whole", "the edit breaks the model"),
    "readable": ("its variable can be read", "its variable cannot be read there"),
    "used": ("the model needs its variable", "the model does not need its variable there"),
    "matters": ("its features matter", "its features do not matter"),
    "links": ("its links predict what ablation does", "its links do not predict what ablation does"),
}


def review_of(evidence: Evidence) -> ReviewResult:
    is_of_graph = "feature_scaling" in evidence.first  # such a claim is about the prompt that it was made on
    is_of_responses = "behaviour_gap" in evidence.first
    answers = (of_graph_prompt if is_of_graph else of_responses if is_of_responses else of_prompts)(evidence)
    rows = {one.name: one for one in answers if one.name in _SAYS}
    conclusion, summary = _on_responses(rows, evidence) if is_of_responses else _conclusion(rows, evidence)
    return ReviewResult(
        model=evidence.results[0].model,
        task=evidence.results[0].task,
        answers=answers,
        warnings=[*_warnings(answers, evidence), *_failed_looks(evidence)],
        assumes=None if evidence.is_known_apart or is_of_graph else _ASSUMED,
        conclusion=conclusion,
        summary=summary,
        planned_looks=list(LOOKS) if evidence.plans_looks else [],
        further_results=evidence.later,
        interrupted=evidence.is_interrupted,
    )


def is_met(review: ReviewResult) -> bool:
    """Say whether the claim is needed and enough, or its graph holds, and no row that counts is answered no."""
    if any(answer.name == "intact" for answer in review.answers):
        return review.conclusion == "supported"
    words = {answer.name: answer.word for answer in review.answers if answer.name not in _NOT_CHECKED}
    return all(words[name] == "yes" for name in _main(words)) and "no" not in words.values()


def _main(names: Iterable[str]) -> tuple[str, str]:
    return ("matters", "links") if "links" in names else ("needed", "enough")


def _conclusion(rows: Mapping[str, Answer], evidence: Evidence) -> tuple[Conclusion, str]:
    main = [rows[name] for name in _main(rows)]
    comparison = comparison_of(evidence, main)
    failed = [row for row in rows.values() if row.word == "no" and row.name != "choices"]
    if deciding := _deciding(comparison, {row.name for row in failed}):
        return "depends", f"The claim depends on a choice: {_reversal(deciding)}."
    # A choice that the review did not get to might have turned these two.
    could_turn = evidence.is_interrupted and not comparison and all(row in main for row in failed)
    if failed and not could_turn:
        return "not_supported", f"The claim is not supported: {listed(list(map(_as_no, failed)))}."
    if evidence.is_interrupted:
        return "unsettled", _STOPPED
    unclear = [row for row in rows.values() if row.word == "unclear"]
    is_measured = (row.name for row in unclear if row.name in _STAKES and row.value is not None)
    essential = {"task", *(row.name for row in main)}
    if open_ := [row for row in unclear if row.name in essential] or [rows[name] for name in is_measured]:
        return "unsettled", f"The claim cannot be settled on these prompts: {_as_unclear(open_)}."
    if "links" in rows:
        return "supported", "The claim is supported on this one prompt: its features matter, and its links hold."
    rest = f", though {_as_unclear(unclear)}" if unclear else ", and every other answer is yes"
    return "supported", f"The claim is supported: it is needed and enough{rest}."


def _on_responses(rows: Mapping[str, Answer], evidence: Evidence) -> tuple[Conclusion, str]:
    """Every row must be yes, but for those that prompts of one kind do not allow."""
    is_of_one_kind = (evidence.first["behaviour_gap"].reason or "").startswith(ONE_KIND)
    allowed = [row for row in rows.values() if not (row.value is None and (row.doubt or "").startswith(ONE_KIND))]
    moves = [row for row in allowed if row.name in ("needed", "steers")]
    if failed := [row for row in allowed if row.word == "no"]:
        says = (
            "the behaviour does not show on one kind alone" if row.name == "task" else _as_no(row) for row in failed
        )
        return "not_supported", f"The claim is not supported: {listed(list(says))}."
    if evidence.is_interrupted:
        return "unsettled", _STOPPED
    if unclear := [row for row in allowed if row.word == "unclear"] or ([] if moves else [rows["needed"]]):
        return "unsettled", f"The claim cannot be settled on these prompts: {_as_unclear(unclear)}."
    reach = ", as far as prompts of one kind can show" * is_of_one_kind
    return (
        "supported",
        f"The claim is supported{reach}: {listed([_SAYS[row.name][0] for row in (*moves, rows['intact'])])}.",
    )


def _deciding(comparison: Comparison | None, failed: set[str]) -> Share | None:
    """Return the share on which the claim hangs. Where rows are answered no, one choice must turn them all."""
    contradictions = comparison.contradictions if comparison else []

    def turned_by(share: Share) -> set[str]:
        return {other.row for other in contradictions if other.choice == share.choice}

    deciding = [share for share in contradictions if not failed or turned_by(share) == failed]
    return weightiest(deciding) if deciding else None


def _reversal(share: Share) -> str:
    return f"with {share.named} it is {'not ' * (share.value < share.default_value)}{share.row}"


def _as_no(row: Answer) -> str:
    return "it is the answer itself" if row.metric == "direct_path" else _SAYS[row.name][1]


def _as_unclear(rows: Sequence[Answer]) -> str:
    return f"it is unclear whether {' or whether '.join(_SAYS[row.name][0] for row in rows)}"


def _warnings(answers: Sequence[Answer], evidence: Evidence) -> list[str]:
    """Give every warning but those that the rows' own words cover. One that holds for only some rows names them."""
    rows = [(answer.question, evidence.first[answer.metric]) for answer in answers if answer.metric]
    covered = (*_IN_THE_ROWS, *["low_accuracy"] * (answers[0].word == "yes"))  # more prompts have cleared that up
    held_by: dict[str, dict[str, None]] = {}
    for question, result in rows:
        for code, text in result.caveats:
            if code not in covered:
                is_own = code in _OF_ONE_ROW and text not in rows[0][1].warnings
                held_by.setdefault(text, {}).update({f"“{question}”": None} if is_own else {})
    return [f"For {' and '.join(questions)} only: {text}" if questions else text for text, questions in held_by.items()]


def _failed_looks(evidence: Evidence) -> Iterator[str]:
    failed = (result for result in evidence.later if result.value is None)
    return (f"A further look at {result.metric} gave no value. {result.reason}" for result in failed)
