"""Path-specific effects

With the whole circuit mean-ablated, one head at a time gets its clean output back. The value is the sum of these
effects over the effect of the whole circuit: near 1 the heads add up, above 1 they are redundant, and below 1 they
work only together or parts are missing.

Establishes: what each head can do without the rest of the circuit, and whether those effects add up.

Does not establish: how heads interact, or that the circuit matters: any heads with small effects add up.

Source: Pearl 2001; Avin, Shpitser and Pearl 2005.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Fill, Measurement, Site, across, main, metric, shown_as
from circuit_assay.unstable import Parts

ADDITIVE = (0.8, 1.2)


@shown_as("sum of the separate effects ÷ the circuit's effect", rows="path-specific effect on the score")
@metric("pse", "C24", headline="pse_ratio", null=None, cost=2.2)
def measure(experiment: Experiment) -> Measurement:
    clean, parts = experiment.clean, Parts(experiment)
    ablated = clean.patch(experiment.sites(), Fill.MEAN)
    total, name = clean - ablated, f"{parts.kind}s"

    def pse(sites: list[Site]) -> Estimate:
        return ablated.patch(sites, clean) - ablated

    effects = parts.each(pse)
    is_single = len(effects) == 1
    ratio = across(np.sum, effects.values()) / total.as_divisor(
        f"The effect of ablating the circuit cannot be told from 0, so there is nothing to share among its {name}. "
        f"Use more prompts, or {experiment.level.name} that matter for this task."
    )

    def reading() -> str:
        low, high = ADDITIVE
        if is_single:
            return f"With a single {parts.kind} to restore, the ratio is 1 by construction, and is no evidence."
        if float(ratio) < low:
            return f"The {name} do less alone than together: synergy, or parts are missing."
        if float(ratio) > high:
            return f"The {name} do more alone than together: they are redundant."
        return f"The {name}' separate effects roughly add up to the circuit's."

    return Measurement(
        ratio,
        {"total_effect": total},
        lambda: reading() + parts.reading(pse),
        tables=parts.tables(pse=pse),
        by_construction=is_single,
    )


if __name__ == "__main__":
    main(measure)
