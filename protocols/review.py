"""Review

Answer a reviewer's questions on one screen: is the claim needed, is it enough, and where does it break?

It opens with a conclusion. If the prompts come from a task and --n-prompts is not given, a row that is unclear on 50
prompts is measured again on twice as many, up to 800. Ctrl-C keeps the answers so far.

With --match or --judge, it is about a behaviour in the model's responses: does ablating the claim remove it, does
adding a direction bring it about, and is the model still whole?
"""

from collections.abc import Sequence
from dataclasses import replace

from circuit_assay import Null, load_metric, main
from circuit_assay.protocols.support.behaviour.search import with_nothing_open
from circuit_assay.protocols.support.review.conclusion import is_met, review_of
from circuit_assay.unstable import About, MetricResult, Reviewer, Suite

OF_DIRECTIONS = ("dormant_pathway", "steering", "direct_path")  # no other claim has these listed as untested
OF_GRAPHS = ("feature_scaling", "supernode_effects", "graph_agreement")  # only these are run on a graph's own prompt
AS_THEY_ARE = list(map(load_metric, ("needed_and_enough", "rival", "specificity_on_text", *OF_DIRECTIONS, *OF_GRAPHS)))


def is_wanted(name: str, earlier: Sequence[MetricResult], is_graph_prompt: bool) -> bool:
    if is_graph_prompt or name in OF_GRAPHS:
        return is_graph_prompt and name in OF_GRAPHS
    if name == "specificity_on_text":
        return any(one.metric == "intervention_specificity" and one.outcome == "not_applicable" for one in earlier)
    return name not in (*OF_DIRECTIONS, "probe") or any(one.level == "directions" for one in earlier)


def is_wanted_of_responses(name: str, earlier: Sequence[MetricResult], is_graph_prompt: bool) -> bool:
    return name != "behaviour_induced" or any(one.level == "directions" for one in earlier)


# These have the audit's values and intervals. Their nulls are on fewer prompts, or left out where no answer has one.
TABLE = [
    load_metric("task_gap"),
    replace(load_metric("mediation_v2"), null=Null(prompts=24), value_only=True),
    load_metric("resample_complement"),
    replace(load_metric("faithfulness"), null=None),
    replace(load_metric("cate"), null=None),
    replace(load_metric("intervention_specificity"), null=Null(prompts=8)),  # a random circuit runs on several tasks
    replace(load_metric("held_out_prediction"), null=Null(prompts=12)),
    *AS_THEY_ARE,
]
AFTERWARDS = [load_metric("robustness"), load_metric("spare_units"), replace(load_metric("probe"), circuit="required")]
REVIEWER = Reviewer(review_of, TABLE, AFTERWARDS)

# All three test one claim on the same prompts, which are those that played no part in choosing its strength.
OF_RESPONSES = [
    replace(load_metric(f"behaviour_{name}"), circuit="required", chooses_claim=with_nothing_open)
    for name in ("gap", "removed", "induced")
]
WITH_JUDGE = Suite(
    "review", About.of(__doc__), OF_RESPONSES, is_wanted_of_responses, Reviewer(review_of, OF_RESPONSES, ())
)
PROTOCOL = Suite(
    "review", About.of(__doc__), TABLE, is_wanted, REVIEWER, is_met, variant=(("match", "judge"), WITH_JUDGE)
)

if __name__ == "__main__":
    main(PROTOCOL)
