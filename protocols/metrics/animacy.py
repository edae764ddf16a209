"""Animacy

'Smiled' should be likelier after 'The doctor suddenly' than after 'The window suddenly', and 'shattered' the other way
round. The value is the share of items for which the circuit alone gets both right, with at least half of the full
model's margin.

Establishes: that these heads are enough to bring a subject's kind to the place where its verb is chosen.

Does not establish: a concept of animacy; the association between the two words may be enough.

Source: Warstadt et al. 2020; Hanna et al. 2023. The stimuli are model-written.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as
from circuit_assay.protocols.support.probes.scoring import Probe, Stimuli, accuracy_of


@shown_as("share of items that the circuit gets right")
@metric("animacy", "EX03.4", passes=above(0.5), null=Null(prompts=16), everywhere=True, cost=1.0)
def measure(experiment: Experiment, stimuli: Stimuli = ()) -> Measurement:
    return accuracy_of(Probe(experiment, "animacy", stimuli))


if __name__ == "__main__":
    main(measure)
