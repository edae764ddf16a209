"""The gap between prompts and twins

The value is G, the prompts' mean score minus their twins'. Beside it stands the accuracy, which is the share of prompts
on which the model prefers the right answer. A gap in KL divergence is above 0 in any model, and so cannot pass.

Establishes: that there is a behaviour to explain, and that the twins remove it.

Does not establish: anything about the claim.

Source: Vig et al. 2020, who call it the total effect.
"""

from contextlib import suppress

from circuit_assay import Experiment, Measurement, NotApplicable, above, main, metric
from circuit_assay.protocols.support.task_gap import about_likeness
from circuit_assay.unstable import Score


@metric("task_gap", "R1", passes=above(0), null=None)
def measure(experiment: Experiment) -> Measurement:
    clean, twin, score = experiment.clean, experiment.twin, experiment.prompts.score
    quantities = {"score": str(score) if isinstance(score, Score) else "own", "clean_score": clean.score}
    quantities |= {"twin_score": twin.score, "has_twins": experiment.prompts.has_twins}
    with suppress(NotApplicable):
        quantities["accuracy"] = experiment.contrasted.clean.score.positive.rate()
    baseline = "their twins" if experiment.prompts.has_twins else f"with all {experiment.level.name} at their mean"
    return Measurement(
        clean - twin,
        quantities,
        lambda: f"The prompts score {clean.score.mean():z.2f}, and {baseline} {twin.score.mean():z.2f}.",
        warnings=lambda: list(about_likeness(experiment)),
        by_construction=experiment.prompts.is_best_unpatched,
    )


if __name__ == "__main__":
    main(measure)
