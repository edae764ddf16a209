"""The strongest neurons or features

Integrated gradients choose the claim's 20 strongest units, and each is then corrupted alone. Beside its effect stand
the tokens of these prompts on which it is most active, and those whose logits it raises most by the direct path. The
value is the share of the gap that is lost without all of them.

Establishes: which of the claimed units matter most here, and a first guess at what they stand for.

Does not establish: what a unit means on other text. An early unit acts through later layers, so the tokens that it
promotes directly may say little.

Source: Marks et al. 2025; Geva et al. 2022.
"""

from circuit_assay import Experiment, Measurement, NotApplicable, Table, main, metric, shown_as
from circuit_assay.protocols.support.strongest_units import fires_on, promotes, strongest_latents
from circuit_assay.unstable import LATENT_LEVELS, MetricResult, Section, interval, number

ABOUT_TABLE = (
    "The share of the gap that is lost when one is corrupted, the tokens of these prompts on which it is most active, "
    "and those whose logits it raises most by the direct path."
)


def as_section(result: MetricResult) -> list[Section]:
    unit = str(result.level).removesuffix("s")
    effects, fired, promoted = (result.quantities[f"{name}_per_{unit}"] for name in ("effect", "fires_on", "promotes"))
    bounds = result.intervals[f"effect_per_{unit}"]
    rows = [
        [name, f"{number(own)} {interval(bounds[name])}", fired[name], promoted[name]] for name, own in effects.items()
    ]
    return [Section(f"The strongest {result.level}", ABOUT_TABLE, (unit, "effect", "fires on", "promotes"), rows)]


@shown_as("share of the gap lost", rows="share of the gap lost", sections=as_section)
@metric("strongest_units", "F4", headline="joint_effect", null=None, levels=LATENT_LEVELS)
def measure(experiment: Experiment) -> Measurement:
    units = strongest_latents(experiment)
    if not units:
        raise NotApplicable("This needs the score's gradient, to choose the units.")
    joint = experiment.noising(experiment.sites(*units))
    effects = {unit: experiment.noising(experiment.sites(unit)) for unit in units}
    tokens = {"fires_on": lambda: fires_on(experiment, units), "promotes": lambda: promotes(experiment, units)}
    return Measurement(
        joint,
        tables=[Table(experiment.level.unit, effect=effects, **tokens)],
        reading=lambda: f"Corrupting the {len(units)} strongest {experiment.level.name} loses {joint:z.0%} of the gap.",
    )


if __name__ == "__main__":
    main(measure)
