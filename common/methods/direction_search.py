"""Finds a direction at a site: by the difference of means, by a probe, or by alignment search (Geiger et al. 2023)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ..circuits.circuit import Circuit, Role
from ..errors import InputError
from ..experiment.experiment import Experiment
from ..levels.directions import widths_at
from ..stats.arithmetic import Array
from ..stats.estimates import prepare
from ..units.directions import Direction, SiteName, VectorSource
from ..units.sites import Site
from .sides import sides_of

DirectionMethod = Literal["mean-difference", "probe", "das"]

NAME = "found"
_PENALTY = 1.0  # on a probe's squared weights, for activations whose typical coordinate has the variance 1


class FoundDirections(NamedTuple):
    """A claim for each layer that was searched, and the layer whose claim is needed most on the same prompts."""

    by_layer: Mapping[int, Circuit]
    best: int


def find_directions(experiment: Experiment, site: SiteName, at: str | None, method: str, rank: int) -> FoundDirections:
    from ..engine.gradients.subspaces import train_directions
    from ..engine.readings.directions import averaged

    experiment.engine.require_twins()
    if rank > 1 and method != "das":
        raise InputError(f"--method {method} finds one vector. Leave --rank out, or use --method das.")
    if at and experiment.missing_labels([at]):
        raise InputError(f"--at: not every prompt has the position '{at}'. Add a column position:{at}.")
    widths = widths_at(experiment.engine, site)
    if rank >= min(widths.values()):
        raise InputError(f"--rank is {rank}, and {site} has only {min(widths.values())} dimensions. Lower it.")
    wholes = {layer: Direction.whole(site.point(layer)) for layer in widths}
    experiment.engine.admit(wholes.values())
    if method == "das":
        sizes = {Site(wholes[layer], at): width for layer, width in widths.items()}
        found = train_directions(experiment.engine, experiment.rows, sizes, rank, experiment.settings.seed)
    else:
        pairs = [experiment.selection.read(averaged, whole, (at,)).values.astype(float) for whole in wholes.values()]
        signs = sides_of(experiment, experiment.settings.variable, pairs).signs
        found = [_separating(own, signs, method, bool(experiment.prompts.shuffling))[None] for own in pairs]
    variable = experiment.settings.variable
    varies = variable and len({example.value_of(variable) for example in experiment.examples}) > 1
    claims = {
        layer: _claim(rows, replace(site, layer=layer), at, variable if varies else None)
        for layer, rows in zip(widths, found, strict=True)
        if rows.any()
    }
    if not claims:
        raise InputError(f"The prompts and their twins do not differ at {site}. Choose a later layer or position.")
    if len(claims) == 1:  # so the score need not tell prompts from twins
        return FoundDirections(claims, *claims)
    effects = {layer: experiment.noising(_sites(claim)) for layer, claim in claims.items()}
    prepare(effects.values())
    return FoundDirections(claims, max(effects, key=lambda layer: float(effects[layer])))


def _sites(claim: Circuit) -> list[Site]:
    return claim.roles[0].sites(claim.latents)


def _claim(rows: Array, site: SiteName, at: str | None, variable: str | None) -> Circuit:
    """The numbers are rounded as the file will hold them, so that it gives the reported values."""
    values = tuple(tuple(float(f"{number:.7g}") for number in row) for row in rows)
    source = VectorSource(NAME, site, key=":", values=values)
    direction = Direction.of(site.point(site.layer or 0), NAME, np.array(values), source)
    role = Role(NAME, (), (at,) if at else (), variables=(variable,) if variable else (), latents=(direction,))
    return Circuit("auto", (role,), level="directions")


def _separating(pairs: Array, signs: Array, method: str, twins_are_shuffled: bool) -> Array:
    """A shuffled twin is another of the prompts, and is not to count twice."""
    if not (pairs[:, 0] != pairs[:, 1]).any():
        return np.zeros(pairs.shape[2])
    every, labels = pairs.reshape(-1, pairs.shape[2]), np.outer(signs, [1, -1]).ravel()
    every, labels = (every[::2], signs) if twins_are_shuffled else (every, labels)
    difference: Array = every[labels > 0].mean(0) - every[labels < 0].mean(0)
    if method != "probe":
        return difference
    weights = _probe(every, labels)
    return np.asarray(weights * (weights @ difference) / (weights @ weights))


def _probe(every: Array, labels: Array) -> Array:
    """Fit a logistic regression, and return its weights."""
    from scipy.optimize import minimize
    from scipy.special import expit

    centred = every - every.mean(0)
    margins = labels[:, None] * np.column_stack([centred / centred.std(), np.ones(len(every))])

    def loss(weights: Array) -> tuple[float, Array]:
        own, penalised = margins @ weights, np.append(weights[:-1], 0)
        value = np.logaddexp(0, -own).sum() + _PENALTY * penalised @ penalised / 2
        return value, _PENALTY * penalised - expit(-own) @ margins

    return np.asarray(minimize(loss, np.zeros(margins.shape[1]), jac=True, method="L-BFGS-B").x[:-1])
