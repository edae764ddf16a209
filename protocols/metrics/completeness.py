"""Completeness

A complete circuit fails as the model does: whichever of its parts K are ablated, the model without K and the circuit
without K score alike. K is nothing, each role, and what a greedy search finds. The value is the largest gap, as a share
of G, so lower is better. K is chosen on one half of the prompts, and its gap is measured on the other.

Establishes: how far parts outside the circuit take over, or stop, when parts inside are removed.

Does not establish: that no other K gives a larger gap, nor which outside parts those are. `diagnose` looks for them.

Source: Wang et al. 2022.
"""

from collections.abc import Collection

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Table, main, metric, shown_as
from circuit_assay.unstable import Unit, ablated, alone, points

STEPS, TRIED = 4, 8


def _gap(experiment: Experiment, without: Collection[Unit]) -> Estimate:
    model = ablated(experiment, without)
    return (model - alone(experiment, without=without)).share_of(experiment.gap)


def _greedy(experiment: Experiment, start: frozenset[Unit]) -> frozenset[Unit]:
    """Each step adds the best of a few random units, as in the paper."""
    rng, sets = experiment.rng("completeness"), [start]
    while len(sets) <= STEPS and (left := [unit for unit in experiment.units if unit not in sets[-1]]):
        larger = [sets[-1] | {unit} for unit in rng.sample(left, min(TRIED, len(left)))]
        sets.append(larger[int(np.argmax(abs(points(_gap(experiment, one) for one in larger))))])
    return sets[int(np.argmax(abs(points(_gap(experiment, one) for one in sets))))]


@shown_as("incompleteness (lower is better)", rows="incompleteness")
@metric("completeness", "D2", headline="incompleteness", null=None, ranks_units=True)
def measure(experiment: Experiment) -> Measurement:
    choosing, scoring = experiment.halves()
    sets: dict[str, frozenset[Unit]] = {"nothing": frozenset()}
    for role in experiment.circuit.roles if experiment.circuit.has_roles else ():
        sets[f"role {role.name}"] = frozenset(site.unit for site in experiment.role_sites(role))

    def worst() -> str:
        return list(sets)[int(np.argmax(abs(points(_gap(choosing, one) for one in sets.values()))))]

    float(_gap(scoring, ()))  # If the gap has no meaning, that is said here, before the long work.
    sets["greedy search"] = _greedy(choosing, sets[worst()])
    gaps, name = {name: _gap(scoring, one) for name, one in sets.items()}, worst()
    return Measurement(
        abs(gaps[name]).within(0, np.inf),
        {"worst": name, "ablated": [str(unit) for unit in experiment.units if unit in sets[name]]},
        lambda: (
            f"With {len(sets[name])} {experiment.level.name} ablated ({name}), the model scores {abs(gaps[name]):.2f} "
            f"of the gap {'above' if float(gaps[name]) > 0 else 'below'} the circuit."
        ),
        n_items=scoring.n_prompts,
        tables=[Table("ablation", gap=gaps)],
    )


if __name__ == "__main__":
    main(measure)
