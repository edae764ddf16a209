"""Finds a direction at a site: by the difference of means, by a probe, or by alignment search (Geiger et al. 2023)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from ..circuits.circuit import Circuit, Role
from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..levels.directions import DirectionLevel, read_in, widths_at
from ..prompts.pairs import END, Example, Score, Text
from ..stats.arithmetic import Array
from ..stats.estimates import Estimate, prepare
from ..stats.probes import fitted_probe
from ..units.directions import Direction, SiteName, VectorSource
from ..units.sites import Site
from .interchange import against_counterfactuals, has_counterfactuals
from .sides import sides_of

DirectionMethod = Literal["mean-difference", "probe", "das"]

NAME = "found"


class FoundDirections(NamedTuple):
    """A claim for each layer that was searched, and the layer whose claim does most on the same prompts."""

    by_layer: Mapping[int, Circuit]
    best: int


def find_directions(experiment: Experiment, site: SiteName, at: str | None, method: str, rank: int) -> FoundDirections:
    if method == "das" and has_counterfactuals(experiment):
        experiment = against_counterfactuals(experiment)
    (vectors,) = vectors_by_layer(experiment, site, [at], method, rank)
    claims = {layer: claim_of(experiment, rows, site, layer, at) for layer, rows in vectors.items()}
    if len(claims) == 1:  # so the score need not tell prompts from twins
        return FoundDirections(claims, *claims)
    effects = {layer: effect_of(experiment, claim) for layer, claim in claims.items()}
    prepare(effects.values())
    return FoundDirections(claims, max(effects, key=lambda layer: float(effects[layer])))


def effect_of(experiment: Experiment, claim: Circuit) -> Estimate:
    """Return N or, for questions with two answers, how much more the score is with the vector added than subtracted."""
    if experiment.prompts.has_twins:
        return experiment.noising(claim.roles[0].sites(claim.latents))
    sites = DirectionLevel().steering_sites(claim)
    return experiment.clean.add(sites, 1) - experiment.clean.add(sites, -1)


def vectors_by_layer(
    experiment: Experiment, site: SiteName, labels: Sequence[str | None], method: str, rank: int
) -> list[dict[int, Array]]:
    """For each of these positions, return the rows that are found in each layer in which the two sides differ."""
    from ..engine.gradients.subspaces import train_directions
    from ..engine.readings.directions import averaged

    if rank > 1 and method != "das":
        raise InputError(f"--method {method} finds one vector. Leave --rank out, or use --method das.")
    for at in experiment.missing_labels(filter(None, labels)):
        raise InputError(f"--at: not every prompt has the position '{at}'. Add a column position:{at}.")
    if is_of_answers := not experiment.prompts.has_twins and method != "das":
        experiment, labels = _with_each_answer(experiment), [END] * len(labels)
    experiment.engine.require_twins()
    widths = widths_at(experiment.engine, site)
    if rank >= min(widths.values()):
        raise InputError(f"--rank is {rank}, and {site} has only {min(widths.values())} dimensions. Lower it.")
    wholes = {layer: Direction.whole(site.point(layer)) for layer in widths}
    experiment.engine.admit(wholes.values())
    places = list(product(labels, widths))
    if method == "das":
        sizes = {Site(wholes[layer], at): widths[layer] for at, layer in places}
        found = train_directions(experiment.engine, experiment.rows, sizes, rank, experiment.settings.seed)
    else:
        read = averaged(experiment.engine, experiment.rows, [(wholes[layer], (at,)) for at, layer in places])
        pairs, variable = [own.astype(float) for own in read], experiment.settings.variable
        signs = np.ones(len(experiment.rows)) if is_of_answers else sides_of(experiment, variable, pairs).signs
        found = [_separating(own, signs, method, bool(experiment.prompts.shuffling))[None] for own in pairs]
    vectors = {place: rows for place, rows in zip(places, found, strict=True) if rows.any()}
    if all(at != labels[0] for at, _ in vectors):
        raise InputError(f"The prompts and their twins do not differ at {site}. Choose a later layer or position.")
    return [{layer: rows for (at, layer), rows in vectors.items() if at == label} for label in labels]


def _with_each_answer(experiment: Experiment) -> Experiment:
    """Pair each prompt and its right answer with itself and the wrong one, up to the token at which the two part."""
    if experiment.model.interface.is_encoder:
        raise NotApplicable(
            "A direction needs a contrast, and an encoder reads no answer. Give twins or labelled sets."
        )
    if not all(example.answers and example.wrong_answers for example in experiment.examples):
        raise NotApplicable("A direction needs a contrast: twins, labelled sets, or a right and a wrong answer.")

    def answered(example: Example) -> Example:
        right, wrong = example.answers[0], example.wrong_answers[0]
        if (
            cut := next((n + 1 for n, pair in enumerate(zip(right, wrong, strict=False)) if len(set(pair)) > 1), 0)
        ) == 0:
            raise NotApplicable(f"{example.where}: one answer begins the other, so no token tells them apart.")
        return Example(Text(example.clean.tokens + right[:cut]), Text(example.clean.tokens + wrong[:cut]), (), ())

    prompts = experiment.prompts.others(experiment.name, list(map(answered, experiment.examples)), Score.KL)
    return replace(experiment, engine=experiment.engine.on(prompts), only_rows=None)


def claim_of(experiment: Experiment, rows: Array, site: SiteName, layer: int, at: str | None) -> Circuit:
    """The numbers are rounded as the file will hold them, so that it gives the reported values."""
    values, variable = tuple(tuple(float(f"{n:.7g}") for n in row) for row in rows), experiment.settings.variable
    source = VectorSource(NAME, site if site.is_stream else site.at(layer), key=":", values=values)
    varies = variable and len({example.value_of(variable) for example in experiment.examples}) > 1
    role = Role(NAME, (), (at,) if at else (), variables=(variable,) if variable and varies else ())
    if site.is_stream:
        role = replace(role.listing(read_in(experiment.engine, source)), added_at=site.at(layer))
    else:
        role = role.listing([Direction.of(site.point(layer), NAME, np.array(values), source)])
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
    (weights,) = fitted_probe(every, labels).weights
    return np.asarray(weights * (weights @ difference) / (weights @ weights))
