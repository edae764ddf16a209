"""Specificity of the intervention

The circuit is ablated in the target task and in control tasks, each with its own twins. The value is target / (target +
mean absolute control effect), or 0 if the target effect is under 0.1. Controls are the built-in tasks that share no
mechanism with the target and that the model can do, or those named by --controls.

Establishes: that the ablation harms this task and not the model at large.

Does not establish: that the heads serve no other task; related tasks may well share them.

Source: Rubin 1974; Woodward 2010.
"""

from typing import Annotated

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Null, Option, Table, above, across, main, metric, shown_as
from circuit_assay.protocols.support.intervention_specificity import control_experiments

LEAST_EFFECT = 0.1
CONTROLS = Option(
    "Control tasks or prompt files. [default: the built-in tasks that share no mechanism with this one]", kind="prompts"
)


def specificity(target: Estimate, elsewhere: Estimate) -> Estimate:
    return target.map(lambda own, other: np.where(own < LEAST_EFFECT, 0, own / (own + other)), elsewhere).within(0, 1)


@shown_as("the target's share of target and control effects", rows="share of the control's gap lost")
@metric("intervention_specificity", "A03.2", passes=above(0.7), null=Null(prompts=24), cost=1.1)
def measure(experiment: Experiment, controls: Annotated[tuple[str, ...], CONTROLS] = ()) -> Measurement:
    target = experiment.noising(experiment.sites())
    others = control_experiments(experiment, controls)
    effects = {name: control.noising(control.sites()) for name, control in others.items()}
    elsewhere = across(np.mean, map(abs, effects.values()))
    return Measurement(
        specificity(target, elsewhere),
        {"target_effect": target, "control_effect": elsewhere},
        tables=[Table("control", effect=effects)],
        reading=lambda: f"The ablation costs {target:z.0%} here and {elsewhere:z.0%} in {', '.join(effects)}.",
        warnings=[f"Control {name}: {caveat}" for name, other in others.items() for caveat in other.prompts.caveats],
    )


if __name__ == "__main__":
    main(measure)
