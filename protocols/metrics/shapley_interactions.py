"""Shapley interactions between roles

The roles are players and faithfulness is the payoff. A pathway's interaction index is how much more its two roles give
together than apart, averaged over coalitions of the others: exactly for up to 8 roles, by sampling above. It is signed
by the receiver's effect in the whole circuit. The value is the mean over pathways, minus the 95th percentile of random
circuits.

Establishes: that roles which are claimed to be connected need each other, whichever other roles are present.

Does not establish: the direction or the route of the dependence.

Source: Shapley 1953; Grabisch and Roubens 1999.
"""

import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import combinations
from math import comb
from typing import TypeVar

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Null, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import stack

EXACT_UP_TO = 8  # With more players, the coalitions are sampled.
_SAMPLES = 24

P = TypeVar("P", bound=Hashable)


@shown_as("mean interaction")
@metric(
    "shapley_interactions",
    "A11.3",
    passes=above(0),
    null=Null(prompts=12, subtracted=True),
    also_tests=("mlps",),
    cost=6.9,
)
def measure(experiment: Experiment) -> Measurement:
    roles, payoff = experiment.roles, cache(experiment.faithfulness_of_roles)

    @cache
    def index(*names: str) -> Estimate:
        return shapley_index(payoff, roles, list(map(experiment.circuit.role, names)), experiment.rng(str(names)))

    def effect(name: str) -> Estimate:
        return payoff(frozenset(roles)) - payoff(frozenset(role for role in roles if role.name != name))

    interactions = {link: index(link.sender, link.receiver) for link in experiment.links}
    mean = across(np.mean, (value * effect(link.receiver).map(np.sign) for link, value in interactions.items()))

    def reading() -> str:
        top = max(interactions, key=lambda link: abs(float(interactions[link])))
        return f"The strongest interaction is {top}, at {float(interactions[top]):z.2f}."

    values = {role.name: index(role.name) for role in roles}
    return Measurement(
        mean, tables=[Table("pathway", interaction=interactions), Table("role", shapley=values)], reading=reading
    )


def subsets(members: Sequence[P]) -> Iterator[frozenset[P]]:
    """Yield every subset, the smallest first."""
    return (frozenset(subset) for size in range(len(members) + 1) for subset in combinations(members, size))


def shapley_index(
    payoff: Callable[[frozenset[P]], Estimate], players: Sequence[P], focus: Sequence[P], rng: random.Random
) -> Estimate:
    """Return one player's Shapley value, or two players' interaction, which is positive if they need each other."""
    others = [player for player in players if player not in focus]
    if len(players) <= EXACT_UP_TO:
        contexts = [(s, 1 / ((len(others) + 1) * comb(len(others), len(s)))) for s in subsets(others)]
    else:
        # Every size of coalition has the same weight, so the samples are spread evenly over sizes.
        sizes = (int((number + rng.random()) / _SAMPLES * (len(others) + 1)) for number in range(_SAMPLES))
        contexts = [(frozenset(rng.sample(others, size)), 1 / _SAMPLES) for size in sizes]
    terms = [
        (payoff(context | part), weight * (-1) ** (len(focus) - len(part)))
        for context, weight in contexts
        for part in subsets(focus)
    ]
    weights = np.array([weight for _, weight in terms])
    return stack(estimate for estimate, _ in terms).map(lambda payoffs: payoffs @ weights)


if __name__ == "__main__":
    main(measure)
