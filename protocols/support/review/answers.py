"""Answers a reader's questions from the results of one claim, each with yes, no or unclear."""

import math
from collections.abc import Mapping, Sequence

from circuit_assay import above, load_metric
from circuit_assay.common.evaluation.caveats import LEAST_ACCURACY, LEAST_PROMPTS
from circuit_assay.common.evaluation.null import LEAST_CIRCUITS, shortfall
from circuit_assay.common.evaluation.results import Answer, MetricResult, ReviewResult
from circuit_assay.common.report.numbers import shown
from circuit_assay.common.stats.intervals import LEAST_TEMPLATES
from circuit_assay.common.stats.sequential import ENOUGH

Results = Mapping[str, MetricResult]  # by metric

NEEDED = 0.5  # This is the threshold that A06 sets for `mediation_v2`.
AS_GOOD = 0.05  # A rival must keep this much more of the effect to be better.
_LEAST_KEPT = 0.2  # A claim that keeps less is not good for matching a search that has failed.
_MOST_MORE = 10_000  # prompts, since no run takes more
_ASSUMED = "The answers assume that the texts of this test played no part in choosing the claim."
_IN_THE_ROWS = ("no_control", "weak_control", "straddles_threshold", "cancellation")  # codes of warnings
_OF_ONE_ROW = ("few_prompts", "metric")
_SHOWN_CHARACTERS = 80  # of a prompt or a stratum's name


def review_of(results: Sequence[MetricResult], is_known_apart: bool) -> ReviewResult:
    """The claim is known to be apart from its prompts only if we have found the one and drawn the others."""
    found = {result.metric: result for result in reversed(results)}
    is_of_graph = "feature_scaling" in found  # such a claim is about the prompt that it was made on
    answers = _of_graph_prompt(found) if is_of_graph else _of_prompts(found)
    return ReviewResult(
        model=results[0].model,
        task=results[0].task,
        answers=answers,
        warnings=_warnings(answers, found),
        assumes=None if is_known_apart or is_of_graph else _ASSUMED,
    )


def _warnings(answers: Sequence[Answer], found: Results) -> list[str]:
    """Give every warning but those that the rows' own words cover. One that holds for only some rows names them."""
    rows = [(answer.question, found[answer.metric]) for answer in answers if answer.metric]
    held_by: dict[str, dict[str, None]] = {}
    for question, result in rows:
        for code, text in result.caveats:
            if code not in _IN_THE_ROWS:
                is_own = code in _OF_ONE_ROW and text not in rows[0][1].warnings
                held_by.setdefault(text, {}).update({f"“{question}”": None} if is_own else {})
    return [f"For {' and '.join(questions)} only: {text}" if questions else text for text, questions in held_by.items()]


def _of_prompts(found: Results) -> list[Answer]:
    needed, enough = _needed(found), _enough(found)
    answers = [_task(found["task_gap"]), needed, enough, _specific(found), _wordings(found, [needed, enough])]
    answers += [_rival(found["rival"]), _weakest(found)]
    return [*answers, _own_route(found), _steers(found["steering"])] if "steering" in found else answers


def _of_graph_prompt(found: Results) -> list[Answer]:
    """Nothing is sampled here, so a value needs no interval to be judged, but holds for this prompt alone."""
    scaling, agreement = found["feature_scaling"], found["graph_agreement"]
    question = "Do its features matter on this prompt?"
    matters = _on_one_prompt("matters", question, "the change in the score when they are scaled", scaling)
    question = "Do its links predict what ablation does?"
    agrees = _on_one_prompt("links", question, "how far their predictions agree with the model, from 0 to 1", agreement)
    doubt = "One prompt gives no interval. Give --tasks or --prompts beside the graph."
    return [
        matters,
        agrees,
        Answer(name="prompts", question="Does it hold on other prompts?", word="unclear", doubt=doubt),
    ]


def _on_one_prompt(name: str, question: str, measure: str, result: MetricResult) -> Answer:
    answer = Answer(name=name, question=question, word="unclear", metric=result.metric, doubt=result.reason)
    if result.value is None:
        return answer
    answer.measure, answer.value, answer.threshold, answer.detail = (
        measure,
        result.value,
        result.threshold,
        result.reading,
    )
    answer.control, null = _control(result), result.null
    # With no threshold, the question is the comparison itself. A few random claims may tie by holding the claim's own.
    is_beaten = result.threshold is None and null and null.n_as_good >= max(ENOUGH, null.n / 2)
    if result.outcome == "fail" or is_beaten:
        answer.word, answer.doubt = "no", None
    else:
        answer.doubt = f"The threshold is met, but {result.no_pass}." if result.no_pass else _about_null(result, "But")
        answer.word = "unclear" if answer.doubt else "yes"
    return answer


def is_met(review: ReviewResult) -> bool:
    """Say whether the claim is needed and enough, or its graph holds, and no question is answered no."""
    words = {answer.name: answer.word for answer in review.answers}
    main = ("matters", "links") if "links" in words else ("needed", "enough")
    return all(words[name] == "yes" for name in main) and "no" not in words.values()


