"""How much an edit disturbs the model on unrelated text, and the size of edit at which it does a given damage."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circuit_assay import Estimate, Experiment, Site
from circuit_assay.common.prompts.pairs import END
from circuit_assay.protocols.support.unrelated_text import continued, whole_sentences
from circuit_assay.unstable import Array, Run, prepare


def as_made(
    experiment: Experiment, sites: Iterable[Site], lasts: bool, is_whole: bool
) -> tuple[Experiment, list[Site]]:
    """Return unrelated text, and the sites at which the edit falls on it as it does on the prompts.

    An edit at a label falls on one token. Only one at `end` also covers the tokens after it, if it `lasts` so long.
    With no label, an edit is scored at all tokens of `is_whole` sentences, and otherwise on their second halves.
    """
    moved = [Site(unit, at and (END if at == END and lasts else f"{END}.first")) for unit, at in sites]
    make = whole_sentences if is_whole and not any(at for _, at in moved) else continued
    return replace(experiment, engine=make(experiment.engine), only_rows=None), moved


def damage_of(text: Experiment, edited: Run) -> Estimate:
    """Return the KL divergence from the model's own predictions, in nats for each token."""
    return -edited.score.mean() / float(np.mean([len(example.answers[0]) for example in text.examples]))


class Dial(NamedTuple):
    """An edit that can be made stronger or weaker."""

    damage: Callable[[float], Estimate]
    first: float  # the size that is tried first
    most: float


def matched(dials: Sequence[Dial], damage: float, signs: Array | float, steps: int) -> list[float]:
    """Find for each edit the size of this sign that does this damage, by the secant method on logarithms.

    The searches advance together, so that their runs share batches. Each step is rounded, or an edit's size would hang
    on which others it was computed with.
    """
    sizes, most = (np.array(own, float) for own in zip(*((dial.first, dial.most) for dial in dials), strict=True))
    powers, before = np.full(len(dials), 2.0), None
    for _ in range(steps):
        sizes = np.array([float(f"{size:.3g}") for size in sizes])
        prepare(found := [dial.damage(float(own)) for dial, own in zip(dials, signs * sizes, strict=True)])
        logs = np.log(sizes), np.log(np.maximum(list(map(float, found)), 1e-9))
        if before:
            moved = logs[0] != before[0]
            powers[moved] = np.clip((logs[1] - before[1])[moved] / (logs[0] - before[0])[moved], 0.5, 4)
        factors = np.exp(np.clip((np.log(damage) - logs[1]) / powers, -2, 2))
        sizes, before = np.minimum(sizes * factors, most), logs
    return [float(f"{size:.3g}") for size in signs * sizes]
