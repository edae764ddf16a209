"""Garden paths

In 'While the chef stirred the soup boiled', the last word should be more surprising than it is with a comma after
'stirred'. The value is the surprisal at the disambiguating word, ambiguous minus control, in the circuit alone, minus
the 95th percentile of random circuits.

Establishes: that these heads commit to a parse and use the cue that prevents it, more than random heads do.

Does not establish: that they revise the parse, or that the effect has the human size.

Source: Frazier and Rayner 1982; Futrell et al. 2019; Hu et al. 2020. The stimuli are model-written.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as
from circuit_assay.protocols.support.probes.scoring import Probe, Stimuli, effect_of


@shown_as("extra surprisal")
@metric("garden_path", "EX03.2", passes=above(0), null=Null(subtracted=True), everywhere=True, cost=1.8)
def measure(experiment: Experiment, stimuli: Stimuli = ()) -> Measurement:
    return effect_of(Probe(experiment, "garden_path", stimuli), "The garden-path effect")


if __name__ == "__main__":
    main(measure)
