"""Planned looks at more and more prompts, which together err no more often than one 95% interval does.

Each look spends the share of the error rate that its new prompts are of all (Lan and DeMets 1983). The shares add up
to 1, so the bound holds however the looks depend on each other, and wherever they stop.
"""

from .intervals import Interval

LOOKS = (50, 100, 200, 400, 800)  # prompts


def is_last(look: int, n_prompts: int) -> bool:
    """A later look that gets fewer prompts than it asked for has all that there are. Looks are counted from 0."""
    return look == len(LOOKS) - 1 or (look > 0 and n_prompts < LOOKS[look])


def widened(value: float, interval: Interval, look: int, n_prompts: int) -> Interval:
    """Stretch both arms of a 95% interval, as those of a t-interval grow with the look's lower error rate."""
    from scipy.special import stdtrit

    before, after = (0, *LOOKS)[look], LOOKS[-1 if is_last(look, n_prompts) else look]
    share, freedom = (after - before) / LOOKS[-1], max(n_prompts - 1, 1)
    stretch = float(stdtrit(freedom, 0.025 * share) / stdtrit(freedom, 0.025))
    return value - stretch * (value - interval[0]), value + stretch * (interval[1] - value)