# The questions


def _task(gap: MetricResult) -> Answer:
    measure = "the gap in score between the prompts and their twins"
    if not gap.quantities.get("has_twins", True):
        measure = f"the score that is lost when all {gap.level} take their mean"
    answer = _answer("task", "Does the model do the task?", measure, gap, has_null=False)
    if gap.value is None:
        return answer
    answer.control = f"{'twins' if gap.quantities['has_twins'] else 'ablated'} {shown(gap.quantities['twin_score'])}"
    if gap.by_construction:
        answer.doubt = "Any model has a gap in this score, even an untrained one. Give the prompts their answers."
    if (accuracy := gap.quantities.get("accuracy")) is None:
        answer.detail = "The prompts have no right answers, so there is no accuracy."
        return answer
    ci = _pair(gap.intervals["accuracy"])
    answer.detail = f"The accuracy is {shown(accuracy, ci)}, and needs to be over {LEAST_ACCURACY}."
    by_accuracy = _by_interval(
        answer.model_copy(update={"value": accuracy, "ci": ci, "threshold": LEAST_ACCURACY}),
        gap.model_copy(update={"by_construction": False}),
    )
    if gap.by_construction:
        answer.detail += " It alone decides, since any model has a gap in this score."
    if gap.by_construction or by_accuracy.word == "no" or (by_accuracy.word, answer.word) == ("unclear", "yes"):
        answer.word, answer.doubt = by_accuracy.word, by_accuracy.doubt
    return answer


def _needed(found: Results) -> Answer:
    measure = "the share of the gap that is lost without it"
    return _answer("needed", "Is the claim needed?", measure, found["mediation_v2"], NEEDED)


def _enough(found: Results) -> Answer:
    result, alone = found["resample_complement"], found["faithfulness"]
    rest = "the rest of its vector comes" if result.level == "directions" else f"all other {result.level} come"
    source = result.quantities.get("resampled_from")
    answer = _answer("enough", "Is it enough?", f"the share that is kept when {rest} from {source}", result)
    if alone.value is not None:
        answer.detail = f"Its faithfulness is {shown(alone.value, alone.ci)}."
    return answer


def _specific(found: Results) -> Answer:
    result, against = found["intervention_specificity"], "control tasks"
    if (on_text := found.get("specificity_on_text")) and on_text.value is not None:
        result, against = on_text, "unrelated text"
    measure = f"its effect here, as a share of that and its effect on {against}"
    answer = _answer("specific", "Is it particular to this task?", measure, result)
    answer.detail = result.reading
    return answer


def _wordings(found: Results, others: Sequence[Answer]) -> Answer:
    """Held-out words alone say nothing of other wordings, so the question then says which was tested."""
    question, held_out = "Does it hold for other wordings?", found["held_out_prediction"]
    measure = "how well it predicts the model's score on unseen"
    if held_out.value is not None and found["task_gap"].n_templates_held_out:
        return _answer("wordings", question, f"{measure} templates", held_out)
    widened = [_for_other_templates(question, one, found[one.metric]) for one in others if one.metric]
    if len(known := [one for one in widened if one]) == len(others):
        return min(known, key=lambda one: ("no", "unclear", "yes").index(one.word or ""))
    if held_out.value is not None:
        return _answer("wordings", "Does it hold for other words?", f"{measure} words, in the same templates", held_out)
    doubt = f"This takes at least {LEAST_TEMPLATES} templates. Write them, and name each in a column `template`."
    if any(one.value is None for one in others):
        doubt = "It is not known whether the claim holds for these wordings."
    return Answer(name="wordings", question=question, word="unclear", doubt=doubt)


def _for_other_templates(question: str, answer: Answer, result: MetricResult) -> Answer | None:
    if not result.ci_templates:
        return None
    measure = f"{answer.measure}, with the interval for other templates"
    changes = {"name": "wordings", "question": question, "measure": measure, "ci": result.ci_templates, "detail": None}
    widened = _by_interval(answer.model_copy(update=changes), result, result.n_templates, "templates")
    return widened.model_copy(update={"word": answer.word, "doubt": answer.doubt}) if widened.word == "yes" else widened


def _rival(result: MetricResult) -> Answer:
    question, key = "Is it as good as a search of the same size finds?", "capped_difference"
    capped = result.model_copy(update={"value": result.quantities.get(key), "ci": _pair(result.intervals.get(key))})
    where = "" if result.positions == "declared" else " at all positions"
    measure = f"its faithfulness minus the rival's{where}, each counted up to 1"
    answer = _answer("rival", question, measure, capped, -AS_GOOD, has_null=False)
    if answer.value is not None:
        answer.control, answer.detail = f"rival {shown(result.quantities['rival_faithfulness'])}", result.reading
        if answer.word == "yes" and result.quantities["faithfulness"] < _LEAST_KEPT:
            answer.word, answer.doubt = "unclear", "Neither keeps much of the effect, so a larger claim is needed."
    return answer


