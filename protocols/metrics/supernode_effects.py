"""The sum of the supernodes' separate effects

Each supernode, or each role of a claim, is scaled by itself as in `feature_scaling`. The value is the sum of the sizes
of those changes in the score. In a chain, one link moves the score as far as all do, so random features that hold one
link would tie with the truth if all were scaled together. Its p-value is that of the row `matters` in a review.

Establishes: that the claim's parts move the answer more, all in all, than others that fire as strongly.

Does not establish: that every part matters, or that they act by the graph's links.

Source: Ameisen et al. 2025.
"""

from typing import Annotated

import numpy as np

from circuit_assay import Experiment, Measurement, Table, across, main, metric, shown_as
from circuit_assay.protocols.metrics import feature_scaling
from circuit_assay.unstable import supernodes


@shown_as("summed sizes of the changes in the score", rows="change in the score")
@metric("supernode_effects", "G3", levels=("neurons", "features"), takes_graph_prompt=True)
def measure(
    experiment: Experiment,
    multiplier: Annotated[float, feature_scaling.MULTIPLIER] = 0.0,
    freeze_attention: Annotated[bool, supernodes.FREEZE] = False,
    answer: Annotated[str | None, feature_scaling.ANSWER] = None,
    wrong_answer: Annotated[str | None, feature_scaling.WRONG_ANSWER] = None,
) -> Measurement:
    experiment, _ = supernodes.with_answers(experiment, answer, wrong_answer)
    changes = {
        role: supernodes.scaling_effect(experiment, sites, multiplier, freeze_attention)
        for role, sites in supernodes.sites_by_role(experiment).items()
    }
    return Measurement(
        across(np.sum, map(abs, changes.values())),
        tables=[Table("role", score_change=changes)],
        positions="declared" if any(site.at for site in experiment.sites()) else "all",
    )


if __name__ == "__main__":
    main(measure)
