"""Prediction on unseen prompts

On templates and words that no other metric's prompts use, the circuit alone should give the full model's score, prompt
by prompt. The value is 1 - sum |circuit - full| / sum |no heads - full|.

Establishes: that the circuit tracks the model on single new prompts, and not only on average.

Does not establish: that it holds for other tasks or other kinds of wording.

Source: Craver 2007; Miller et al. 2024.
"""

import math

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as


@shown_as("1 − relative error")
@metric("held_out_prediction", "A05.2", passes=above(0.5), null=Null(prompts=16), cost=2.0)
def measure(experiment: Experiment) -> Measurement:
    unseen, unit = experiment.held_out(), experiment.level.unit
    full, circuit, empty = unseen.clean, unseen.alone(unseen.sites()), unseen.alone([])
    error, baseline = ((run - full).mean_absolute for run in (circuit, empty))
    accuracy = 1 - error / baseline.as_divisor(f"Ablating every {unit} changes nothing on the held-out prompts.")
    return Measurement(
        accuracy.within(-math.inf, 1),
        {"mean_error": error, "mean_error_of_no_heads": baseline, "faithfulness": unseen.faithfulness(circuit)},
        lambda: f"The circuit alone is off by {error:z.2f} per prompt, against {baseline:z.2f} with no {unit}s.",
        n_items=unseen.n_prompts,
    )


if __name__ == "__main__":
    main(measure)
