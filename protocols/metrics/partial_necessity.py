"""Partial necessity

The circuit is ablated, and so are random circuits of its shape. The value is the p-value of the hypothesis that this
moves the score further than for at most nine in ten of them, by the mean squared difference. The test is passed if that
is rejected.

Establishes: that the model needs the circuit more than most circuits like it.

Does not establish: that the model cannot do the task without it.

Source: Shi et al. 2024.
"""

from circuit_assay import Experiment, Measurement, below, main, metric, shown_as
from circuit_assay.unstable import SIGNIFICANT, references


@shown_as("p-value")
@metric("partial_necessity", "H5", headline="p_as_random", passes=below(SIGNIFICANT), null=None, draws_own_control=True)
def measure(experiment: Experiment) -> Measurement:
    return references.against_random(experiment, lambda one: one.clean.patch(one.sites(), one.twin), nearer=False)


if __name__ == "__main__":
    main(measure)
