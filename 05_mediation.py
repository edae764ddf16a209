"""Causal mediation by Pearl's formula

The twin is the control. The natural indirect effect (NIE) is what the twin gains when the circuit's heads give their
clean outputs. The natural direct effect (NDE) is what the prompt keeps when they give their corrupted ones. What is
left of the total effect is their interaction. The value is the NIE as a share of the total effect.

Establishes: how far the circuit's outputs are enough to carry the difference between a prompt and its twin.

Does not establish: that they are needed, that the other heads are idle, or what any head computes.

Source: Pearl 2001; Baron and Kenny 1986.
"""

from circuit_assay import Effect, Estimate, Experiment, Measurement, Site, main, metric, shown_as
from circuit_assay.unstable import Parts, strength


@shown_as("indirect effect, as a share of the total", rows="indirect effect on the score")
@metric("mediation", "C5", headline="nie_fraction", cost=0.4)
def measure(experiment: Experiment) -> Measurement:
    clean, twin, parts = experiment.clean, experiment.twin, Parts(experiment)
    total = clean - twin

    def nie(sites: list[Site]) -> Effect:
        return twin.patch(sites, clean) - twin

    def nde(sites: list[Site]) -> Effect:
        return clean.patch(sites, twin) - twin

    def interaction(sites: list[Site]) -> Estimate:
        return total - nde(sites) - nie(sites)

    every = experiment.sites()
    share = nie(every).share_of(experiment.gap)
    return Measurement(
        share,
        {"total_effect": total, "nie": nie(every), "nde": nde(every), "interaction": interaction(every)},
        tables=parts.tables(nie=nie, nde=nde, interaction=interaction),
        reading=lambda: (
            f"Restoring the circuit alone brings back {share:z.0%} of the effect: {strength(share)} mediation."
            + parts.reading(nie)
        ),
    )


if __name__ == "__main__":
    main(measure)
