"""Prompts and donors that are made from an engine's own. Each is made once, and shared by all circuits."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import NotApplicable
from ..interventions import Intervention, Source
from ..memo import remembered
from ..prompts.alignment import as_twin, differing
from ..prompts.donors import others_among
from ..prompts.pairs import Example, Noise, Score
from ..prompts.prompts import Rows
from ..prompts.scores import Scoring
from ..prompts.splits import divided
from ..tasks.sampling import Sampler, Split

if TYPE_CHECKING:
    from ..engine.engine import Engine

_LEAST_LOST = 0.25  # of the gap, with other prompts in the prompts' place. Two answers in equal numbers lose a half


def seeded(seed: int, purpose: str) -> random.Random:
    return random.Random(f"{seed}/{purpose}")


@remembered
def contrasted(engine: "Engine") -> "Engine":
    """Return the same prompts under the nearest score whose sign says if the model is right."""
    if not all(example.answers for example in engine.examples):
        raise NotApplicable("The prompts have no right answers. Add the column answer.")
    score = Score.LOGIT_DIFF if all(example.wrong_answers for example in engine.examples) else Score.MARGIN
    return scored_by(engine, score)


@remembered
def scored_by(engine: "Engine", score: Scoring) -> "Engine":
    return engine.scored_by(score)


@remembered
def scored_by_each(engine: "Engine", scores: tuple[Scoring, ...]) -> list["Engine"]:
    return engine.scored_by_each(scores)


@remembered
def extended(engine: "Engine", sampler: Sampler, count: int) -> "Engine":
    """Return so many of the task's prompts, or all that it has. The engine's own come first, and keep their scores."""
    more = engine.on(engine.prompts.others(engine.prompts.name, sampler.sample(count, or_fewer=True)))
    more.first_look = engine.first_look
    return more


def apart(engine: "Engine", examples: Sequence[Example]) -> "Engine":
    """Searches on the same prompts share an engine, also from one look to the next, so that none is made twice."""
    made, texts = _apart(engine.first_look), tuple(example.texts for example in examples)
    if texts not in made:
        made[texts] = engine.on(replace(engine.prompts, examples=examples, numbers=()))
    return made[texts]


@remembered
def _apart(engine: "Engine") -> dict[object, "Engine"]:
    return {}


@remembered
def part(engine: "Engine", rows: Rows, variable: str | None) -> "Engine":
    return engine.on(engine.prompts.part(rows, variable))


@remembered
def split(engine: "Engine", order: Rows, count: int) -> tuple[Rows, Rows]:
    return divided(engine.prompts, order, count)


@remembered
def held_out(engine: "Engine", sampler: Sampler) -> "Engine":
    prompts = engine.prompts
    examples = sampler.of(Split.TEST).sample(len(prompts.examples), avoid=prompts.examples, or_fewer=True)
    return engine.on(prompts.others(f"{prompts.name}, held out", examples))


@remembered
def noisy(engine: "Engine", deviations: float, seed: int) -> Source:
    engine.require_twins()
    numbered = zip(engine.examples, engine.prompts.pair_numbers, strict=True)
    noises = (Noise(tuple(sorted(differing(e))), deviations, (seed, number)) for e, number in numbered)
    pairs = zip(engine.clean.texts, noises, strict=True)
    return Source(tuple(replace(text, noise=noise) if noise.positions else text for text, noise in pairs))


@remembered
def other_prompts(engine: "Engine", sampler: Sampler | None, agreeing_on: frozenset[str], seed: int) -> list[Example]:
    """Choose for each prompt another of the same template and length, with the same values of these variables."""
    compounds = sampler.task.compounds if sampler else {}
    variables = tuple(sorted({part for name in agreeing_on for part in compounds.get(name, (name,))}))
    for name in variables:
        if any(name not in example.variables for example in engine.examples):
            raise NotApplicable(f"The prompts do not have the variable '{name}'. Add a column variable:{name}.")
    if sampler:
        return sampler.like(engine.examples, variables, f"donors {variables}")
    return others_among(engine.examples, variables, seeded(seed, f"donors {variables}"))


@remembered
def random_donor(engine: "Engine", sampler: Sampler | None, agreeing_on: frozenset[str], seed: int) -> Source:
    if agreeing_on or not resamples_twins(engine, sampler, seed):
        return _prompts_of(engine, sampler, agreeing_on, seed)
    pairs = zip(other_prompts(engine, sampler, agreeing_on, seed), engine.clean.texts, strict=True)
    return Source(tuple(as_twin(replace(other.twin, prompt=None), own) for other, own in pairs))


@remembered
def resamples_twins(engine: "Engine", sampler: Sampler | None, seed: int) -> bool:
    """Where the pairs all point one way, another prompt holds the same cause, and only its twin can take that away."""
    if not engine.prompts.has_twins:
        return False
    if engine.first_look is not engine:  # every look must answer the same question
        return resamples_twins(engine.first_look, sampler, seed)
    sources = engine.clean, engine.twin, _prompts_of(engine, sampler, frozenset(), seed)
    clean, twin, other = (own.mean() for own in engine.scores(list(map(Intervention, sources)), engine.prompts.rows))
    return bool(clean > twin and clean - other < _LEAST_LOST * (clean - twin))


@remembered
def _prompts_of(engine: "Engine", sampler: Sampler | None, agreeing_on: frozenset[str], seed: int) -> Source:
    return Source(tuple(other.clean for other in other_prompts(engine, sampler, agreeing_on, seed)))
