"""Replacement by other heads

Five sets of heads from outside the circuit, from the same layers, take over its roles. The best is chosen on half the
prompts and scored on the others. The value is 1 - F(that set) / F(circuit), kept between 0 and 1, and 0 if the
circuit's own faithfulness is under 0.5.

Establishes: that the circuit works alone and that other heads in its place do not.

Does not establish: that no other set would work; five are tried.

Source: Glennan 1996; Craver 2007.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Null, above, main, metric, shown_as
from circuit_assay.unstable import intervals, prepare

STAND_INS = 5
SUFFICIENT = 0.5


def _faithfulness(experiment: Experiment) -> Estimate:
    return experiment.faithfulness_of(experiment.units)


@shown_as("share of faithfulness lost by replacement")
@metric("replacement_test", "A05.3", passes=above(0.7), null=Null(prompts=24), cost=4.1)
def measure(experiment: Experiment) -> Measurement:
    (choosing, scoring), rng = experiment.halves(), experiment.rng("stand-ins")
    draws = [draw for _ in range(STAND_INS) if (draw := experiment.random_circuits.stand_ins(rng))]
    if not draws:
        raise NotApplicable("The claim has no head, MLP or single latent whose place another could take.")
    own = _faithfulness(experiment)
    (bounds,) = intervals([own])
    if bounds and bounds[1] < SUFFICIENT:
        return Measurement(
            own.map(np.zeros_like), {"faithfulness": own}, lambda: f"The circuit alone keeps only {own:z.0%}."
        )
    rivals = [experiment.random_circuits.with_stand_ins(draw) for draw in draws]
    trials = {rival: _faithfulness(choosing.with_circuit(rival)) for rival in rivals}
    prepare(trials.values())
    best = max(rivals, key=lambda rival: trials[rival].point)
    theirs = _faithfulness(scoring.with_circuit(best))
    return Measurement(
        own.map(lambda ours, other: np.where(ours < SUFFICIENT, 0, np.clip(1 - other / ours, 0, 1)), theirs).within(
            0, 1
        ),
        {
            "faithfulness": own,
            "stand_in_faithfulness": theirs,
            "stand_ins": list(map(str, scoring.with_circuit(best).random_circuits.redrawn)),
        },
        lambda: f"The circuit alone keeps {own:z.0%} of the effect, and the best stand-ins {theirs:z.0%}.",
    )


if __name__ == "__main__":
    main(measure)
