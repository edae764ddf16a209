"""Specificity against unrelated text

This stands in for intervention_specificity where the model does no control task. The claim takes its values from the
twin, and its effect is the KL divergence that this causes, as a share of the twin's own. The same is done at every
token of unrelated, model-written sentences, with another sentence as the twin. The value is target / (target + control
effect), or 0 if the target effect is under 0.1.

Establishes: that the claim carries much more of the model's prediction on these prompts than on ordinary text.

Does not establish: that it serves no other task. A divergence grows with the square of a small change, so this is an
easier test than one against control tasks.

Source: Woodward 2010; Arditi et al. 2024.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as
from circuit_assay.protocols.metrics import intervention_specificity
from circuit_assay.protocols.support.unrelated_text import beginnings
from circuit_assay.unstable import Score


@shown_as("the target's share of target and control effects")
@metric("specificity_on_text", "R3", passes=above(0.7), null=Null(prompts=24))
def measure(experiment: Experiment) -> Measurement:
    text = experiment.with_circuit(experiment.circuit.everywhere()).on_engine(beginnings(experiment.engine))
    target, elsewhere = (one.noising(one.sites()) for one in (experiment.scored_by(Score.KL), text))
    return Measurement(
        intervention_specificity.specificity(target, elsewhere),
        {"target_effect": target, "control_effect": elsewhere},
        lambda: f"By KL divergence, the ablation costs {target:z.0%} here and {elsewhere:z.0%} on unrelated text.",
    )


if __name__ == "__main__":
    main(measure)
