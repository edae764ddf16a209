"""The answers about an attribution graph on its own prompt. Nothing is sampled, so a value needs no interval."""

from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.results import Answer, MetricResult
from circuit_assay.common.stats.sequential import ENOUGH

from .words import asked, control_of, doubt_about_null


def of_graph_prompt(evidence: Evidence) -> list[Answer]:
    scaling, apart, agreement = (
        evidence.first[name] for name in ("feature_scaling", "supernode_effects", "graph_agreement")
    )
    measure = "the change in the score when they are scaled"
    matters = asked("matters", "Do its features matter here?", scaling.metric, measure)
    measure = "how far their predictions agree with the model, from 0 to 1"
    links = asked("links", "Do its links predict ablations?", agreement.metric, measure)
    doubt = "One prompt gives no interval. Give --tasks or --prompts beside the graph."
    return [
        _filled(matters, scaling, apart if apart.null else scaling),
        _filled(links, agreement, agreement),
        Answer(name="prompts", question="Does it hold on other prompts?", word="unclear", doubt=doubt),
    ]


def _filled(answer: Answer, result: MetricResult, controlled: MetricResult) -> Answer:
    if result.value is None:
        return answer.model_copy(update={"measure": None, "doubt": result.reason})
    answer.value, answer.threshold, answer.n_prompts = result.value, result.threshold, result.n_prompts
    answer.detail, answer.control = result.reading, control_of(result, None if controlled is result else controlled)
    # With no threshold, the question is the comparison itself. A few random claims may tie by holding the claim's own.
    null = controlled.null
    if result.outcome == "fail" or (result.threshold is None and null and null.n_as_good >= max(ENOUGH, null.n / 2)):
        answer.word = "no"
    else:
        answer.doubt = (
            f"The threshold is met, but {result.no_pass}." if result.no_pass else doubt_about_null(controlled)
        )
        answer.word = "unclear" if answer.doubt else "yes"
    return answer
