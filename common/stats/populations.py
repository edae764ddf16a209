"""What is resampled: prompts, or other items."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .arithmetic import Array

DRAWS, TEMPLATE_DRAWS = 1000, 250
OF_ITEMS, OF_TEMPLATES = slice(1, 1 + DRAWS), slice(1 + DRAWS, 1 + DRAWS + TEMPLATE_DRAWS)  # rows of the weights


class Population(ABC):
    """Prompts, or other items, and whatever computes their scores."""

    has_contrasts = True  # whether the sign of a score says if the model is right
    originals: Array  # from `numbered`. Copies of an item weigh in a value, but add no evidence

    @cached_property
    def n(self) -> int:
        """How many distinct items there are."""
        return int(self.originals.max(initial=-1)) + 1

    @property
    def templates(self) -> list[str]:
        """Each item's, if they have any."""
        return []

    @property
    @abstractmethod
    def weights(self) -> Array:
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
    def weights(self) -> Array:
        return self._weights

    def prepare(self, keys: Sequence[Any]) -> None:
        """It has no scores of its own."""


def numbered(items: Iterable[Hashable]) -> Array:
    """Number the items from 0 as they first appear, and give each copy the number of its original."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)


def bootstrap_weights(originals: Array, seed: Sequence[int], templates: Sequence[str] = ()) -> Array:
    """Row 0 is the sample itself. Each other row is a draw, and says what share of it each item is.

    An item is drawn with all its copies. The last draws take whole templates, if the items have several.
    """
    rng, (names, own) = np.random.default_rng(seed), np.unique(templates, return_inverse=True)

    def drawn(groups: Array, draws: int) -> Array:
        n = int(groups.max()) + 1
        return rng.multinomial(n, np.full(n, 1 / n), draws).astype(np.int32)[:, groups]

    counts = drawn(originals, DRAWS)
    whole = drawn(own, TEMPLATE_DRAWS) if len(names) > 1 else counts[:TEMPLATE_DRAWS]
    every = np.vstack([np.ones_like(counts[0]), counts, whole])
    return np.asarray(every / every.sum(1, keepdims=True))
