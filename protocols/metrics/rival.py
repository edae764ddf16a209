"""The claim against a search of the same size

Random circuits are a weak opponent, since anything that was searched for beats them. Here as many units as the claim
has are discovered on other prompts. The value is the claim's faithfulness minus theirs, on the same prompts and with
both at all positions. The rival of a direction is found by alignment search, at the same site and position.

Establishes: whether a search that knows nothing of the claim keeps more of the effect with as many units, and how many
of the same units it finds.

Does not establish: that no better circuit exists, or that the rival is the better explanation.

Source: Hanna et al. 2024; Geiger et al. 2023.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, main, metric, shown_as
from circuit_assay.protocols.support.rival import rival_of


@shown_as("the claim's faithfulness − its rival's")
@metric("rival", "R2", headline="faithfulness_difference", null=None)
def measure(experiment: Experiment) -> Measurement:
    rival = rival_of(experiment)
    tested = rival.tested
    runs = tested.alone(tested.sites()), tested.alone(rival.sites)
    own, theirs = map(tested.faithfulness, runs)
    return Measurement(
        (runs[0] - runs[1]).share_of(tested.universe_effect()),
        {
            "faithfulness": own,
            "rival_faithfulness": theirs,
            # A circuit that beats its model is no more faithful for it.
            "capped_difference": own.map(lambda one, other: np.minimum(one, 1) - np.minimum(other, 1), theirs),
            **rival.details,
        },
        lambda: f"The claim keeps {own:z.0%} of the effect, and the rival {theirs:z.0%}. {rival.overlap}",
        n_items=tested.n_prompts,
        by_construction=tested.level.ranks_units
        and len({*tested.units, *tested.free}) == tested.level.size(tested.graph),
        positions="declared" if tested.circuit.labels else "all",
    )


if __name__ == "__main__":
    main(measure)
