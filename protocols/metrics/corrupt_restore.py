"""Causal tracing: corrupt by noise, then restore

The embeddings of the tokens that the twin changes get Gaussian noise of three times the embeddings' standard deviation.
The value is the share of the lost score that comes back when the circuit's heads give their clean outputs.

Establishes: that the circuit can carry the answer under a corruption that does not depend on the twins' wording.

Does not establish: behaviour on real text, since noisy embeddings are unlike any token.

Source: Meng et al. 2022, arXiv 2202.05262.
"""

from circuit_assay import Experiment, Measurement, Null, above, main, metric, shown_as

NOISE = 3.0


@shown_as("share of the lost score regained")
@metric("corrupt_restore", "A02.3", passes=above(0.7), null=Null(prompts=24), cost=1.4)
def measure(experiment: Experiment) -> Measurement:
    clean, noisy = experiment.clean, experiment.noisy(NOISE)
    lost = clean - noisy
    whole = lost.as_divisor(
        "The noise's effect cannot be told from 0, so there is nothing to restore. Use more prompts."
    )
    regained = (noisy.patch(experiment.sites(), clean) - noisy).share_of(whole)
    return Measurement(
        regained,
        {"noise_effect": lost},
        lambda: f"Restoring the circuit undoes {regained:z.0%} of the noise's harm.",
    )


if __name__ == "__main__":
    main(measure)
