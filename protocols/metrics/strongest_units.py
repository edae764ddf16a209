"""The strongest neurons or features

Integrated gradients choose the claim's 20 strongest units, and each is then corrupted alone. Beside its effect stand
the tokens of these prompts on which it is most active, and those whose logits it raises most by the direct path. The
value is the share of the gap that is lost without all of them.

Establishes: which of the claimed units matter most here, and a first guess at what they stand for.

Does not establish: what a unit means on other text. An early unit acts through later layers, so the tokens that it
promotes directly may say little.

Source: Marks et al. 2025; Geva et al. 2022.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from circuit_assay import Experiment, Measurement, NotApplicable, Table, main, metric, shown_as
from circuit_assay.unstable import ERROR, LATENT_LEVELS, Latent, MetricResult, Section, interval, number, strongest

ABOUT_TABLE = (
    "The share of the gap that is lost when one is corrupted, the tokens of these prompts on which it is most active, "
    "and those whose logits it raises most by the direct path."
)
_TOKENS = 5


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
    units = [unit for unit in strongest(experiment) if isinstance(unit, Latent)]
    if not units:
        raise NotApplicable("This needs the score's gradient, to choose the units.")
    joint = experiment.noising(experiment.sites(*units))
    effects = {unit: experiment.noising(experiment.sites(unit)) for unit in units}
    tokens = {"fires_on": lambda: _fires_on(experiment, units), "promotes": lambda: _promotes(experiment, units)}
    return Measurement(
        joint,
        tables=[Table(experiment.level.unit, effect=effects, **tokens)],
        reading=lambda: f"Corrupting the {len(units)} strongest {experiment.level.name} loses {joint:z.0%} of the gap.",
    )


def _fires_on(experiment: Experiment, units: list[Latent]) -> dict[Latent, list[str]]:
    """Return the tokens of the prompts on which each unit is most active."""
    from circuit_assay.protocols.support.readings import by_token

    means = by_token(experiment.engine, experiment.rows, units)
    tokens, table = np.array(list(means)), np.stack(list(means.values()), axis=1)
    tops = (np.argsort(-row, kind="stable")[: min(_TOKENS, (row > 0).sum())] for row in table)
    return {unit: _names(experiment.prompts.decode, tokens[top]) for unit, top in zip(units, tops, strict=True)}


def _promotes(experiment: Experiment, units: list[Latent]) -> dict[Latent, list[str]]:
    """Return the tokens whose logits each unit raises most by the direct path."""
    from circuit_assay.protocols.support.readings import direct_logits

    found: dict[Latent, list[str]] = {unit: [] for unit in units}
    with suppress(NotApplicable):  # Where a norm follows the MLP, there is no direct path.
        for unit in (unit for unit in units if unit.number != ERROR):
            logits = direct_logits(experiment.engine, unit)[: len(experiment.model.tokenizer)]
            top = np.argsort(-logits, kind="stable")[:_TOKENS]
            found[unit] = _names(experiment.prompts.encoder.answer_text, top[logits[top] > 0])
    return found


def _names(spelt: Callable[[tuple[int, ...]], str], tokens: Iterable[int]) -> list[str]:
    return [repr(spelt((int(token),))) for token in tokens]


if __name__ == "__main__":
    main(measure)
