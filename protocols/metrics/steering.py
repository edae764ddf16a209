"""Steering with the direction, against random ones that do equal damage

Multiples of the vector are added at the claim's sites. With twins they are added to those, and the effect is the share
of the gap that is regained. If the pairs point both ways, --variable says where the vector is subtracted instead. With
no twins, the effect is the change in the prompts' score. The damage is the KL divergence that the same edit causes
on unrelated text. The value is the effect at the strength whose damage is --damage.

Establishes: that the direction moves the behaviour further than random ones that disturb the model as much.

Does not establish: that the model itself uses the direction. See dormant_pathway.

Source: Turner et al. 2023; Panickssery et al. 2024; Tan et al. 2024 for prompts that move the wrong way.
"""

from collections.abc import Sequence
from typing import Annotated

from circuit_assay import Estimate, Experiment, Measurement, Option, main, metric, shown_as
from circuit_assay.protocols.support.steering import Steering, best_random, matched_strengths
from circuit_assay.unstable import BatchedNull

STRENGTHS = Option("The multiples of the vector to add. [default: ten of both signs, scaled to the site's activations]")
DAMAGE = Option("The value is read at the strength that does this damage, in nats per token.", within=(1e-4, 10))


def _prepare(experiments: Sequence[Experiment], damage: float = 0.1, **_: object) -> None:
    best_random(experiments, damage)


def _of_random(experiment: Experiment, damage: float = 0.1, **_: object) -> Estimate:
    ((steering, strength),) = best_random([experiment], damage)
    return steering.effect(strength)


@shown_as(figures="figures.curves:steering")
@metric(
    "steering",
    "V2",
    headline="steering_effect",
    null=BatchedNull(prepare=_prepare, of_random=_of_random),
    levels=("directions",),
)
def measure(
    experiment: Experiment,
    strengths: Annotated[tuple[float, ...], STRENGTHS] = (),
    damage: Annotated[float, DAMAGE] = 0.1,
) -> Measurement:
    steering = Steering(experiment)
    (strength,) = matched_strengths([steering], damage)
    value, rule = steering.effect(strength), steering.sides.rule
    measured_as = "share of the gap regained" if experiment.prompts.has_twins else "change in the score"
    added = f"added where {rule} and subtracted elsewhere" if rule else "added as given"
    return Measurement(
        value,
        {
            "strength": strength,
            "damage": lambda: steering.damages([strength])[0],
            "wrong_way": lambda: steering.wrong_way(strength),
            "measured_as": measured_as,
            "sign": added,
        },
        lambda: (
            f"At {strength:.3g} times the vector, {added}, the {measured_as} is {value:z.2f}, and "
            f"{steering.wrong_way(strength):z.0%} of the prompts move the wrong way."
        ),
        tables=[steering.curve(strengths, damage)],
        by_construction=not experiment.prompts.has_twins and experiment.prompts.is_best_unpatched,
    )


if __name__ == "__main__":
    main(measure)
