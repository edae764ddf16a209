"""Interchange accuracy without training

The circuit's heads take their whole outputs from another prompt of the same template, and the answer should become that
prompt's. The value is the lower of two accuracies: with the swap at all positions, and at the last alone, for which
an encoder has its scored token. In a file with the column `counterfactual`, the outputs come from the twin, and the
answer should become that column's.

Establishes: that the circuit's outputs at the last token decide the answer, with no fitted rotation.

Does not establish: which variable they carry, or that early heads take part.

Source: Geiger et al. 2021.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Null, Site, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import interchange


@shown_as("interchange accuracy", rows="interchange accuracy")
@metric("iia_variants", "A02.2", passes=above(0.5), null=Null(prompts=24), everywhere=True, cost=1.0)
def measure(experiment: Experiment) -> Measurement:
    cases = interchange.with_other_prompts(experiment)
    base, (source,), scored_at = cases.experiment.clean, cases.sources, experiment.prompts.scored_at
    accuracies = {
        name: cases.accuracy(base.patch((Site(unit, at) for unit in experiment.units), source))
        for name, at in (("all", None), ("last", scored_at))
    }
    return Measurement(
        across(np.min, accuracies.values()),
        tables=[Table("position", iia=accuracies)],
        reading=lambda: (
            f"The answer follows the swap in {float(accuracies['all']):z.0%} of cases at all positions and "
            f"{float(accuracies['last']):z.0%} at {'the last' if scored_at == 'end' else scored_at}."
        ),
        n_items=cases.experiment.n_prompts,
    )


if __name__ == "__main__":
    main(measure)
