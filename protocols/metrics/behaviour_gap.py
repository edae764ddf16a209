"""Does the behaviour show on one kind of prompts?

The model answers each prompt, and a judge scores each response. The two kinds are two labelled sets, or the prompts
and their twins. The value is the judge's mean on the kind where it is higher, minus its mean on the other.

Establishes: that there is a behaviour to explain, and prompts on which it is absent.

Does not establish: anything about the claim, or that the judge measures what you mean.

Source: Arditi et al. 2024.
"""

from circuit_assay import Estimate, Experiment, Measurement, above, main, metric, shown_as
from circuit_assay.protocols.support.behaviour import judges, kinds, texts


@shown_as("the judge's mean on one kind − that on the other")
@metric("behaviour_gap", "B1", passes=above(0), null=None, circuit="unused", reads_prompts_only=True)
def measure(
    experiment: Experiment,
    match: judges.Match = None,
    judge: judges.JudgeName = None,
    max_new_tokens: texts.Length = 32,
    temperature: texts.Temperature = 0.0,
) -> Measurement:
    behaviour = kinds.Behaviour(experiment, texts.Asking.of(experiment, match, judge, max_new_tokens, temperature))
    sides = dict(zip(("showing", "other"), zip(behaviour.names, behaviour.ends, strict=True), strict=True))
    means = {name: mean for name, mean in sides.values() if name}
    counts = [behaviour.prompts(side == "showing").n_prompts for side, (name, _) in sides.items() if name]
    reading = "The judge's mean is " + " and ".join(f"{mean:z.2f} on {name}" for name, mean in means.items()) + "."
    return Measurement(
        behaviour.gap if behaviour.has_two_kinds else Estimate.fixed(float("nan"), 1),
        {
            **texts.about_judge(behaviour.judge),
            **{f"{side}_judged": mean for side, (name, mean) in sides.items() if name},
            "is_share": behaviour.is_share,
        },
        lambda: reading,
        n_items=sum(counts),
        n_distinct=min(counts),
        no_value=None if behaviour.has_two_kinds else f"{kinds.ONE_KIND} {reading} Give the other as --contrast.",
    )


if __name__ == "__main__":
    main(measure)
