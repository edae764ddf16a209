"""Planned looks and maps on simulated effects, whose true values are known, through the product's own intervals."""

from collections.abc import Callable
from functools import cache

import numpy as np

from circuit_assay.common.stats.estimates import Estimate, Sample
from circuit_assay.common.stats.intervals import band, intervals
from circuit_assay.common.stats.looks import LOOKS, widened
from circuit_assay.common.stats.populations import Items

Noise = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

# Each has the mean 0.
NOISES: dict[str, Noise] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape),
    "a long upper tail": lambda rng, shape: rng.exponential(size=shape) - 1,
    "a long lower tail": lambda rng, shape: 1 - rng.exponential(size=shape),
}


@cache
def _prompts(count: int) -> Items:
    return Items(range(count), 0)


def _mean(values: np.ndarray) -> Estimate:
    return Sample(_prompts(len(values)), lambda: values).mean()


def says_yes(effects: np.ndarray, gaps: np.ndarray, threshold: float) -> bool:
    """Look at more and more of these prompts, until the effect's share of the gap is settled."""
    for look, count in enumerate(LOOKS):
        (own,) = intervals([share := _mean(effects[:count]) / _mean(gaps[:count])])
        low, high = widened(share.point, own, look, count)
        if low > threshold or high <= threshold:
            return low > threshold
    return False


def marked_cells(effects: np.ndarray) -> list[int]:
    """The effects are by prompt and cell."""
    found = band([_mean(cell) for cell in effects.T]) or ()
    return [cell for cell, (low, high) in enumerate(found) if not low <= 0 <= high]
