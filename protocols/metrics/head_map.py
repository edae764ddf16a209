"""Every head's own effect

Each head of the model in turn takes the twin's output, at all positions and on 16 drawn prompts. The value is the
share of the heads' absolute effects that lies inside the circuit. A head outside it is missing if it moves the score by
at least 0.05 of the gap, beyond doubt. A head inside it is inert if it moves the score by under 0.01 per prompt.

Establishes: whether the circuit holds the heads that matter one at a time.

Does not establish: that an inert head is useless. A backup acts only when another head has failed.

Source: Vig et al. 2020; Wang et al. 2022.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Site, Table, across, main, metric, shown_as
from circuit_assay.unstable import maps

PROMPTS = 16
MATTERS, INERT = 0.05, 0.01


@shown_as("the circuit's share of all heads' effects", figures="figures.heads:effects")
@metric("head_map", "MAP", headline="coverage", everywhere=True, levels=("heads",))
def measure(experiment: Experiment) -> Measurement:
    few, inside = experiment.first(PROMPTS), experiment.circuit.heads
    effects = {head: few.noising([Site(head)]) for head in experiment.graph.heads}
    total = across(np.sum, map(abs, effects.values())).as_divisor("No single head has an effect.")
    coverage = (across(np.sum, (abs(effects[head]) for head in inside)) / total).mirrored()

    def missing() -> list[str]:
        outside = ((head, effect) for head, effect in effects.items() if head not in inside)
        return [str(head) for head, effect in outside if abs(float(effect)) >= MATTERS and effect.differs_from_zero]

    def inert() -> list[str]:
        return [str(head) for head in inside if float(effects[head].mean_absolute) < INERT]

    return Measurement(
        coverage,
        {"missing_heads": missing, "inert_heads": inert},
        tables=[Table("head", effect=effects)],
        reading=lambda: (
            f"The circuit holds {coverage:z.0%} of the single heads' effects. Heads that matter but are not in "
            f"it: {', '.join(missing()) or 'none'}. Heads in it that do nothing alone: {', '.join(inert()) or 'none'}."
        ),
        n_items=few.n_prompts,
        grid=maps.grid_of_heads(effects, maps.meaning("noise")),
    )


if __name__ == "__main__":
    main(measure)
