"""Synergy of connected heads

For a sender s and a receiver r, the second difference F(C) - F(C - s) - F(C - r) + F(C - s - r) says how much of r's
effect depends on s. It is signed by r's own effect, so that driving a suppressor counts too. The value is the mean over
connected pairs (at most 96, sampled), minus the 95th percentile of random circuits.

Establishes: that heads which are claimed to be connected depend on each other more than random heads do.

Does not establish: the route of the dependence. A backup, which acts only when its sender fails, counts against it.

Source: Halpern and Pearl 2005; Grabisch and Roubens 1999.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from circuit_assay import (
    Estimate,
    Experiment,
    Measurement,
    NotApplicable,
    Null,
    Table,
    above,
    across,
    main,
    metric,
    shown_as,
)
from circuit_assay.unstable import Member, sender_of

MOST_PAIRS = 96


def _connected(experiment: Experiment) -> list[tuple[Member, Member]]:
    def few(members: Sequence[Member]) -> list[Member]:
        return experiment.rng("ends").sample(members, min(len(members), MOST_PAIRS))

    pairs = experiment.level.feeding_pairs(experiment.circuit, experiment.graph, few)
    if not (pairs := sorted(set(pairs))):
        raise NotApplicable("No part of the circuit is claimed to feed another. Add a pathway between two roles.")
    return sorted(experiment.rng("pairs").sample(pairs, min(len(pairs), MOST_PAIRS)))


@shown_as("mean synergy")
@metric("pairwise_synergy", "A11.2", passes=above(0), null=Null(prompts=12, subtracted=True), cost=7.0)
def measure(experiment: Experiment) -> Measurement:
    sites = experiment.sites()

    @cache
    def without(*nodes: Member) -> Estimate:
        return experiment.faithfulness(experiment.alone(site for site in sites if sender_of(site.unit) not in nodes))

    def synergy(sender: Member, receiver: Member) -> Estimate:
        effect = without() - without(receiver)
        return (effect - (without(sender) - without(sender, receiver))) * effect.map(np.sign)

    pairs = {f"{sender}->{receiver}": synergy(sender, receiver) for sender, receiver in _connected(experiment)}
    mean = across(np.mean, pairs.values())
    return Measurement(
        mean,
        tables=[Table("pair", synergy=pairs)],
        reading=lambda: (
            f"Over {len(pairs)} connected pairs, {mean:z.2%} of the effect depends on both ends, on average."
        ),
    )


if __name__ == "__main__":
    main(measure)
