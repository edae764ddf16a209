"""What is resampled: prompts, or other items."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .arithmetic import Array

DRAWS, TEMPLATE_DRAWS = 1000, 250
OF_ITEMS, OF_TEMPLATES = slice(1, 1 + DRAWS), slice(1 + DRAWS, 1 + DRAWS + TEMPLATE_DRAWS)  # rows of the weights


class Weights:
    """For each draw, the share of it that each item is. It holds counts, which take an eighth of the memory."""

    def __init__(self, counts: Array) -> None:
        self._counts, self._shares = counts, 1 / counts.sum(1, keepdims=True)

    def __getitem__(self, draws: slice) -> Array:
        return np.asarray(self._counts[draws] * self._shares[draws])


class Population(ABC):
    """Prompts, or other items, and whatever computes their scores."""

    has_contrasts = True  # whether the sign of a score says if the model is right
    originals: Array  # from `numbered`. Copies of an item weigh in a value, but add no evidence

    @cached_property
    def n(self) -> int:
        """How many distinct items there are."""
        return int(self.originals.max(initial=-1)) + 1

    @property
    def firsts(self) -> Array:
        """The index at which each distinct item first appears."""
        return np.unique(self.originals, return_index=True)[1]

    @property
    def templates(self) -> list[str]:
        """Each item's, if they have any."""
        return []

    @property
    @abstractmethod
    def weights(self) -> Weights:
        """From `bootstrap_weights`."""

    @abstractmethod
    def prepare(self, keys: Sequence[Any]) -> None:
        """Computes the scores with these keys, all together."""


class Items(Population):
    """A population whose values are worked out from other populations' scores, or with no engine at all."""

    def __init__(self, items: Iterable[Hashable], seed: int) -> None:
        self.originals = numbered(items)
        self._weights = bootstrap_weights(self.originals, [seed])

    @property
    def weights(self) -> Weights:
        return self._weights

    def prepare(self, keys: Sequence[Any]) -> None:
        """It has no scores of its own."""


def numbered(items: Iterable[Hashable]) -> Array:
    """Number the items from 0 as they first appear, and give each copy the number of its original."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)


def bootstrap_weights(originals: Array, seed: Sequence[int], templates: Sequence[str] = ()) -> Weights:
    """Row 0 is the sample itself, and each other row is a draw.

    An item is drawn with all its copies. The last draws take whole templates, if the items have several.
    """
    rng, (names, own) = np.random.default_rng(seed), np.unique(templates, return_inverse=True)

    def drawn(groups: Array, draws: int) -> Array:
        n = int(groups.max()) + 1
        return rng.multinomial(n, np.full(n, 1 / n), draws).astype(np.uint8)[:, groups]  # a count is about 1

    counts = drawn(originals, DRAWS)
    whole = drawn(own, TEMPLATE_DRAWS) if len(names) > 1 else counts[:TEMPLATE_DRAWS]
    return Weights(np.vstack([np.ones_like(counts[0]), counts, whole]))
