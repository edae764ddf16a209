"""The tests of Shi et al. 2024 compare a claim with the 0.9 quantile of random circuits."""

from collections.abc import Callable
from itertools import islice

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.measurement import Measurement
from ..runs import Run
from ..stats import sequential
from ..stats.estimates import Estimate, prepare

QUANTILE, SIGNIFICANT = 0.9, 0.05
_LEAST = 29  # With fewer random circuits, beating them all is not significant.
_USUAL = 46  # This is the fewest with which a claim can lose to one of them and still be significant.


def count_of(experiment: Experiment) -> int:
    """Return the number of random circuits to draw."""
    count = _USUAL if experiment.settings.n_null is None else experiment.settings.n_null
    if count < _LEAST:
        raise NotApplicable(f"A test of the {QUANTILE} quantile takes {_LEAST} random circuits. Raise --n-null.")
    return count


def as_value(p_value: float) -> Estimate:
    """Make a p-value into a metric's value, which then has no interval."""
    return Estimate.fixed(min(1, p_value), 1)


def quantile_p(beaten: int, n: int, quantile: float, above: bool) -> float:
    """Return the chance that a value at this quantile beats at least (if `above`) or at most so many of n draws."""
    from scipy.stats import binom

    return float(binom.sf(beaten - 1, n, quantile) if above else binom.cdf(beaten, n, quantile))


def against_random(experiment: Experiment, run_of: Callable[[Experiment], Run], nearer: bool) -> Measurement:
    """Test whether the claim's run is nearer to the model than those of nine random circuits in ten, or further.

    Where random circuits are so few that all are run, no quantile needs estimating, and p is the claim's rank.
    """
    null, count = experiment.random_circuits, count_of(experiment)
    if reason := null.why_none():
        raise NotApplicable(reason)
    every = null.count_if_few(experiment.settings.n_null or sequential.MOST)
    if every and (least := 1 / (1 + every)) >= SIGNIFICANT:
        raise NotApplicable(f"The model has only {1 + every} circuits of this shape, so p cannot be under {least:.2g}.")
    count = every or count
    experiment.require_gap()
    rng = experiment.rng(f"references/{null.seed_of(experiment.units)}")
    rivals = map(experiment.with_circuit, islice(null.draws(rng), count))
    own, *others = (((run_of(one) - experiment.clean).per_prompt ** 2).mean() for one in (experiment, *rivals))
    prepare([own, *others])
    beaten = sum((other.point - own.point) * (1 if nearer else -1) > 1e-6 for other in others)
    side = "nearer to" if nearer else "further from"
    return Measurement(
        as_value((1 + every - beaten) / (1 + every) if every else quantile_p(beaten, count, QUANTILE, above=True)),
        {"squared_distance": own, "n_beaten": beaten, "n_random": count},
        lambda: f"The score is {side} the model's than for {beaten} of {count} random circuits.",
    )
