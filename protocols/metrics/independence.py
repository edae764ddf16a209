"""Independence

If the circuit holds all of the behaviour, what is left without it has nothing to do with how well the model does on a
prompt. The value is the p-value of a permutation test of HSIC between those two scores, on up to 500 prompts. The test
is passed if independence is not rejected.

Establishes: a fail shows that the rest of the model shares something with the whole, prompt by prompt.

Does not establish: that this is the task. A liking for one of the answers is enough, and few prompts reject little.

Source: Shi et al. 2024; Gretton et al. 2007.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, at_least, main, metric
from circuit_assay.protocols.support.independence import independence_p
from circuit_assay.unstable import SIGNIFICANT, references

PROMPTS = 500


@metric("independence", "H2", headline="p_independent", passes=at_least(SIGNIFICANT), null=None)
def measure(experiment: Experiment) -> Measurement:
    few = experiment.first(PROMPTS).distinct
    few.require_gap()
    whole, rest = few.clean.score, few.clean.patch(few.sites(), few.twin).score
    statistic, p_value = independence_p(whole.values, rest.values, np.random.default_rng(few.settings.seed))
    seen = "not seen" if p_value >= SIGNIFICANT else "seen"
    return Measurement(
        references.as_value(p_value),
        {"hsic": statistic, "complement_score": rest},
        lambda: f"Without the circuit, the score is {seen} to depend on the model's own.",
        n_items=few.n_prompts,
    )


if __name__ == "__main__":
    main(measure)
