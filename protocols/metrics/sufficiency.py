"""Sufficiency

The circuit runs alone, and so do random circuits of its shape. The value is the p-value of the hypothesis that it is
nearer to the model than at most nine in ten of them, by the mean squared difference in score. The test is passed if
that is rejected.

Establishes: that the circuit is more faithful than most circuits like it.

Does not establish: that it is faithful. Random circuits may be a low bar.

Source: Shi et al. 2024.
"""

from circuit_assay import Experiment, Measurement, below, main, metric, shown_as
from circuit_assay.unstable import SIGNIFICANT, references


@shown_as("p-value")
@metric("sufficiency", "H4", headline="p_as_random", passes=below(SIGNIFICANT), null=None, draws_own_control=True)
def measure(experiment: Experiment) -> Measurement:
    return references.against_random(experiment, lambda one: one.alone(one.sites()), nearer=True)


if __name__ == "__main__":
    main(measure)
