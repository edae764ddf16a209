"""Independence

If the circuit holds all of the behaviour, what is left without it has nothing to do with how well the model does on a
prompt. The value is the p-value of a permutation test of HSIC between those two scores, on up to 500 prompts. The test
is passed if independence is not rejected.

Establishes: a fail shows that the rest of the model shares something with the whole, prompt by prompt.

Does not establish: that this is the task. A liking for one of the answers is enough, and few prompts reject little.

Source: Shi et al. 2024; Gretton et al. 2007.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, at_least, main, metric, shown_as
from circuit_assay.unstable import SIGNIFICANT, Array, references

PROMPTS = 500
_PERMUTATIONS = 999
_ROUNDING = 1e-5  # Smaller differences between scores are rounding, and must not count as a signal.


@shown_as("p-value")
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


def independence_p(one: Array, other: Array, rng: np.random.Generator) -> tuple[float, float]:
    """Return HSIC (Gretton et al. 2007) and the p-value of its permutation test.

    As in Shi et al.'s code, both Gaussian kernels have one width: the median distance between the two samples' values.
    """
    width = max(float(np.median(abs(one[:, None] - other))), _ROUNDING)
    first, second = (_centred_kernel(values, width) for values in (one, other))
    statistic = (first * second).sum()
    orders = (rng.permutation(len(one)) for _ in range(_PERMUTATIONS))
    least = statistic - 1e-9 * np.linalg.norm(first) * np.linalg.norm(second)
    as_large = sum((first * second.take(order, 0).take(order, 1)).sum() >= least for order in orders)
    return float(statistic / (len(one) - 1) ** 2), (1 + int(as_large)) / (1 + _PERMUTATIONS)


def _centred_kernel(values: Array, width: float) -> Array:
    distances = abs(values[:, None] - values)
    distances[distances < _ROUNDING] = 0
    kernel = np.exp(-0.5 * (distances / width) ** 2)
    return np.asarray(kernel - kernel.mean(0) - kernel.mean(1)[:, None] + kernel.mean())


if __name__ == "__main__":
    main(measure)
