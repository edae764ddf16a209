"""Prediction of intermediate states

A receiver's output changes when all earlier heads are corrupted. Corrupting only its claimed senders should change it
in the same way. For each receiving role, R2 is 1 - |difference of the two changes|^2 / |first change|^2, in the
residual stream and at the role's position. The value is the mean over those roles.

Establishes: that the claimed senders account for what earlier heads tell each receiver.

Does not establish: that the receiver's change matters for the answer.

Source: Geiger et al. 2021; Goldowsky-Dill et al. 2023.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Null, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import LATENT_LEVELS, Role, operations, sender_of


def _explained(experiment: Experiment, role: Role) -> Estimate:
    clean, twin, at = experiment.clean, experiment.twin, operations.position_of(experiment, role)
    senders = [experiment.circuit.role(link.sender) for link in experiment.links if link.receiver == role.name]
    level, members = experiment.level, experiment.level.members(role)
    claimed = (site for sender in senders for site in sender.sites(level.members(sender)))
    by_claimed, missed, changed = clean.patch(claimed, twin), [], []
    everything, _ = level.all_but([], experiment.graph)
    for depth in sorted(set(map(level.depth, members))):
        alike = [member for member in members if level.depth(member) == depth]
        earlier = (site for site in everything if level.feeds(sender_of(site.unit), alike[0], experiment.graph))
        before, predicted, actual = (
            level.outputs(run, alike, at) for run in (clean, by_claimed, clean.patch(earlier, twin))
        )
        missed.append((actual - predicted).map(lambda error: (error**2).sum(1)).mean())
        changed.append((actual - before).map(lambda change: (change**2).sum(1)).mean())
    # A receiver that earlier heads do not move has nothing to be predicted, which is no support for the claim.
    return across(np.sum, changed).map(
        lambda total, error: np.where(total > 1e-8, 1 - error / total, 0), across(np.sum, missed)
    )


@shown_as("mean R²", rows="R²")
@metric(
    "intermediate_state_prediction",
    "A02.7",
    passes=above(0.5),
    null=Null(prompts=16),
    also_tests=("mlps",),
    levels=("heads", "nodes", *LATENT_LEVELS),
    cost=1.9,
)
def measure(experiment: Experiment) -> Measurement:
    receivers = dict.fromkeys(link.receiver for link in experiment.links)
    each = {name: _explained(experiment, experiment.circuit.role(name)) for name in receivers}
    mean = across(np.mean, each.values()).within(-np.inf, 1)
    return Measurement(
        mean,
        tables=[Table("role", r2=each)],
        reading=lambda: f"The claimed senders explain {mean:z.0%} of their receivers' change.",
    )


if __name__ == "__main__":
    main(measure)
