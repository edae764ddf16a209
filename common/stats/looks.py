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
    """Stretch both arms of a 95% interval, as those of a t-interval grow with the look's lower error rate.

    A skewed value strays further on the side of its longer arm, the more so the lower the error rate. That arm gets the
    first term of Edgeworth's expansion, with the skew that the difference between the arms shows.
    """
    from scipy.special import stdtrit

    before, after = (0, *LOOKS)[look], LOOKS[-1 if is_last(look, n_prompts) else look]
    share, freedom = (after - before) / LOOKS[-1], max(n_prompts - 1, 1)
    usual, wanted = (-float(stdtrit(freedom, rate)) for rate in (0.025, 0.025 * share))
    arms = value - interval[0], interval[1] - value
    further = (2 * wanted**2 + 1) / (usual**2 - 1) - wanted / usual
    below, above = (own * wanted / usual + further * max(own - other, 0) / 2 for own, other in (arms, arms[::-1]))
    return value - below, value + above
