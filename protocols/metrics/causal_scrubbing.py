"""Counterfactual: causal scrubbing, by role

Heads outside the circuit take their outputs from a random prompt of the same template. Each role that declares
variables takes its outputs from a random prompt that agrees on them; other roles and MLPs recompute. The score that
is kept lies between scrubbing every head (0) and none (1). With all roles scrubbed, the last ones hide the others, and
any heads that write the answer would pass. So the value is the lower of that run and one that scrubs only the first
roles, which no other role feeds, and lets the rest compute from them.

A role that does little, or whose output a later role replaces, would pass with any variable. So each role is also
scrubbed alone in the whole model, with a donor that agrees on its variables and with one that need not agree on one of
them. That variable holds if the score strays clearly further with the second. If none holds, the metric does not pass.

Establishes: that the declared variables are enough for the roles' outputs, and that those which hold are carried there.

Does not establish: anything about a variable that does not hold, or the paths between roles.

Source: Chan et al. 2022, applied to roles and not to a tree of paths.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from circuit_assay import (
    Effect,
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
from circuit_assay.unstable import Role, prepare

LEAST_NEED = 0.02  # Leaving a variable out must cost at least this share of the effect.


@shown_as("share of the effect kept", rows="share of the effect kept")
@metric("causal_scrubbing", "A01.3", passes=above(0.5), null=Null(prompts=24), cost=4.4)
def measure(experiment: Experiment) -> Measurement:
    declared = [role for role in experiment.roles if role.variables and experiment.role_sites(role)]
    if not declared:
        raise NotApplicable("No role says what it carries. Add `variable:` to the roles in the circuit's file.")
    anyone = experiment.random_donor()

    def kept(scrubbed: list[Role]) -> Effect:
        run = experiment.alone(experiment.sites(), anyone)
        for role in scrubbed:
            run = run.patch(experiment.role_sites(role), experiment.random_donor(role.variables))
        return experiment.faithfulness(run, anyone)

    def strays(role: Role, agreeing_on: Collection[str]) -> Estimate:
        scrubbed = experiment.clean.patch(experiment.role_sites(role), experiment.random_donor(agreeing_on))
        return (scrubbed - experiment.clean).share_of(experiment.universe_effect(anyone)).mean_absolute

    @cache
    def needs() -> dict[str, Estimate]:
        found = {
            f"{name} in {role.name}": strays(role, set(role.variables) - {name}) - strays(role, role.variables)
            for role in declared
            for name in role.variables
        }
        prepare(found.values())
        return found

    def holds() -> dict[str, bool]:
        return {name: float(need) >= LEAST_NEED and need.differs_from_zero for name, need in needs().items()}

    fed = {pathway.receiver for pathway in experiment.circuit.pathways if pathway.sender != pathway.receiver}
    runs = {"all roles": kept(declared), "first roles": kept([role for role in declared if role.name not in fed])}
    least = across(np.min, runs.values())
    return Measurement(
        least,
        tables=[
            Table("scrub", kept=runs),
            Table("role", kept={role.name: kept([role]) for role in declared}),
            Table("variable", need=needs, holds=holds),
        ],
        reading=lambda: (
            f"With only the declared variables kept, {least:z.0%} of the effect survives in the worse of two scrubs. "
            f"Of the {len(holds())} declarations, {sum(holds().values())} hold."
        ),
        no_pass=lambda: None if any(holds().values()) else "no declared variable does better than leaving it out",
    )


if __name__ == "__main__":
    main(measure)
