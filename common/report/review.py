"""The words of a review's table, which the terminal, the pages and a paper share."""

from ..evaluation.results import Answer, Report, ReviewResult
from .numbers import shown, subject_of

HEADERS = ("question", "answer", "value [95% interval]", "needs", "control")


def subject_of_review(report: Report, review: ReviewResult) -> str:
    first = next(
        result for result in report.results if result.metric == review.answers[0].metric and result.task == review.task
    )
    return f"Review of {subject_of(first, report.config)}"


def cells_of(answer: Answer) -> tuple[str, ...]:
    value = "" if answer.value is None else shown(answer.value, answer.ci)
    needs = "" if answer.threshold is None else f"> {answer.threshold:g}"
    return answer.question, answer.word or "", value, needs, answer.control or ""


def explanation_of(answer: Answer) -> str:
    measure = answer.measure and f"This is {answer.measure}."
    return " ".join(filter(None, (measure, answer.detail, answer.doubt)))
