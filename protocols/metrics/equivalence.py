"""Equivalence

If the circuit is as good as the model, it scores higher on about half of the prompts. The value is the p-value of the
hypothesis that this share is 50 ± 10%, and the test is passed if that is not rejected. A tie counts as half.

Establishes: a fail shows that the circuit is steadily better or worse than the model.

Does not establish: that they are alike. With few prompts almost nothing is rejected, and the size of a difference is
ignored.

Source: Shi et al. 2024.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, at_least, main, metric, shown_as
from circuit_assay.unstable import SIGNIFICANT, references

MARGIN, TIE = 0.1, 1e-4


def equivalence_p(wins: float, n: int, margin: float) -> float:
    """Return how likely a share of wins this far from one half is, if the true share is only just within the margin."""
    from scipy.special import bdtr, bdtrc  # scipy.stats takes longer to import than the metric to run

    fewest = int(min(wins, n - wins) + 1e-9)
    return min(1.0, float(bdtr(fewest, n, 0.5 + margin) + bdtrc(n - fewest - 1, n, 0.5 + margin)))


@shown_as("p-value")
@metric("equivalence", "H1", headline="p_equivalent", passes=at_least(SIGNIFICANT), null=None)
def measure(experiment: Experiment) -> Measurement:
    experiment.require_gap()
    experiment = experiment.distinct
    leads = (experiment.alone(experiment.sites()) - experiment.clean).per_prompt
    wins = leads.map(lambda values: np.where(abs(values) < TIE, 0.5, values > 0))
    return Measurement(
        references.as_value(equivalence_p(wins.values.sum(), experiment.n_prompts, MARGIN)),
        {"share_of_wins": wins},
        lambda: f"The circuit beats the model on {wins.mean():.0%} of the prompts.",
    )


if __name__ == "__main__":
    main(measure)
