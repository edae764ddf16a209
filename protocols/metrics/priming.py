"""Structural priming

A sentence should be likelier after a prime of the same structure (gave a pie to the guest, or gave the guest a pie)
than after one of the other, with no content word shared. The value is that difference in log-probability in the circuit
alone, minus the 95th percentile of random circuits.

Establishes: that these heads carry structure from one sentence to the next, more than random heads do.

Does not establish: abstract syntax: the primes share the word 'to' with some targets.

Source: Bock 1986; Sinclair et al. 2022. The stimuli are model-written.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as
from circuit_assay.protocols.support.probes.scoring import Probe, Stimuli, effect_of


@shown_as("gain in log-probability")
@metric("priming", "EX03.1", passes=above(0), null=Null(subtracted=True), everywhere=True, cost=11.8)
def measure(experiment: Experiment, stimuli: Stimuli = ()) -> Measurement:
    return effect_of(Probe(experiment, "priming", stimuli), "The priming effect")


if __name__ == "__main__":
    main(measure)
