"""Answers a reader's questions about a claim on many prompts, each with yes, no or unclear."""

import math
from collections.abc import Sequence

from circuit_assay import above
from circuit_assay.common.evaluation.caveats import LEAST_ACCURACY
from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.results import Answer, MetricResult
from circuit_assay.common.report.numbers import listed, shown
from circuit_assay.common.stats.intervals import LEAST_TEMPLATES
from circuit_assay.protocols.metrics.needed_and_enough import THRESHOLDS
from circuit_assay.protocols.support.probe import NO_VARIABLE

from .stakes import choices, lean
from .words import against_null, asked, by_interval, control_of, judged, quoted, worst

AS_GOOD = 0.05  # A rival must keep this much more of the effect to be better.
_LEAST_KEPT = 0.2  # A claim that keeps less is not good for matching a search that has failed.


def of_prompts(evidence: Evidence) -> list[Answer]:
    main = [_needed(evidence), _enough(evidence)]
    answers = [_task(evidence), *main, _specific(evidence), _wordings(evidence, main), _rival(evidence)]
    answers.append(_weakest(evidence))
    if "steering" in evidence.first:
        answers += [_own_route(evidence), _steers(evidence), *_of_probe(evidence)]
    return [*answers, choices(evidence, main), lean(evidence)]


def _task(evidence: Evidence) -> Answer:
    gap, measure = evidence.latest("task_gap"), "the gap in score between the prompts and their twins"
    if not (has_twins := gap.quantities.get("has_twins", True)):
        measure = f"the gap: the score that is lost when all {gap.level} take their mean"
    answer = by_interval(asked("task", "Does the model do the task?", gap.metric, measure), evidence)
    if gap.value is None:
        return answer
    answer.control = f"{'twins' if has_twins else 'ablated'} {shown(gap.quantities['twin_score'])}"
    if gap.by_construction:
        answer.doubt = "Any model has a gap in this score, even an untrained one. Give the prompts their answers."
    if gap.quantities.get("accuracy") is None:
        answer.detail = "The prompts have no right answers, so there is no accuracy."
        return answer
    right = by_interval(answer, evidence, above(LEAST_ACCURACY), "accuracy", (0, 1))
    answer.detail = f"Accuracy is {shown(gap.quantities['accuracy'], right.ci)}, and needs > {LEAST_ACCURACY}."
    if gap.by_construction:
        answer.detail += " It alone decides, since any model has a gap in this score."
        count = None if evidence.plans_looks else gap.n_prompts
        right = judged(right, gap.model_copy(update={"by_construction": False}), count)
    deciding = right if gap.by_construction else worst([answer, right])
    return answer.model_copy(update=deciding.model_dump(include={"word", "doubt", "straddles"}))


def _needed(evidence: Evidence) -> Answer:
    measure = "the share of the gap lost without it"
    return _jointly(asked("needed", "Is the claim needed?", "mediation_v2", measure), evidence)


def _enough(evidence: Evidence) -> Answer:
    result, alone = evidence.latest("resample_complement"), evidence.first["faithfulness"]
    rest = "the rest of its vector" if result.level == "directions" else f"all other {result.level}"
    source = result.quantities.get("resampled_from", "")
    measure = f"the share kept with {rest} resampled" + f" from {source}" * ("twins" in source)
    answer = _jointly(asked("enough", "Is it enough?", result.metric, measure), evidence)
    if alone.value is not None:
        answer.detail = f"Faithfulness is {shown(alone.value, alone.ci)}."
    return answer


def _jointly(row: Answer, evidence: Evidence) -> Answer:
    """Where only one of needed and enough has a value, that one has its own p-value."""
    assert row.metric
    own, both = evidence.first[row.metric], evidence.first["needed_and_enough"]
    answer = by_interval(row, evidence, above(THRESHOLDS[row.name]))
    answer.control = control_of(own, both)
    return against_null(answer, both if both.null else own)


def _specific(evidence: Evidence) -> Answer:
    result = evidence.first["intervention_specificity"]
    against = listed(list(result.quantities.get("effect_per_control") or ["control tasks"]))
    if (on_text := evidence.first.get("specificity_on_text")) and on_text.value is not None:
        result, against = on_text, "unrelated text"
    measure = f"its effect here, as a share of that and its effect on {against}"
    row = asked("specific", "Is it particular to this task?", result.metric, measure)
    return against_null(by_interval(row, evidence, bounds=(0, 1)), result)


def _wordings(evidence: Evidence, main: Sequence[Answer]) -> Answer:
    """Held-out words alone say nothing of other wordings, so the question then says which was tested."""
    question, held_out = "Does it hold for other wordings?", evidence.first["held_out_prediction"]

    def on_held_out(question: str, unseen: str) -> Answer:
        row = asked("wordings", question, held_out.metric, f"how well it predicts the model's score on unseen {unseen}")
        return against_null(by_interval(row, evidence, bounds=(-math.inf, 1)), held_out)

    if held_out.value is not None and evidence.first["task_gap"].n_templates_held_out:
        return on_held_out(question, "templates")
    widened = [_for_other_templates(question, one, evidence.first[one.metric]) for one in main if one.metric]
    if len(known := [one for one in widened if one]) == len(main):
        return worst(known)
    if held_out.value is not None:
        return on_held_out("Does it hold for other words?", "words, in the same templates")
    doubt = f"This takes at least {LEAST_TEMPLATES} templates. Write them, and name each in a column `template`."
    if any(one.value is None for one in main):
        doubt = "It is not known whether the claim holds for these wordings."
    return Answer(name="wordings", question=question, word="unclear", doubt=doubt)


