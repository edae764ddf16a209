"""Choose a claim's strongest neurons or features, and find the tokens that go with each."""

from contextlib import suppress

import numpy as np

from circuit_assay import Experiment, NotApplicable
from circuit_assay.common.methods.parts import strongest
from circuit_assay.common.units.latents import ERROR, Latent

_TOKENS = 5


def strongest_latents(experiment: Experiment) -> list[Latent]:
    """Return those with the largest attributions. The list is empty if the score has no gradient."""
    return [unit for unit in strongest(experiment) if isinstance(unit, Latent)]


def fires_on(experiment: Experiment, units: list[Latent]) -> dict[Latent, list[str]]:
    """Return the tokens of the prompts on which each unit is most active."""
    from circuit_assay.common.engine.readings.latents import by_token

    means = by_token(experiment.engine, experiment.rows, units)
    tokens, table = np.array(list(means)), np.stack(list(means.values()), axis=1)
    tops = (np.argsort(-row, kind="stable")[: min(_TOKENS, (row > 0).sum())] for row in table)
    return {unit: _names(experiment, tokens[top].tolist()) for unit, top in zip(units, tops, strict=True)}


def promotes(experiment: Experiment, units: list[Latent]) -> dict[Latent, list[str]]:
    """Return the tokens whose logits each unit raises most by the direct path."""
    from circuit_assay.common.engine.readings.latents import direct_logits

    found: dict[Latent, list[str]] = {unit: [] for unit in units}
    with suppress(NotApplicable):  # Where a norm follows the MLP, there is no direct path.
        for unit in (unit for unit in units if unit.number != ERROR):
            logits = direct_logits(experiment.engine, unit)[: len(experiment.model.tokenizer)]
            top = np.argsort(-logits, kind="stable")[:_TOKENS]
            found[unit] = _names(experiment, top[logits[top] > 0].tolist())
    return found


def _names(experiment: Experiment, tokens: list[int]) -> list[str]:
    return [repr(experiment.model.tokenizer.decode([token])) for token in tokens]
