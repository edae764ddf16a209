"""The words of a review's table, which the terminal, the pages and a paper share."""

from ..evaluation.results import Answer, Report, ReviewResult
from .numbers import shown, subject_of

HEADERS = ("question", "answer", "value [95% interval]", "needs", "prompts", "control")
_SIGNS = {">=": "≥", "<=": "≤"}


def subject_of_review(report: Report, review: ReviewResult) -> str:
    first = next(
        result for result in report.results if result.metric == review.answers[0].metric and result.task == review.task
    )
    most = max(answer.n_prompts or 0 for answer in review.answers) if review.further_results else 0
    return f"Review of {subject_of(first, report.config, most)}"


def cells_of(answer: Answer) -> tuple[str, ...]:
    value = "" if answer.value is None else shown(answer.value, answer.ci, answer.threshold)
    needs = (
        "" if answer.threshold is None else f"{_SIGNS.get(answer.comparison, answer.comparison)} {answer.threshold:g}"
    )
    return answer.question, answer.word or "", value, needs, str(answer.n_prompts or ""), answer.control or ""


def explanation_of(answer: Answer, review: ReviewResult) -> str:
    """A doubt that several rows share is spelt out in the first of them."""
    measure, doubt = answer.measure and f"{answer.measure[0].upper()}{answer.measure[1:]}.", answer.doubt
    if doubt and (first := next(one for one in review.answers if one.doubt == doubt)) is not answer:
        doubt = f"See “{first.question}”"
    return " ".join(filter(None, (measure, answer.detail, doubt)))


def about_looks(review: ReviewResult) -> str:
    if not (looks := review.planned_looks):
        return ""
    return f"Each interval is widened to hold over planned looks at {looks[0]} to {looks[-1]} prompts."
