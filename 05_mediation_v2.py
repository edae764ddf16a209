"""Causal mediation by ablation

A head's indirect effect (NIE) is the score that is lost when it alone is corrupted; its direct effect (NDE) is the
rest of the total effect. The mean share over heads shrinks as a circuit grows, so the value is the share of the total
effect that is lost when all the circuit's heads are corrupted together.

Establishes: how far the circuit is needed for the difference between a prompt and its twin.

Does not establish: that the circuit is sufficient, or what any head computes.

Source: Pearl 2001; Vig et al. 2020.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Site, across, main, metric, shown_as
from circuit_assay.unstable import Ablation, Parts, strength


@shown_as("share of the total effect lost", rows="indirect effect on the score")
@metric("mediation_v2", "C5v2", headline="joint_prop_mediated", cost=0.4)
def measure(experiment: Experiment, ablation: Ablation = "twin") -> Measurement:
    clean, donor, parts = experiment.clean, experiment.ablation(ablation), Parts(experiment)

    def nie(sites: list[Site]) -> Estimate:
        return clean - clean.patch(sites, donor)

    joint = experiment.noising(experiment.sites(), donor)
    return Measurement(
        joint,
        {
            "total_effect": clean - experiment.twin,
            "mean_prop_mediated": lambda: across(np.mean, parts.each(nie).values()) / experiment.gap,
        },
        tables=parts.tables(nie=nie, nde=lambda sites: clean.patch(sites, donor) - experiment.twin),
        reading=lambda: (
            f"Ablating the circuit removes {joint:z.0%} of the effect: {strength(joint)} mediation."
            + parts.reading(nie)
        ),
    )


if __name__ == "__main__":
    main(measure)
