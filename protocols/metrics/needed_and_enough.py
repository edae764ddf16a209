"""Needed and enough, against one control

A true claim is often a chain, and a random claim that holds one of its links is needed just as much. So the two are
tested together. The value is the mean of `mediation_v2` and `resample_complement`, each counted from 0 to 1. Its
p-value is that of both rows in a review.

Establishes: that random claims of the same shape are not as much needed and enough, taken together.

Does not establish: that the claim beats them in each of the two, or that it reaches either threshold.

Source: Besag and Clifford 1991 for the test.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Null, main, metric, shown_as
from circuit_assay.protocols.metrics import resample_complement
from circuit_assay.unstable import Ablation

THRESHOLDS = {"needed": 0.5, "enough": 0.7}  # These are A06's for `mediation_v2`, and A04's for `resample_complement`.


def both(experiment: Experiment, ablation: str) -> dict[str, Estimate]:
    lost = experiment.noising(experiment.sites(), experiment.ablation(ablation))
    return {"needed": lost, "enough": resample_complement.measure(experiment).value}


@shown_as("mean of the shares lost without it and kept with it")
@metric("needed_and_enough", "R4", null=Null(prompts=24), cost=2.6)
def measure(experiment: Experiment, ablation: Ablation = "twin") -> Measurement:
    shares = both(experiment, ablation)
    lost, kept = (share.map(lambda values: np.clip(values, 0, 1)) for share in shares.values())
    return Measurement(((lost + kept) / 2).within(0, 1), shares)


if __name__ == "__main__":
    main(measure)
