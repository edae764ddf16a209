"""The null of a claim of directions, which are drawn anew and not from a list."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..circuits.circuit import Circuit
from ..errors import NotApplicable
from ..stats.arithmetic import Array
from ..units.directions import Direction
from ..units.sites import Member, Unit
from .random_circuits import RandomCircuits

if TYPE_CHECKING:
    from ..engine.readings.directions import Activations, Labels

_MOST_SITES = 8
_ROUNDING = 0.01  # of a vector's length, by which two multiples of it may differ once they are stored in bfloat16


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomDirections(RandomCircuits):
    """Draws from the Gaussian with the activations' covariance. Directions drawn evenly carry next to nothing."""

    labels: Mapping[Direction, "Labels"]  # where each claimed direction acts
    activations: Callable[[Direction, "Labels"], "Activations"]
    found_at: frozenset[Direction] = frozenset()  # where a vector that lies at many sites is added

    def seed_of(self, units: Sequence[Unit]) -> str:
        """A direction's name is only its file's, and must not change its p-value."""
        return " ".join(f"{one.basis}/{one.subspace.digest}" for one in self.labels)

    def why_none(self) -> str | None:
        for one in self._sampled(list(self.labels)):
            if np.linalg.matrix_rank(self.spread(one), rtol=1e-5) <= len(one.subspace.rows):
                return f"The activations at {one.basis} vary in no more directions than {one} has."
        return None

    def draw(self, rng: random.Random) -> Circuit:
        return self.with_stand_ins(self.stand_ins(rng))

    def stand_ins(self, rng: random.Random, only: Collection[Member] | None = None) -> dict[Member, Member]:
        def draw(sharing: Sequence[Direction], normal: np.random.Generator) -> Array:
            spreads = list(map(self.spread, self._sampled(sharing)))
            if not all(spread.any() for spread in spreads):
                raise NotApplicable(f"The activations at {sharing[0].basis} do not vary, so no direction can be drawn.")
            # Each site that shares the vector counts alike, however large its activations are.
            spread = np.concatenate([spread / np.linalg.norm(spread) for spread in spreads])
            return np.asarray(normal.normal(size=(len(sharing[0].subspace.rows), len(spread))) @ spread)

        return _alike([one for one in self.labels if only is None or one in only], draw, rng)

    def drawn_evenly(self, rng: random.Random) -> dict[Member, Member]:
        """Return stand-ins for which every direction is equally likely."""
        return _alike(list(self.labels), lambda own, normal: normal.normal(size=own[0].subspace.rows.shape), rng)

    def _sampled(self, directions: Sequence[Direction]) -> Sequence[Direction]:
        """The activations of every site of a deep model would take gigabytes."""
        found = [one for one in directions if one in self.found_at]
        return found or directions[:: math.ceil(len(directions) / _MOST_SITES)]

    def spread(self, direction: Direction) -> Array:
        """Return the centred activations of the prompts and their twins, where the direction acts."""
        every = np.concatenate(self.activations(direction.basis, self.labels[direction]))
        return np.asarray(every - every.mean(0) if len(every) else every)


def _alike(
    directions: Sequence[Direction],
    draw: Callable[[Sequence[Direction], np.random.Generator], Array],
    rng: random.Random,
) -> dict[Member, Member]:
    """Draw stand-ins with the directions' ranks and lengths, which share a vector wherever those do."""
    groups: list[dict[Direction, Array]] = []  # each has its members' rows in terms of its first one's
    for one in sorted(directions, key=lambda one: -len(one.subspace.rows)):
        for group in groups:
            if (mixtures := _in_terms_of(next(iter(group)), one)) is not None:
                group[one] = mixtures
                break
        else:
            groups.append({one: np.eye(len(one.subspace.rows))})
    stand_ins: dict[Member, Member] = {}
    for group in groups:
        rows = draw(list(group), np.random.default_rng(rng.getrandbits(64)))
        rows *= (np.linalg.norm(next(iter(group)).subspace.rows, axis=1) / np.linalg.norm(rows, axis=1))[:, None]
        stand_ins |= {one: Direction.of(one.subspace.point, str(one), mix @ rows) for one, mix in group.items()}
    return stand_ins


def _in_terms_of(span: Direction, other: Direction) -> Array | None:
    """Return the other's rows as mixtures of the span's, if they lie in it."""
    basis, rows = span.subspace.rows, other.subspace.rows
    if basis.shape[1] != rows.shape[1]:
        return None
    mixtures: Array = np.linalg.lstsq(basis.T, rows.T)[0].T
    is_within = np.linalg.norm(mixtures @ basis - rows, axis=1) < _ROUNDING * np.linalg.norm(rows, axis=1)
    return mixtures if is_within.all() else None