def _for_other_templates(question: str, answer: Answer, first: MetricResult) -> Answer | None:
    """More prompts bring no more templates, so this row has one look."""
    if not first.ci_templates:
        return None
    measure = f"{answer.measure}, with the interval for other templates"
    texts = {"name": "wordings", "question": question, "measure": measure, "detail": None}
    numbers = {"value": first.value, "ci": first.ci_templates, "n_prompts": first.n_prompts}
    widened = judged(answer.model_copy(update={**texts, **numbers}), first, first.n_templates, "templates")
    deciding = answer if widened.word == "yes" else widened
    return widened.model_copy(update={"word": deciding.word, "doubt": deciding.doubt, "straddles": False})


def _rival(evidence: Evidence) -> Answer:
    result = evidence.latest("rival")
    where = "" if result.positions == "declared" else " at all positions"
    measure = f"its faithfulness minus that of a rival of its size{where}, each counted up to 1"
    row = asked("rival", "Is it as good as a search finds?", result.metric, measure)
    answer = by_interval(row, evidence, above(-AS_GOOD), "capped_difference")
    if answer.value is not None:
        own, theirs = (result.quantities[key] for key in ("faithfulness", "rival_faithfulness"))
        answer.control = f"rival {shown(theirs)}, claim {shown(own)}"
        if answer.word == "yes" and own < _LEAST_KEPT:
            answer.word, answer.doubt = "unclear", "Neither keeps much of the effect, so a larger claim is needed."
    return answer


def _weakest(evidence: Evidence) -> Answer:
    answer = Answer(name="weakest", question="Where does it break?", word=None)
    strata, alone = evidence.first["cate"], evidence.first["faithfulness"]
    sizes = strata.quantities.get("prompts_per_stratum", {})
    effects = {
        name: effect
        for name, effect in strata.quantities.get("effect_per_stratum", {}).items()
        if effect is not None and 1 < sizes[name] < strata.n_prompts
    }
    if effects and strata.value is not None:
        least = min(effects, key=effects.__getitem__)
        ci = strata.intervals["effect_per_stratum"][least]
        answer.metric, answer.value, answer.ci = "cate", effects[least], (ci[0], ci[1]) if ci else None
        answer.measure = f"the share lost without it in {quoted(least)}, the weakest of {len(effects)} groups"
        answer.control, answer.n_prompts = f"all prompts {shown(strata.value)}", sizes[least]
    for name, score in list(alone.quantities.get("circuit_score_per_worst_prompt", {}).items())[:1]:
        (number, _, text), full = name.partition(": "), alone.quantities["full_score_per_worst_prompt"][name]
        scores = f"{shown(score)} against the model's {shown(full)}"
        answer.detail = f"Alone, it does worst on prompt {number}, {quoted(text)}, with {scores}."
    if not (answer.measure or answer.detail):
        answer.detail = "No prompt could be scored."
    return answer


def _own_route(evidence: Evidence) -> Answer:
    """The metric has no null of its own, and most random directions pass it. So it takes that of `mediation_v2`."""
    measure = "the share of its effect that is left when it writes only where prompts and twins differ"
    row, effect = (
        asked("own_route", "Is it the model's own route?", "dormant_pathway", measure),
        evidence.first["mediation_v2"],
    )
    answer = against_null(by_interval(row, evidence), effect)
    if answer.value is not None and effect.null:
        answer.control = f"its effect has p = {effect.null.p_value:.2g}"
    return answer


def _steers(evidence: Evidence) -> Answer:
    result = evidence.latest("steering")
    measure = f"the {result.quantities.get('measured_as')} by adding it, at a fixed damage to unrelated text"
    answer = by_interval(asked("steers", "Does it steer?", result.metric, measure), evidence, above(0))
    if (wrong_way := result.quantities.get("wrong_way")) is not None:
        answer.detail = f"{wrong_way:z.0%} of the prompts move the wrong way."
    return against_null(answer, result)


def _of_probe(evidence: Evidence) -> list[Answer]:
    """A direction that is said to carry no variable has no such rows."""
    if "probe" not in evidence.first or (result := evidence.latest("probe")).reason == NO_VARIABLE:
        return []
    found, name = result.quantities, result.quantities.get("variable")
    row = asked(
        "readable", "Can its variable be read there?", "probe", f"a linear probe's accuracy for {name} on other rows"
    )
    readable = by_interval(row, evidence, above(round(found.get("least_accuracy", 0), 2)), "accuracy", (0, 1))
    others = {"control": found.get("control_accuracy"), "untrained": found.get("untrained_accuracy")}
    readable.control = ", ".join(f"{kind} {shown(own)}" for kind, own in others.items() if own is not None) or None
    row = asked("used", "Does the model need it there?", "probe", "the share of the gap lost when it is erased")
    used = against_null(by_interval(row, evidence), result)
    if used.value is not None:
        used.detail = f"A fresh probe then reaches {shown(found['erased_accuracy'])}."
    if used.word == "no" and not found["is_erased"]:
        used.word, used.doubt = "unclear", "That is above chance, so some of it is left."
    return [readable, used]
