"""The gap between prompts and twins

The value is G, the prompts' mean score minus their twins'. Beside it stands the accuracy, which is the share of prompts
on which the model prefers the right answer. A gap in KL divergence is above 0 in any model, and so cannot pass.

Establishes: that there is a behaviour to explain, and that the twins remove it.

Does not establish: anything about the claim.

Source: Vig et al. 2020, who call it the total effect.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from statistics import median_high

from circuit_assay import Experiment, Measurement, NotApplicable, above, main, metric, shown_as
from circuit_assay.unstable import Caveat, Score

_COMPARED = 40  # prompts
_FEW_WORDS = 2


@shown_as("the prompts' score − their twins'")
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
        warnings=lambda: list(_about_likeness(experiment)),
        by_construction=experiment.prompts.is_best_unpatched,
    )


def _about_likeness(experiment: Experiment) -> Iterator[Caveat]:
    """Say if a user's prompts are all but copies of one text.

    A task has its templates, and the review asks about other wordings of those.
    """
    prompts = dict.fromkeys(example.clean.tokens for example in experiment.examples)
    if experiment.sampler or len(prompts) < 2 or not experiment.model.has_tokenizer:
        return
    words = [Counter(experiment.prompts.decode(tokens).split()) for tokens in list(prompts)[:_COMPARED]]
    differing = median_high(max((one - other).total(), (other - one).total()) for one, other in combinations(words, 2))
    length = median_high(map(Counter.total, words))
    if differing <= _FEW_WORDS:
        alike = f"The prompts differ in only about {differing} of their {length} words"
        yield Caveat("alike_prompts", f"{alike}, so the intervals hold just for other words there.")


if __name__ == "__main__":
    main(measure)
