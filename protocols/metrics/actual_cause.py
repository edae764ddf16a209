"""Halpern and Pearl's conditions for an actual cause

A role is an actual cause of the answer if (1) it happened: the model answers rightly on most prompts; (2) with some
witness held at its actual values, corrupting the role changes most of those answers; and (3) no smaller part of the
role does that. A witness is up to two later roles, all of them, the heads outside the circuit, or those with all later
roles. It is chosen on half the prompts and scored on the others. The value is the share of roles that meet (1) and (2),
so that they hold an actual cause; the details show (3) and the smaller part. Up to 8 heads with no roles count as a
role each.

Establishes: which roles made the difference in the runs as they happened, even where a backup would hide it.

Does not establish: that a role which fails is idle: of two redundant roles, neither is a cause alone.

Source: Halpern and Pearl 2005, in the modified form of Halpern 2015.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Null, Table, across, main, metric, shown_as
from circuit_assay.protocols.support.actual_cause import MOST, examine, players


@shown_as("share of roles that hold a cause", rows="share of answers changed")
@metric(
    "actual_cause",
    "A11.4",
    null=Null(prompts=12),
    also_tests=("mlps",),
    levels=("heads", "nodes", "neurons", "features"),
)
def measure(experiment: Experiment) -> Measurement:
    experiment = experiment.contrasted
    happened = experiment.clean.score.positive.rate().map(np.greater, MOST)
    cases = examine(experiment, players(experiment))
    changes = {name: case.changed.map(np.greater, MOST) * happened for name, case in cases.items()}

    def reading() -> str:
        causes = [f"{name} (witness: {cases[name].witness})" for name in cases if changes[name].point]
        return f"An actual cause lies in {', '.join(causes)}." if causes else "No single role is an actual cause."

    return Measurement(
        across(np.mean, changes.values()).within(0, 1),
        {"happened": lambda: bool(happened.point)},
        tables=[
            Table(
                "role",
                answers_changed={name: case.changed for name, case in cases.items()},
                witness=lambda: {n: case.witness if changes[n].point else None for n, case in cases.items()},
                cause=lambda: {name: bool(changes[name].point) for name in cases},
                minimal=lambda: {n: not case.smaller() if changes[n].point else None for n, case in cases.items()},
                smaller=lambda: {n: case.smaller() if changes[n].point else None for n, case in cases.items()},
            )
        ],
        reading=reading,
    )


if __name__ == "__main__":
    main(measure)
