"""Ablation of each role

Each role in turn takes the twin's outputs. The value is the largest share of the gap that one role loses.

Establishes: which roles the behaviour needs, and which work against it.

Does not establish: that a role with a small effect is idle: backups may stand in for it.

Source: Wang et al. 2022.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Null, Site, Table, across, main, metric, shown_as
from circuit_assay.unstable import Role


@shown_as("largest share of the gap that a role loses", rows="share of the gap lost")
@metric("role_ablation", "A01.4", null=Null(prompts=16), also_tests=("mlps",))
def measure(experiment: Experiment) -> Measurement:
    def sites(role: Role) -> list[Site]:
        """Among heads, a role's MLPs are ablated with it."""
        attached = set(experiment.level.attached(role)).difference(experiment.circuit.free)
        return experiment.role_sites(role) + role.sites(attached)

    lost = {role.name: experiment.noising(sites(role)) for role in experiment.roles}

    def reading() -> str:
        largest = max(lost, key=lambda name: float(lost[name]))
        return f"Ablating {largest} costs most: {float(lost[largest]):z.0%} of the gap."

    return Measurement(across(np.max, lost.values()), tables=[Table("role", effect=lost)], reading=reading)


if __name__ == "__main__":
    main(measure)
