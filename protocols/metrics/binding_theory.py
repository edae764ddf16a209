"""Binding of reflexives

In 'The boy said that the girl hurt herself', the reflexive should follow the local subject and not the distractor. The
value is the share of items for which the circuit alone gets both this and the version with the nouns exchanged right,
with at least half of the full model's margin. A fixed preference scores 0.

Establishes: that these heads are enough to make a reflexive agree with the local subject.

Does not establish: knowledge of binding domains: the local subject is also the nearer noun.

Source: Chomsky 1981; Marvin and Linzen 2018; Warstadt et al. 2020. The stimuli are model-written.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as
from circuit_assay.protocols.support.probes.scoring import Probe, Stimuli, accuracy_of


@shown_as("share of items that the circuit gets right")
@metric("binding_theory", "EX03.3", passes=above(0.5), null=Null(prompts=16), everywhere=True, cost=0.8)
def measure(experiment: Experiment, stimuli: Stimuli = ()) -> Measurement:
    return accuracy_of(Probe(experiment, "binding_theory", stimuli))


if __name__ == "__main__":
    main(measure)
