"""Does ablating the claim remove the behaviour?

The claim is ablated while the model answers the prompts on which the behaviour shows. The value is the fall in the
judge's mean, as a share of the gap between the two kinds of prompts. A random direction is ablated as far as does the
claim's damage on unrelated text, which is at most twice its length.

Establishes: that the behaviour needs the claim, more than it needs random ones that disturb the model as much.

Does not establish: that the model is otherwise whole. Breaking it also stops a behaviour, so read `damage`.

Source: Arditi et al. 2024.
"""

from circuit_assay import Experiment, Measurement, above, main, metric, shown_as
from circuit_assay.protocols.support.behaviour import edits, judges, kinds, search, texts


@shown_as("share of the behaviour removed", sections=texts.as_section)
@metric(
    "behaviour_removed",
    "B2",
    passes=above(0.5),
    null=kinds.NULL,
    levels=edits.LEVELS,
    reads_prompts_only=True,
    chooses_claim=search.with_direction,
)
def measure(
    experiment: Experiment,
    match: judges.Match = None,
    judge: judges.JudgeName = None,
    max_new_tokens: texts.Length = 32,
    temperature: texts.Temperature = 0.0,
    ablation: edits.Ablation = "zero",
) -> Measurement:
    asking = texts.Asking.of(experiment, match, judge, max_new_tokens, temperature)
    return kinds.Behaviour(experiment, asking).measured(edits.Treatment(experiment, ablation))


if __name__ == "__main__":
    main(measure)
