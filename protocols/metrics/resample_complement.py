"""Invariance to the other heads

Every head outside the circuit takes its output from a random prompt of the same template or, where the pairs all point
one way, from that prompt's twin. The value is the score that is kept, between resampling every head (0) and none (1).

Establishes: that the circuit goes on working while its background changes.

Does not establish: independence of the MLPs, which recompute, or of what all prompts of a template share.

Source: Woodward 2003; Chan et al. 2022.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as


@shown_as("share of the effect kept")
@metric("resample_complement", "A04.2", passes=above(0.7), null=Null(prompts=24), cost=2.2)
def measure(experiment: Experiment) -> Measurement:
    donor = experiment.random_donor()
    kept = experiment.faithfulness(experiment.alone(experiment.sites(), donor), donor)
    source = "other prompts' twins" if experiment.resamples_twins else "other prompts"
    return Measurement(
        kept,
        {"resampled_from": source},
        lambda: f"With all other {experiment.level.name} resampled from {source}, {kept:z.0%} of the effect is kept.",
    )


if __name__ == "__main__":
    main(measure)
