"""Proportionality of noising and denoising

N is the share of the gap that ablating the circuit loses, and R the share that restoring it regains. The value is
|N - R| / max(N, R), and 1 if both are under 0.2. Lower is better.

Establishes: that the circuit is about as necessary as it is sufficient, so it is neither a mere part of the cause nor
one of several.

Does not establish: that either effect is large.

Source: Woodward 2010; Heimersheim and Nanda 2024.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Null, below, main, metric, shown_as

LEAST_EFFECT = 0.2


@shown_as("misalignment (lower is better)")
@metric("misalignment", "A04.3", passes=below(0.3), null=Null(prompts=24), cost=0.8)
def measure(experiment: Experiment) -> Measurement:
    lost, regained = experiment.noising(experiment.sites()), experiment.denoising(experiment.sites())
    larger = lost.map(np.maximum, regained)
    return Measurement(
        larger.map(lambda size, gap: np.where(size < LEAST_EFFECT, 1, gap / size), abs(lost - regained)).within(
            0, np.inf
        ),
        {"noising": lost, "denoising": regained},
        lambda: f"Ablating the circuit loses {lost:z.0%} of the gap; restoring it regains {regained:z.0%}.",
    )


if __name__ == "__main__":
    main(measure)
