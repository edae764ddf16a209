"""Steps of the procedure

Each pathway between two roles is corrupted alone. It counts if its effect is at least 0.05 of the gap in size, can be
told from 0, and is larger than with each of five sets of stand-in senders from outside the circuit. The value is the
share of pathways that count.

Establishes: that each claimed step carries a part of the effect, from these senders in particular.

Does not establish: that the steps are all there is, or what they carry.

Source: Machamer, Darden and Craver 2000; Wang et al. 2022.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Null, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import Pathway, prepare

LEAST_EFFECT = 0.05
STAND_INS = 5


@shown_as("share of pathways that count", rows="share of the gap lost")
@metric("procedure_specification", "A05.4", passes=above(0.5), null=Null(prompts=16), also_tests=("mlps",), cost=2.8)
def measure(experiment: Experiment) -> Measurement:
    effects = {link: experiment.pathway_effect([link]) for link in experiment.links}
    prepare(effects.values())

    def counts(link: Pathway) -> Estimate:
        size, senders, rng = (
            abs(effects[link]),
            experiment.circuit.role(link.sender).members,
            experiment.rng("stand-ins"),
        )
        large = (size >= LEAST_EFFECT) * effects[link].differs_from_zero
        # Stand-ins cost most, and cannot matter for an effect that is far too small or may be 0.
        if size.point < LEAST_EFFECT / 2 or not effects[link].differs_from_zero:
            return large
        draws = [draw for _ in range(STAND_INS) if (draw := experiment.random_circuits.stand_ins(rng, only=senders))]
        if not draws:  # MLPs beside heads have none, nor have those for which no other layer would do
            return large
        rivals = (experiment.with_circuit(experiment.circuit.with_stand_ins(draw)) for draw in draws)
        return large * size.map(np.greater, across(np.max, (abs(rival.pathway_effect([link])) for rival in rivals)))

    counted = {link: counts(link) for link in effects}
    return Measurement(
        across(np.mean, counted.values()).within(0, 1),
        tables=[Table("pathway", effect=effects, counts=lambda: {k: bool(v.point) for k, v in counted.items()})],
        reading=lambda: f"{sum(bool(flag.point) for flag in counted.values())} of {len(counted)} pathways count.",
    )


if __name__ == "__main__":
    main(measure)
