"""Measure how often a prediction flips when the context or the word pair is changed, and through what."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from circuit_assay import Measurement, NotApplicable
from circuit_assay.common.stats.populations import Items
from circuit_assay.unstable import Array, Sample

from .items import MONOTONICITIES, RELATIONS, Context, Input, WordPair

Changed = Literal["context", "words"]
Predictor = Callable[[Sequence[Input]], Sequence[bool]]  # It says whether the model calls each input entailed.


@dataclass(frozen=True)
class Variants:
    """One base input and three variants of it. Only one part differs among them."""

    base: Input
    changed: Input  # It has the other right label.
    bridge: Input  # It has the base's monotonicity or relation and, where possible, the wording of `changed`.
    kept: Input  # It has the base's right label and, if the context is changed, its monotonicity too.


def draw_variants(
    part: Changed, contexts: Sequence[Context], pairs: Sequence[WordPair], count: int, seed: int
) -> list[Variants]:
    contexts, pairs = list(dict.fromkeys(contexts)), list(dict.fromkeys(pairs))  # A copy is no further evidence.
    rng, total = random.Random(f"{seed}/{part}"), len(contexts) * len(pairs)

    def usable() -> Iterator[Variants]:
        for number in rng.sample(range(total), min(total, 20 * count)):
            base = Input(contexts[number // len(pairs)], pairs[number % len(pairs)])
            variants = (
                [Input(c, base.words) for c in contexts]
                if part == "context"
                else [Input(base.context, w) for w in pairs]
            )
            if one := _variants(part, base, [variant for variant in variants if variant != base], rng):
                yield one

    return [one for _, one in zip(range(count), usable(), strict=False)]


def _variants(part: Changed, base: Input, variants: Sequence[Input], rng: random.Random) -> Variants | None:
    own = getattr(base, part)
    changes = [variant for variant in variants if variant.entailed != base.entailed]
    if not changes:
        return None
    reworded = [variant for variant in changes if getattr(variant, part).frame != own.frame]
    changed = rng.choice(reworded or changes)
    same = [variant for variant in variants if getattr(variant, part).feature == own.feature]
    matched = [variant for variant in same if getattr(variant, part).frame == getattr(changed, part).frame]
    # With nothing else of the old feature there is no other wording, and the bridge is the base itself.
    bridge = rng.choice(matched or same or [base])
    kept = bridge if part == "context" else rng.choice([v for v in variants if v.entailed == base.entailed] or [base])
    return Variants(base, changed, bridge, kept)


def effects(part: Changed, drawn: Sequence[Variants], predict: Predictor, seed: int) -> Measurement:
    if not drawn:
        raise NotApplicable(f"No change of the {part} changes the right label. Add the other monotonicity or relation.")
    inputs = list(dict.fromkeys(item for one in drawn for item in (one.base, one.changed, one.bridge, one.kept)))
    answers = dict(zip(inputs, predict(inputs), strict=True))
    base, changed, bridge, kept = np.array(
        [[answers[i] for i in (u.base, u.changed, u.bridge, u.kept)] for u in drawn]
    ).T
    population = Items(drawn, seed)

    def sample(values: Array) -> Sample:
        return Sample(population, lambda: values)

    # A binary answer differs from the base's exactly when one of the two steps flips it.
    surface_step, feature_step = base != bridge, bridge != changed
    flipped, mediated = sample(base != changed), sample(feature_step & ~surface_step)
    total = flipped.rate()
    order = (MONOTONICITIES if part == "context" else RELATIONS).index
    towards = [
        1 if order(getattr(u.changed, part).feature) < order(getattr(u.base, part).feature) else -1 for u in drawn
    ]
    share = mediated.rate(among=flipped).requiring(flipped.mean(), "Too few answers change.")
    feature = "monotonicity" if part == "context" else "relation"

    def reading() -> str:
        through = f", {float(share):z.0%} of them through the {feature}" if flipped.mean().differs_from_zero else ""
        wrongly = np.mean(base != kept)
        return f"{float(total):z.0%} of answers change when they should{through}; {wrongly:z.0%} when they should not."

    quantities = {
        "flip_rate_when_kept": sample(base != kept).rate(),
        "signed_effect": sample((changed.astype(int) - base) * towards).mean(),
        "mediated_effect": mediated.rate(),
        "surface_effect": sample(surface_step & ~feature_step).rate(),
        "mediated_share": share,
        "undone_surface_flips": sample(surface_step & feature_step).rate(),
        "accuracy": sample(base == [one.base.entailed for one in drawn]).rate(),
    }
    return Measurement(total, quantities, reading, population.n)
