"""Operations of the parts

A role may declare where its heads attend, and a token whose logit they raise (copies) or lower (suppresses). A head
follows its role if on each such rule it beats the 95th percentile of the heads outside the circuit. The value is the
share of heads with a rule that follow it.

Establishes: that the heads do what their roles say, and that few other heads do.

Does not establish: that doing so matters for the answer.

Source: Machamer, Darden and Craver 2000; Wang et al. 2022.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import operations


@shown_as("share of heads that follow their rule")
@metric("operation_specification", "A05.1", passes=above(0.5), levels=("heads",), cost=1.1)
def measure(experiment: Experiment) -> Measurement:
    scores, follows = operations.following_rules(experiment)
    return Measurement(
        across(np.mean, follows.values()).within(0, 1),
        tables=[Table("head", **scores, follows=lambda: {head: bool(flag.point) for head, flag in follows.items()})],
        reading=lambda: (
            f"{sum(bool(flag.point) for flag in follows.values())} of {len(follows)} heads follow their role's rules."
        ),
    )


if __name__ == "__main__":
    main(measure)
