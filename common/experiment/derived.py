"""Prompts and donors that are made from an engine's own. Each is made once, and shared by all circuits."""

import random
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import NotApplicable
from ..interventions import Source
from ..memo import remembered
from ..prompts.alignment import differing
from ..prompts.donors import others_among
from ..prompts.pairs import Example, Noise, Score
from ..prompts.prompts import Rows
from ..prompts.scores import Scoring
from ..prompts.splits import divided
from ..tasks.sampling import Sampler, Split

if TYPE_CHECKING:
    from ..engine.engine import Engine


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
    return Source(tuple(other.clean for other in other_prompts(engine, sampler, agreeing_on, seed)))
