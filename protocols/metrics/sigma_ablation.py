"""Stability across kinds of ablation

The circuit is ablated in four ways: to zero, to the mean, by resampling and from the twin. The ways differ in strength,
so each effect is a share of what the same ablation of all heads costs. The value is 1 minus the coefficient of
variation of the four shares, and 0 if their mean is under 0.2. A direction that is set to zero is held against the
mean of its whole vector, since no model survives a stream of zeros.

Establishes: that the effect is not an artefact of one kind of ablation.

Does not establish: that the effect is large or specific; any effect over 0.2 can be stable.

Source: Woodward 2003; Woodward 2010.
"""

from functools import partial

import numpy as np

from circuit_assay import Experiment, Measurement, Null, Table, above, across, main, metric, shown_as

KINDS = ("zero", "mean", "resample", "twin")
LEAST_EFFECT = 0.2


@shown_as("1 − coefficient of variation", rows="share of what ablating all units costs")
@metric("sigma_ablation", "A04.1", passes=above(0.5), null=Null(prompts=16), cost=4.4)
def measure(experiment: Experiment) -> Measurement:
    clean, donors = experiment.clean, {kind: experiment.ablation(kind) for kind in KINDS}
    of_all = donors | ({} if experiment.level.survives_zeros else {"zero": donors["mean"]})
    effects = {
        kind: (clean - clean.patch(experiment.sites(), donor)).share_of(experiment.universe_effect(of_all[kind]))
        for kind, donor in donors.items()
    }
    mean = across(np.mean, effects.values())
    variation = across(partial(np.std, ddof=1), effects.values()) / mean
    return Measurement(
        mean.map(lambda size, cv: np.where(size < LEAST_EFFECT, 0, np.maximum(0, 1 - cv)), variation).within(0, 1),
        {"mean_effect": mean},
        tables=[Table("ablation", effect=effects)],
        reading=lambda: "The shares are " + ", ".join(f"{e:z.2f} ({kind})" for kind, e in effects.items()) + ".",
    )


if __name__ == "__main__":
    main(measure)
