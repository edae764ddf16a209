"""Counterfactual: causal scrubbing, by role

Heads outside the circuit take their outputs from a random prompt of the same template. Each role that declares
variables takes its outputs from a random prompt that agrees on them; other roles and MLPs recompute. The score that
is kept lies between scrubbing every head (0) and none (1). With all roles scrubbed, the last ones hide the others, and
any heads that write the answer would pass. So the value is the lower of that run and one that scrubs only the first
roles, which no other role feeds, and lets the rest compute from them.

A role that does little, or whose output a later role replaces, would pass with any variable. So each role is also
scrubbed alone, once for each of its variables, with a donor that agrees on the others and on the template but not on
that one. The variable holds if the score then strays clearly further. If none holds, the metric does not pass.

Establishes: that the declared variables are enough for the roles' outputs, and that those which hold are carried there.

Does not establish: anything about a variable that does not hold, or the paths between roles.

Source: Chan et al. 2022, applied to roles and not to a tree of paths.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Null, Table, above, across, main, metric
from circuit_assay.common.circuits.circuit import Role
from circuit_assay.common.experiment.runs import Run
from circuit_assay.common.stats.effects import Effect
from circuit_assay.common.stats.estimates import prepare

ENOUGH = 0.5
LEAST_NEED = 0.02  # of the effect


@metric("causal_scrubbing", "A01.3", passes=above(ENOUGH), null=Null(prompts=24))
def measure(experiment: Experiment) -> Measurement:
    declared = [role for role in experiment.roles if role.variables and experiment.role_sites(role)]
    if not declared:
        raise NotApplicable("No role says what it carries. Add `variable:` to the roles in the circuit's file.")
    anyone = experiment.random_donor()

    def scrubbed(donors: dict[Role, Collection[str]]) -> Run:
        """Each of these roles takes its outputs from a prompt that agrees on the given variables."""
        run = experiment.alone(experiment.sites(), anyone)
        for role, variables in donors.items():
            run = run.patch(experiment.role_sites(role), experiment.random_donor(variables))
        return run

    def kept(roles: list[Role]) -> Effect:
        return experiment.faithfulness(scrubbed({role: role.variables for role in roles}), anyone)

    def need(role: Role, variable: str) -> Estimate:
        """How much further the score strays on a typical prompt if the role's donor need not agree on the variable."""
        donors = set(role.variables) - {variable}, role.variables
        without, agreeing = ((scrubbed({role: variables}) - scrubbed({})).mean_absolute for variables in donors)
        return (without - agreeing) / abs(experiment.universe_effect(anyone))

    @cache
    def needs() -> dict[str, Estimate]:
        found = {f"{name} in {role.name}": need(role, name) for role in declared for name in role.variables}
        prepare([*found.values(), *(kept([role]) for role in declared)])
        return found

    def holds() -> dict[str, bool]:
        # A role that cannot do with its declared variables may still need them, and the claim is that it can.
        enough = [kept([role]).point > ENOUGH for role in declared for _ in role.variables]
        return {
            name: bool(suffices and size.point >= LEAST_NEED and size.differs_from_zero)
            for (name, size), suffices in zip(needs().items(), enough, strict=True)
        }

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
