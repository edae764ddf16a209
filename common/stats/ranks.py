"""Compute rank correlations along the last axis, for all bootstrap draws at once."""

import numpy as np

from .arithmetic import Array

_DIGITS = 6


def spearman(one: Array, other: Array) -> Array:
    from scipy.stats import rankdata

    def centred_ranks(values: Array) -> Array:
        """Values that differ only by rounding tie, or the processor would decide their order."""
        largest = np.maximum(abs(values).max(-1, keepdims=True), 1e-30)
        ranks = rankdata((values / largest).round(_DIGITS), axis=-1)
        return np.asarray(ranks - ranks.mean(-1, keepdims=True))

    x, y = centred_ranks(one), centred_ranks(other)
    return np.asarray((x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1)))
