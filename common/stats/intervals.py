"""Bootstrap intervals."""

from collections.abc import Iterator, Sequence

import numpy as np

from .arithmetic import Array
from .estimates import ROUNDING, Estimate, prepare
from .populations import OF_ITEMS, OF_TEMPLATES

# Every estimate on the way holds a block of draws, and some have a value for each edge. Small blocks take longer.
_VALUES_AT_ONCE, _LEAST_DRAWS_AT_ONCE = 2**20, 50
LEAST_TEMPLATES = 3

Interval = tuple[float, float]


def intervals(estimates: Sequence[Estimate]) -> list[Interval | None]:
    """95% percentile intervals, widened for small samples (Hesterberg 2015). One item gives none."""
    from scipy.special import ndtr, stdtrit

    prepare(estimates)
    points = [estimate.point for estimate in estimates]  # before the draws take the sample's place in their inputs
    found: list[Interval | None] = []
    for estimate, point, draws in zip(estimates, points, _draws(estimates), strict=True):
        draws, n = draws[np.isfinite(draws)], estimate.n
        if n < 2 or not len(draws):
            found.append(None)
            continue
        tail = ndtr(stdtrit(n - 1, 0.025) * np.sqrt(n / (n - 1)))
        low, high = np.quantile(draws, [tail, 1 - tail])
        # The draws may all lie to one side, as those of a rate of 0 do.
        found.append((float(np.fmin(low, point)), float(np.fmax(high, point))))
    return found


def band(estimates: Sequence[Estimate]) -> list[Interval] | None:
    """Return intervals that hold all the true values together, 95 times in 100, or None if the items are too few.

    Each reaches equally many standard errors: as many as the furthest of all estimates strays in 95% of the draws.
    """
    points, n = np.array([estimate.point for estimate in estimates], float), min(one.n for one in estimates)
    draws = np.stack(list(_draws(estimates)), axis=1)
    draws = draws[np.isfinite(draws).all(1)] - points
    if n < 2 or not len(draws):
        return None
    errors = draws.std(0)
    strayed = draws / np.maximum(errors, ROUNDING)
    furthest = np.quantile(abs(strayed).max(1), 0.95)
    if furthest**2 >= n:
        return None
    # The errors are estimates themselves. This is the t statistic of a sum that is so far from 0, given its squares.
    reach = furthest / np.sqrt(1 - furthest**2 / n)
    # Skewed effects stray further, by the first term of Edgeworth's expansion. A cell strays just when its sample has
    # missed its long tail and shows too little skew, so each counts as at least as skewed as the typical one.
    skews = abs((strayed**3).mean(0))
    reach += np.maximum(skews, np.median(skews)) * (2 * furthest**2 + 1) / 6
    widths = np.maximum(reach * errors, ROUNDING)
    return list(zip((points - widths).tolist(), (points + widths).tolist(), strict=True))


def template_interval(estimate: Estimate, of_prompts: Interval, n_templates: int) -> Interval:
    """Return a t-interval for other wordings, from draws of whole templates. It holds the prompts' own interval."""
    from scipy.special import stdtrit

    draws = np.concatenate([estimate.at(block) for block in _blocks(OF_TEMPLATES, [estimate])]).astype(float)
    spread = np.std(draws[np.isfinite(draws)]) if np.isfinite(draws).any() else 0
    reach = stdtrit(n_templates - 1, 0.975) * spread * np.sqrt(n_templates / (n_templates - 1))
    low, high = np.clip([estimate.point - reach, estimate.point + reach], *estimate.bounds)
    return float(min(of_prompts[0], low)), float(max(of_prompts[1], high))


def _draws(estimates: Sequence[Estimate]) -> Iterator[Array]:
    blocks = [[estimate.at(block) for estimate in estimates] for block in _blocks(OF_ITEMS, estimates)]
    return (np.concatenate(parts).astype(float) for parts in zip(*blocks, strict=True))


def _blocks(draws: slice, estimates: Sequence[Estimate]) -> list[slice]:
    """Split the draws into blocks that fit in memory, counting every estimate that these are computed from."""
    involved, unread = set(estimates), list(estimates)
    while unread:
        new = set(unread.pop().inputs) - involved
        involved |= new
        unread += new
    per_draw = sum(estimate.at(slice(0, 1)).size for estimate in involved)
    size = max(_LEAST_DRAWS_AT_ONCE, _VALUES_AT_ONCE // max(per_draw, 1))
    return [slice(start, min(start + size, draws.stop)) for start in range(draws.start, draws.stop, size)]
