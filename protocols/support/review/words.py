"""From a value, its interval and its random claims to a word: yes, no or unclear."""

import math
from collections.abc import Iterable

from circuit_assay import load_metric
from circuit_assay.common.evaluation.caveats import LEAST_PROMPTS
from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.metric import Threshold
from circuit_assay.common.evaluation.null import LEAST_CIRCUITS, shortfall
from circuit_assay.common.evaluation.results import Answer, MetricResult
from circuit_assay.common.report.numbers import shown
from circuit_assay.common.stats.estimates import UNBOUNDED, Bounds
from circuit_assay.common.stats.sequential import ENOUGH

TOO_FEW = f"An interval takes at least {LEAST_PROMPTS} distinct prompts. Use more."
_SHOWN_CHARACTERS = 46
_MOST_MORE = 10_000  # prompts, since no run takes more


def by_interval(
    row: Answer,
    evidence: Evidence,
    threshold: Threshold | None = None,
    key: str | None = None,
    bounds: Bounds = UNBOUNDED,
) -> Answer:
    """Fill in a row that names its metric. By default it judges the metric's value by the metric's threshold."""
    assert row.metric
    result = evidence.latest(row.metric)
    if (value := result.quantities.get(key) if key else result.value) is None:
        return row.model_copy(update={"measure": None, "doubt": result.reason})
    threshold = threshold or load_metric(row.metric).threshold
    assert threshold
    known = {"value": value, "ci": evidence.interval(row.metric, key, bounds), "n_prompts": result.n_prompts}
    rule = {"threshold": threshold.value, "comparison": threshold.comparison, "control": control_of(result)}
    return judged(row.model_copy(update=known | rule), result, None if evidence.plans_looks else result.n_prompts)


def judged(answer: Answer, result: MetricResult, count: int | None, items: str = "prompts") -> Answer:
    """Give the word of the row's interval. `count` is the number of its items, if the user could bring more."""
    assert answer.value is not None and answer.threshold is not None and answer.comparison != "<="
    clears = list(map(Threshold(answer.comparison, answer.threshold).passes, answer.ci or ()))
    answer = answer.model_copy(update={"word": "unclear", "doubt": None, "straddles": False})
    if result.by_construction:
        answer.doubt = "With this claim and this score the value could be no other, so it is no evidence."
    elif not clears or has_too_few(result):
        answer.doubt = TOO_FEW
    elif not any(clears):
        answer.word = "no"
    elif not all(clears):
        answer.straddles, answer.doubt = True, _how_near(answer, count, items)
    else:
        return earned(answer, result)
    return answer


def earned(answer: Answer, result: MetricResult) -> Answer:
    """Say yes to a row that meets its threshold, unless nothing can pass on these prompts."""
    return answer.model_copy(update={"doubt": f"But {result.no_pass}."} if result.no_pass else {"word": "yes"})


def has_too_few(result: MetricResult) -> bool:
    return (result.n_distinct or 0) < LEAST_PROMPTS


def _how_near(answer: Answer, count: int | None, items: str) -> str:
    assert answer.value is not None and answer.threshold is not None and answer.ci
    margin, reach = abs(answer.value - answer.threshold), max(abs(end - answer.threshold) for end in answer.ci)
    near = f"It is within {shown(reach)} of the threshold"
    if not count:
        return f"{near}."
    # An interval shrinks with the square root of the count.
    arm = abs(answer.value - answer.ci[0 if answer.value > answer.threshold else 1])
    if (more := count * ((arm / margin) ** 2 - 1) if margin else math.inf) > _MOST_MORE:
        return f"{near}, and more {items} will hardly settle it."
    more = max(10, float(f"{more:.1g}")) if items == "prompts" else more
    return f"{near}, and about {math.ceil(more) or 1:,} more {items} may settle it."


def against_null(answer: Answer, controlled: MetricResult) -> Answer:
    """A yes stands only if this result beats its random claims."""
    doubt = answer.word == "yes" and doubt_about_null(controlled)
    return answer.model_copy(update={"word": "unclear", "doubt": doubt}) if doubt else answer


def control_of(result: MetricResult, joint: MetricResult | None = None) -> str | None:
    """Give the mean of the result's random claims, and its own p-value or that of a joint test."""
    if not result.null:
        return None
    p = f"joint p = {joint.null.p_value:.2g}" if joint and joint.null else f"p = {result.null.p_value:.2g}"
    return f"random {shown(result.null.mean)}, {p}"


def doubt_about_null(result: MetricResult) -> str | None:
    """Say why random circuits do not single the claim out, if they do not."""
    if (null := result.null) is None:
        why = next((text for code, text in result.caveats if code == "no_control"), None)
        return why or "No random circuits were run. Leave --n-null out."
    doubt = shortfall(null)
    if null.least_p_value and null.least_p_value > 1 / (1 + LEAST_CIRCUITS):
        remedy = "Declaring where the claim acts may give it more rivals."
    elif null.n < LEAST_CIRCUITS and null.n_as_good < ENOUGH:
        remedy = "Leave --n-null out."
    else:
        remedy = "Only a narrower claim or other prompts can settle that."
    return doubt and f"But {doubt}. {remedy}"


def worst(answers: Iterable[Answer]) -> Answer:
    """Return the first no, or else the first that is unclear, or else the first."""
    return min(answers, key=lambda answer: ("no", "unclear", "yes").index(answer.word or "unclear"))


def asked(name: str, question: str, metric: str | None = None, measure: str | None = None) -> Answer:
    return Answer(name=name, question=question, word="unclear", metric=metric, measure=measure)


def quoted(text: str, from_start: bool = False) -> str:
    """What matters in a prompt is mostly at its end, and in a response at its start."""
    if len(text := " ".join(text.split()) if from_start else text) <= _SHOWN_CHARACTERS:
        return f"“{text}”"
    return f"“{text[: _SHOWN_CHARACTERS - 1]}…”" if from_start else f"“…{text[1 - _SHOWN_CHARACTERS :]}”"