def _weakest(found: Results) -> Answer:
    answer = Answer(name="weakest", question="Where does it break?", word=None)
    strata, alone = found["cate"], found["faithfulness"]
    sentences, sizes = [], strata.quantities.get("prompts_per_stratum", {})
    effects = {
        name: effect
        for name, effect in strata.quantities.get("effect_per_stratum", {}).items()
        if effect is not None and 1 < sizes[name] < strata.n_prompts
    }
    if effects and strata.value is not None:
        worst = min(effects, key=effects.__getitem__)
        answer.metric, answer.value, answer.ci = (
            "cate",
            effects[worst],
            _pair(strata.intervals["effect_per_stratum"][worst]),
        )
        answer.measure = f"the share that is lost without it, in the weakest of {len(effects)} groups of prompts"
        answer.control = f"all prompts {shown(strata.value)}"
        sentences.append(f"That group is {_quoted(worst)}, with {sizes[worst]} prompts.")
    for name, score in list(alone.quantities.get("circuit_score_per_worst_prompt", {}).items())[:1]:
        (number, _, text), full = name.partition(": "), alone.quantities["full_score_per_worst_prompt"][name]
        scores = f"{shown(score)} against the model's {shown(full)}"
        sentences.append(f"Alone, it does worst on prompt {number}, {_quoted(text)}, with {scores}.")
    answer.detail = " ".join(sentences) or "No prompt could be scored."
    return answer


def _own_route(found: Results) -> Answer:
    """The metric has no null of its own, and most random directions pass it. So it takes that of `mediation_v2`."""
    result = found["dormant_pathway"].model_copy(update={"null": found["mediation_v2"].null})
    measure = "the share of its effect that is left when it writes only where prompts and twins differ"
    answer = _answer("own_route", "Is it the model's own route?", measure, result)
    if answer.value is not None and result.null:
        answer.control = f"its effect has p = {result.null.p_value:.2g}"
    return answer


def _steers(result: MetricResult) -> Answer:
    measure = f"the {result.quantities.get('measured_as')} by adding it, at a fixed damage to unrelated text"
    answer = _answer("steers", "Does it steer?", measure, result, 0)
    answer.detail = result.reading
    return answer


def _pair(bounds: Sequence[float] | None) -> tuple[float, float] | None:
    """A cached result has lists among its details, where a new one has tuples."""
    return (bounds[0], bounds[1]) if bounds else None


def _quoted(text: str) -> str:
    return f"“{text}”" if len(text) <= _SHOWN_CHARACTERS else f"“…{text[1 - _SHOWN_CHARACTERS :]}”"


# From a result to a word


def _answer(
    name: str, question: str, measure: str, result: MetricResult, threshold: float | None = None, has_null: bool = True
) -> Answer:
    """The threshold is by default the metric's own."""
    answer = Answer(name=name, question=question, word="unclear", metric=result.metric)
    if result.value is None:
        answer.doubt = result.reason
        return answer
    if threshold is None and (own := load_metric(result.metric).threshold):
        threshold = own.value
    answer.measure, answer.value, answer.ci, answer.threshold = measure, result.value, result.ci, threshold
    answer.control = _control(result)
    answer = _by_interval(answer, result)
    if answer.word == "yes" and has_null and (doubt := _about_null(result)):
        answer.word, answer.doubt = "unclear", doubt
    return answer


def _control(result: MetricResult) -> str | None:
    return f"random {shown(null.mean)}, p = {null.p_value:.2g}" if (null := result.null) else None


def _by_interval(answer: Answer, result: MetricResult, count: int | None = None, items: str = "prompts") -> Answer:
    assert answer.value is not None and answer.threshold is not None
    answer.word, answer.doubt, clears = "unclear", None, above(answer.threshold).passes
    if result.by_construction:
        answer.doubt = "With this claim and this score the value could be no other, so it is no evidence."
    elif not answer.ci or (result.n_distinct or 0) < LEAST_PROMPTS:
        answer.doubt = f"An interval takes at least {LEAST_PROMPTS} distinct prompts. Use more."
    elif not clears(answer.ci[1]):
        answer.word = "no"
    elif not clears(answer.ci[0]):
        # An interval shrinks with the square root of the count.
        margin, count = abs(answer.value - answer.threshold), count or result.n_prompts
        reach = abs(answer.value - answer.ci[0 if clears(answer.value) else 1])
        more = count * ((reach / margin) ** 2 - 1) if margin else math.inf
        answer.doubt = "The value is so close to the threshold that more prompts will hardly settle it."
        if more <= _MOST_MORE:
            if items == "prompts":
                more = max(10, float(f"{more:.1g}"))
            answer.doubt = f"If the value stays, about {math.ceil(more) or 1:,} more {items} would settle it."
    elif result.no_pass:
        answer.doubt = f"The interval clears the threshold, but {result.no_pass}."
    else:
        answer.word = "yes"
    return answer


def _about_null(result: MetricResult, opening: str = "The interval clears the threshold, but") -> str | None:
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
        remedy = "Only a narrower claim, or prompts that tell it from others, can settle that."
    return doubt and f"{opening} {doubt}. {remedy}"
