"""Consistency of counterfactuals across wordings

Three sources have the same answer as each other, each in another template. The circuit's heads take their outputs from
each in turn, at their declared positions or else at the last. The value is the share of prompts for which all three
swaps give the sources' answer.

Establishes: that what the circuit hands on does not depend on the wording.

Does not establish: that this holds beyond the task's templates.

Source: Geiger et al. 2021; Pearl 2009.
"""

from circuit_assay import Experiment, Measurement, Null, Site, Table, above, main, metric, shown_as
from circuit_assay.unstable import interchange

SOURCES = 3


@shown_as("share of prompts that follow all three swaps", rows="interchange accuracy")
@metric("counterfactual_consistency", "A02.5", passes=above(0.7), null=Null(prompts=16), undeclared_at="last", cost=2.8)
def measure(experiment: Experiment) -> Measurement:
    cases = interchange.with_rewordings(experiment, SOURCES)
    # Texts of different wording line up only at their labels.
    sites = [Site(site.unit, site.at or experiment.prompts.scored_at) for site in experiment.sites()]
    runs = [cases.experiment.clean.patch(sites, source) for source in cases.sources]
    consistent = cases.accuracy(*runs)
    return Measurement(
        consistent,
        tables=[Table("source", iia={number: cases.accuracy(run) for number, run in enumerate(runs, 1)})],
        reading=lambda: f"All {SOURCES} wordings give the counterfactual answer for {consistent:z.0%} of prompts.",
        n_items=cases.experiment.n_prompts,
    )


if __name__ == "__main__":
    main(measure)
