"""Readings of features at single tokens of an attribution graph's prompt."""

import numpy as np
import torch
from numpy.typing import NDArray

from ...interventions import Intervention
from ...models.compute.products import upcast
from ...prompts.prompts import Rows
from ...units.hook_points import EVERY
from ...units.latents import Feature, Latent
from ...units.sites import Site
from ..engine import Engine, PerPrompt
from .latents import computed_values


def activations_at(engine: Engine, rows: Rows, run: Intervention | None, sites: tuple[Site, ...]) -> PerPrompt:
    """Return what the features compute in a run, or unpatched, each at its own site, as (prompts, sites)."""
    found = np.empty((len(rows), len(sites)))
    for at in {site.at for site in sites if site.at}:
        own = {column: unit for column, (unit, label) in enumerate(sites) if label == at and isinstance(unit, Latent)}
        found[:, list(own)] = computed_values(engine, rows, run or Intervention(engine.clean), tuple(own.values()), at)
    return found


@torch.no_grad()
def firing_at(engine: Engine, dictionary: str, layer: int, position: int) -> NDArray[np.floating]:
    """Return the activations of all of a layer's features at one token of the first prompt."""
    values = engine.values(engine.record(engine.batch((0,)), engine.clean), Feature)
    return upcast(values[Feature(f"{dictionary}.{layer}", EVERY)][position].to_dense()).cpu().numpy()
