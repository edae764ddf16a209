"""A review goes on from its first answers: to its further metrics, and to more prompts for rows that are unclear."""

from collections.abc import Callable
from dataclasses import replace

from ...experiment.inputs import PromptSpec
from ...methods.discovery import DISCOVERED
from ..evidence import Evidence
from ..metric import Suite
from ..results import Report, ReviewResult
from .evaluator import Evaluator
from .reports import Measured, report_of


def reviewed(
    evaluator: Evaluator, suite: Suite, measured: list[Measured], measure_the_rest: Callable[[], None]
) -> Report:
    """`measure_the_rest` adds to `measured`. From here on, Ctrl-C ends the work and keeps what is known."""
    report, reviewer, specs = (
        report_of(suite, measured, evaluator.settings, evaluator.inputs),
        suite.reviewer,
        evaluator.inputs.specs,
    )
    n_first, of_tasks = len(measured), {spec.name: _evidence(evaluator, report, spec) for spec in specs}

    def take_in_the_rest() -> None:
        report.results += [result for one in measured[n_first:] for result in one.judged(evaluator.settings.n_null)[0]]
        for task, evidence in of_tasks.items():
            evidence.results = [result for result in report.results if result.task == task]

    try:
        for spec in (one for one in specs if not one.graph and (reviewer.afterwards or of_tasks[one.name].plans_looks)):
            evaluator.reporter.announce(_first_answers(reviewer.answer(of_tasks[spec.name])))
        try:
            measure_the_rest()
        finally:
            take_in_the_rest()
        for spec in specs:
            _look_again(evaluator, suite, spec, of_tasks[spec.name])
    except KeyboardInterrupt:
        for evidence in of_tasks.values():
            evidence.is_interrupted = True
    report.reviews = list(map(reviewer.answer, of_tasks.values()))
    return report


def _evidence(evaluator: Evaluator, report: Report, spec: PromptSpec) -> Evidence:
    is_found_by_us = str(report.config["circuits"].get(spec.name, {}).get("source")).startswith(DISCOVERED)
    own = [result for result in report.results if result.task == spec.name]
    return Evidence(own, is_found_by_us and spec.pairs is None, evaluator.can_draw_more(spec))


def _look_again(evaluator: Evaluator, suite: Suite, spec: PromptSpec, evidence: Evidence) -> None:
    """Every unclear row gets its next look before any gets the one after, so that the cheap answers come first."""
    metrics = {metric.name: metric for metric in (*suite.reviewer.metrics, *suite.reviewer.afterwards)}
    while True:
        unclear = (one.metric for one in suite.reviewer.answer(evidence).answers if one.metric and one.straddles)
        if not (looks := {name: count for name in unclear if (count := evidence.next_look(name))}):
            return
        for name, count in looks.items():
            results, _ = evaluator.measured(replace(metrics[name], null=None, n_prompts=count), [spec]).judged(None)
            evidence.later += results


def _first_answers(review: ReviewResult) -> str:
    words = (
        f"{one.name} {one.word} ({one.value:z.2f})" for one in review.answers if one.word and one.value is not None
    )
    return f"First answers on {review.task}: {', '.join(words) or 'none'}. The review goes on, and Ctrl-C keeps these."
