"""Two variables in orthogonal subspaces

A subspace is trained for each of the task's first two causal variables, the second orthogonal to the first. The value
is the least of three held-out interchange accuracies: each subspace alone, and both together from two sources.

Establishes: that the two variables are carried separately and can be set independently.

Does not establish: that a variable which fails is absent: it may be outvoted by the other one.

Source: Geiger et al. 2023, arXiv 2303.02536.
"""

from collections.abc import Sequence

import numpy as np

from circuit_assay import Experiment, Measurement, NotApplicable, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import BatchedNull, alignment


def _learn(
    experiments: Sequence[Experiment],
) -> tuple[list[alignment.AlignedSubspace], list[alignment.AlignedSubspace]]:
    variables = alignment.carried_variables(experiments[0])
    if len(variables) < 2:
        raise NotApplicable(f"The roles carry only one causal variable, {variables[0]}. This needs a task with two.")
    firsts = alignment.learn(experiments, variables[0])
    return firsts, alignment.learn(experiments, variables[1], besides=firsts)


@shown_as("least held-out interchange accuracy", rows="interchange accuracy")
@metric(
    "multi_axis_iia",
    "A02.4",
    passes=above(0.5),
    null=BatchedNull(alignment.FEW_PROMPTS, prepare=_learn),
    levels=("heads",),
    cost=5.2,
)
def measure(experiment: Experiment) -> Measurement:
    (first,), (second,) = _learn([experiment])
    accuracies = {subspace.variable: alignment.held_out_accuracy(experiment, subspace) for subspace in (first, second)}
    accuracies["both together"] = alignment.held_out_accuracy(experiment, first, second)
    return Measurement(
        across(np.min, accuracies.values()),
        tables=[Table("axis", iia=accuracies, rank={first.variable: first.rank, second.variable: second.rank})],
        reading=lambda: "The IIA is " + ", ".join(f"{iia:z.2f} for {name}" for name, iia in accuracies.items()) + ".",
    )


if __name__ == "__main__":
    main(measure)
