"""Intervention: activation patching

The twin is run with all the circuit's heads giving their clean outputs. The value is the share of the gap regained.

Establishes: that setting these heads' outputs is enough to bring the answer back.

Does not establish: that they are needed, or that they could compute those outputs without the other heads.

Source: Vig et al. 2020; Meng et al. 2022.
"""

from circuit_assay import Experiment, Measurement, above, main, metric, shown_as
from circuit_assay.unstable import Parts


@shown_as("share of the gap regained", rows="share of the gap regained")
@metric("activation_patching", "A01.2", passes=above(0.7), cost=0.4)
def measure(experiment: Experiment) -> Measurement:
    joint, parts = experiment.denoising(experiment.sites()), Parts(experiment)
    return Measurement(
        joint,
        tables=parts.tables(recovery=experiment.denoising),
        reading=lambda: f"Restoring the circuit regains {joint:z.0%} of the gap." + parts.reading(experiment.denoising),
    )


if __name__ == "__main__":
    main(measure)
