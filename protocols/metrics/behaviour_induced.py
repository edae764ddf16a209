"""Does adding the direction bring the behaviour about?

The direction is added while the model answers the prompts on which the behaviour does not show. The value is the rise
in the judge's mean, as a share of the gap between the two kinds of prompts. If neither --strength nor the claim gives a
strength, it is chosen on up to half of the prompts. A random direction is added as strongly as does the claim's damage.

Establishes: that the direction brings the behaviour about, more than random ones that disturb the model as much.

Does not establish: that the model itself uses the direction. See behaviour_removed.

Source: Turner et al. 2023; Arditi et al. 2024.
"""

from circuit_assay import Experiment, Measurement, above, main, metric, shown_as
from circuit_assay.protocols.support.behaviour import edits, judges, kinds, search, texts


@shown_as("share of the behaviour brought about", sections=texts.as_section)
@metric(
    "behaviour_induced",
    "B3",
    passes=above(0.5),
    null=kinds.NULL,
    levels=("directions",),
    reads_prompts_only=True,
    chooses_claim=search.with_nothing_open,
)
def measure(
    experiment: Experiment,
    match: judges.Match = None,
    judge: judges.JudgeName = None,
    max_new_tokens: texts.Length = 32,
    temperature: texts.Temperature = 0.0,
    strength: edits.Strength = None,
) -> Measurement:
    asking = texts.Asking.of(experiment, match, judge, max_new_tokens, temperature)
    strength = edits.claimed_strength(experiment, strength)
    return kinds.Behaviour(experiment, asking).measured(
        edits.Treatment(experiment, None, 1 if strength is None else strength)
    )


if __name__ == "__main__":
    main(measure)
