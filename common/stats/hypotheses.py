"""The p-values of Shi et al. 2024's tests."""

import numpy as np

from .arithmetic import Array

_PERMUTATIONS = 999
_ROUNDING = 1e-5  # smaller differences between scores would otherwise count as a signal


def equivalence_p(wins: float, n: int, margin: float) -> float:
    """How likely a share of wins this far from one half is, if the true share is only just within the margin."""
    from scipy.stats import binom

    counts = np.arange(n + 1)
    return float(binom.pmf(counts[abs(counts - n / 2) >= abs(wins - n / 2) - 1e-9], n, 0.5 + margin).sum())


def independence_p(one: Array, other: Array, rng: np.random.Generator) -> tuple[float, float]:
    """HSIC (Gretton et al. 2007) and its permutation test.

    As in Shi et al.'s code, both Gaussian kernels have one width: the median distance between the two samples' values.
    """
    width = max(float(np.median(abs(one[:, None] - other))), _ROUNDING)
    first, second = (_centred_kernel(values, width) for values in (one, other))
    statistic = (first * second).sum()
    orders = (rng.permutation(len(one)) for _ in range(_PERMUTATIONS))
    least = statistic - 1e-9 * np.linalg.norm(first) * np.linalg.norm(second)
    as_large = sum((first * second[np.ix_(order, order)]).sum() >= least for order in orders)
    return float(statistic / (len(one) - 1) ** 2), (1 + int(as_large)) / (1 + _PERMUTATIONS)


def quantile_p(beaten: int, n: int, quantile: float, above: bool) -> float:
    """That so many of n random draws are beaten, or more if `above` and else fewer, by a value at that quantile."""
    from scipy.stats import binom

    return float(binom.sf(beaten - 1, n, quantile) if above else binom.cdf(beaten, n, quantile))


def _centred_kernel(values: Array, width: float) -> Array:
    distances = abs(values[:, None] - values)
    distances[distances < _ROUNDING] = 0
    kernel = np.exp(-0.5 * (distances / width) ** 2)
    return np.asarray(kernel - kernel.mean(0) - kernel.mean(1)[:, None] + kernel.mean())
