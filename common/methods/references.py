"""The random circuits against whose 0.9 quantile Shi et al. 2024 set a claim."""

from collections.abc import Callable

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.measurement import Measurement
from ..experiment.runs import Run
from ..stats.estimates import Estimate, prepare
from ..stats.hypotheses import quantile_p

QUANTILE, SIGNIFICANT = 0.9, 0.05
_LEAST = 29  # with fewer, beating them all is not significant
_USUAL = 46  # the fewest of which one may do better


def count_of(experiment: Experiment) -> int:
    count = _USUAL if experiment.settings.n_null is None else experiment.settings.n_null
    if count < _LEAST:
        raise NotApplicable(f"A test of the {QUANTILE} quantile takes {_LEAST} random circuits. Raise --n-null.")
    return count


def as_value(p_value: float) -> Estimate:
    """A p-value has no interval."""
    return Estimate.fixed(min(1, p_value), 1)


def against_random(experiment: Experiment, run_of: Callable[[Experiment], Run], nearer: bool) -> Measurement:
    """Whether the claim's run is nearer to the model than those of nine random circuits in ten, or further."""
    level, count = experiment.level, count_of(experiment)
    if reason := level.why_no_null(experiment.circuit, experiment.graph):
        raise NotApplicable(reason)
    float(experiment.gap / experiment.gap)
    rng = experiment.rng(f"references/{' '.join(map(str, experiment.units))}")
    rivals = (
        experiment.with_circuit(level.random_like(experiment.circuit, experiment.graph, rng)) for _ in range(count)
    )
    own, *others = (((run_of(one) - experiment.clean).per_prompt ** 2).mean() for one in (experiment, *rivals))
    prepare([own, *others])
    beaten = sum((other.point - own.point) * (1 if nearer else -1) > 1e-6 for other in others)
    side = "nearer to" if nearer else "further from"
    return Measurement(
        as_value(quantile_p(beaten, count, QUANTILE, above=True)),
        {"squared_distance": own, "n_beaten": beaten, "n_random": count},
        lambda: f"The score is {side} the model's than for {beaten} of {count} random circuits.",
    )
