"""How a repeated run differs from the stored one."""

import math
from collections.abc import Iterator
from typing import Any

from ..evaluation.results import MetricResult, Report
from ..evaluation.running.rerun import claim_of
from ..evaluation.scripts import appearance_of
from .numbers import interval, number

_ROUNDING = 1e-3  # other hardware and batches round differently


def of_conditions(stored: Report, new: Report) -> Iterator[str]:
    """The software, the weights and the hardware."""
    then, now = stored.provenance, new.provenance
    pairs = {
        "circuit-assay": (then.version, now.version),
        **{name: (version, now.packages.get(name)) for name, version in then.packages.items()},
        "The model": (stored.config.get("model"), new.config.get("model")),
        "The model's revision": (then.model_revision, now.model_revision),
        **{
            f"The commit of {name}": (commit, new.config.get("commits", {}).get(name))
            for name, commit in stored.config.get("commits", {}).items()
        },
        "The back end": (then.backend, now.backend),
        "The device": (then.device, now.device),
    }
    for what, (before, after) in pairs.items():
        if before != after:
            yield f"{what} was {before or 'unknown'} and is {after or 'unknown'}."
    if (then.version, then.packages) == (now.version, now.packages) and then.code != now.code and now.code:
        yield "circuit-assay's code differs, though its version is the same."
    circuits = new.config.get("circuits", {})
    for task, circuit in stored.config.get("circuits", {}).items():
        if _members(circuit) != _members(circuits.get(task, circuit)):
            yield f"The circuit for {task} is another."


def of_results(stored: Report, new: Report) -> Iterator[str]:
    """Values, intervals, p-values, outcomes and verdicts."""
    results = {(result.protocol, result.metric, result.task): result for result in new.results}
    for then in stored.results:
        where = f"{(then.protocol or '').upper()} {then.metric} on {then.task}".strip()
        now = results.get((then.protocol, then.metric, then.task))
        if now is None:
            yield f"{where} was not measured again."
        elif (then.outcome, then.n_prompts) != (now.outcome, now.n_prompts) or not all(
            map(_is_close, _numbers(then), _numbers(now))
        ):
            yield f"{where} was {_summary(then)} and is {_summary(now)}."
        if now:
            yield from (f"{where}: {sentence}" for sentence in _of_rows(then, now))
    verdicts = {(protocol.protocol, protocol.task): protocol.verdict for protocol in new.protocols}
    for protocol in stored.protocols:
        if (verdict := verdicts.get((protocol.protocol, protocol.task), protocol.verdict)) != protocol.verdict:
            where = f"{protocol.protocol.upper()} on {protocol.task}"
            yield f"The verdict of {where} was {protocol.verdict} and is {verdict}."
    words = {(review.task, answer.name): answer.word for review in new.reviews for answer in review.answers}
    conclusions = {review.task: review.conclusion for review in new.reviews}
    for review in stored.reviews:
        if review.conclusion and (conclusion := conclusions.get(review.task)) != review.conclusion:
            yield f"On {review.task}, the conclusion was {review.conclusion} and is {conclusion}."
        for answer in review.answers:
            if (word := words.get((review.task, answer.name), answer.word)) != answer.word:
                yield f"On {review.task}, the answer to “{answer.question}” was {answer.word} and is {word}."


def _of_rows(then: MetricResult, now: MetricResult) -> Iterator[str]:
    for key in appearance_of(then).repeated:
        for row, before in then.quantities[key].items():
            if not _is_close(before, after := now.quantities.get(key, {}).get(row)):
                yield f"the {then.layout[key].label} in {row} was {number(before)} and is {number(after)}."


def _members(circuit: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in claim_of(circuit).items() if key not in ("model", "source")}


def _numbers(result: MetricResult) -> list[float | None]:
    return [result.value, *(result.ci or (None, None)), result.null.p_value if result.null else None]


def _is_close(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    return math.isclose(one, other, rel_tol=_ROUNDING, abs_tol=_ROUNDING)


def _summary(result: MetricResult) -> str:
    p = f", p = {result.null.p_value:.2g}" if result.null else ""
    value = f"{number(result.value)} {interval(result.ci)}".strip()
    return f"{value} ({result.n_prompts} prompts{p}, {result.outcome.replace('_', ' ')})"
