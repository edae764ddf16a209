"""The null: the same metric on random circuits of the same shape."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..circuits.circuit import Circuit
from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.measurement import Measurement
from ..stats import sequential
from ..stats.arithmetic import Array
from ..stats.estimates import prepare
from .metric import BatchedNull, Metric
from .results import NullSummary

SIGNIFICANT = 0.05
LEAST_CIRCUITS = 19  # with fewer, p cannot be that small
TIE = 1e-6  # the same run may round differently in another batch


class JointNull(NamedTuple):
    """The p-value, and the random circuits that it rests on."""

    p_value: float
    n: int
    n_as_good: int
    least_p_value: float | None = None  # if there are no other random circuits


def random_circuits(experiment: Experiment, count: int) -> list[Circuit]:
    """The same ones for every metric, so that they can be compared on a whole protocol. More begin with the same.

    Each claim draws its own. One weak set of circuits would otherwise flatter every claim that is tested with its seed.
    """
    rng = experiment.rng(f"null/{experiment.random_circuits.seed_of(experiment.units)}")
    return list(islice(experiment.random_circuits.draws(rng), count))


def compare_with_null(metric: Metric, experiment: Experiment, own: Measurement) -> NullSummary | None:
    """None if there is no null, nothing to draw anew, or no random circuit that can be scored."""
    count = experiment.settings.n_null
    tests_claim = metric.circuit == "required" or not (metric.null and metric.null.is_like_claim)
    if metric.null is None or count == 0 or (tests_claim and experiment.random_circuits.why_none()):
        return None
    every = experiment.random_circuits.count_if_few(count or sequential.MOST) if tests_claim else None
    count = every or count
    experiment, own = _on_few(metric, experiment) or (experiment, own)
    value, others = own.value.point, _values_at(metric, experiment, own, range(count or 0))
    # The 95th percentile that is subtracted is the best of 19, unless the value is plainly below it before then.
    most = LEAST_CIRCUITS if metric.null.subtracted else sequential.MOST
    while not count and (wanted := _next_count(metric, value, others, most)):
        others = np.append(others, _values_at(metric, experiment, own, range(len(others), wanted)))
    found = summary(metric, value, others, own.n_items or experiment.n_prompts, is_sequential=not count)
    if found and every:
        found.least_p_value = 1 / (1 + every)
    return found


def _next_count(metric: Metric, own: float, others: Array, most: int) -> int | None:
    if not metric.only_opens_null:
        return sequential.next_count(_as_good(metric, own, others), most)
    # If none of its first circuits can be scored, the whole null would end there too, and with no value.
    return None if np.isfinite(others).any() or len(others) == sequential.FIRST else len(others) + 1


def further_values(metric: Metric, experiment: Experiment, indices: Sequence[int]) -> Array:
    """Return the values of these random circuits, on the prompts of the metric's null."""
    experiment, own = _on_few(metric, experiment) or (experiment, None)
    values = _values_at(metric, experiment, own, indices)
    return np.where(np.isfinite(values), values, np.nan)


def _values_at(metric: Metric, experiment: Experiment, own: Measurement | None, indices: Sequence[int]) -> Array:
    if not indices:
        return np.empty(0)
    if metric.null and metric.null.is_like_claim:
        controls = (own or metric(experiment)).controls
        assert controls
        prepare(estimates := controls(indices))
        return np.array([estimate.point for estimate in estimates], float)
    return values_of(metric, experiment, random_circuits_at(experiment, indices))


def random_circuits_at(experiment: Experiment, indices: Sequence[int]) -> list[Circuit]:
    circuits = random_circuits(experiment, 1 + max(indices))
    return [circuits[index] for index in indices]


def narrowed(metric: Metric, experiment: Experiment) -> Experiment:
    """Return the experiment on the prompts that the metric's null uses."""
    return experiment.first(metric.null.prompts) if metric.null and metric.null.prompts else experiment


def values_of(metric: Metric, experiment: Experiment, circuits: Sequence[Circuit]) -> Array:
    """NaN where the metric does not apply."""
    estimates, rivals = {}, list(map(experiment.with_circuit, circuits))
    if isinstance(batched := metric.null, BatchedNull) and rivals and experiment.level.name in metric.levels:
        with suppress(NotApplicable):
            batched.prepare(rivals, **metric.arguments(experiment.settings))
        metric = replace(metric, function=batched.of_random or metric.function)
    for index, rival in enumerate(rivals):
        with suppress(NotApplicable):
            estimates[index] = metric(rival).value
    prepare(estimates.values())
    return np.array([estimates[index].point if index in estimates else np.nan for index in range(len(circuits))], float)


def summary(
    metric: Metric, own: float, others: Array, n_prompts: int, is_sequential: bool = False
) -> NullSummary | None:
    scored, as_good = others[np.isfinite(others)], _as_good(metric, own, others)
    if not len(scored) or not np.isfinite(own):
        return None
    return NullSummary(
        n=len(others),
        n_as_good=as_good.sum(),
        mean=float(scored.mean()),
        # A new random circuit exceeds this one time in 20. Numpy's default estimate from 19 values is exceeded 1 in 10.
        p95=float(np.quantile(scored, 0.95, method="weibull")),
        p_value=sequential.p_value(as_good) if is_sequential else (1 + as_good.sum()) / (1 + len(others)),
        n_prompts=n_prompts,
        circuit_value=float(own),
        values=scored.tolist(),
        unscored=np.flatnonzero(~np.isfinite(others)).tolist(),
    )


def shortfall(null: NullSummary | JointNull) -> str | None:
    """Why random circuits do not single the circuit out, if they do not."""
    p_value, n, n_as_good, least_p_value = null.p_value, null.n, null.n_as_good, null.least_p_value
    if p_value <= SIGNIFICANT:
        return None
    doubts = [f"{n_as_good} of {n} random circuits do as well"] if n_as_good else []
    if least_p_value and least_p_value > SIGNIFICANT:
        doubts.append(f"p cannot be under {least_p_value:.2g}, since the model has only {n + 1} circuits of this shape")
    return ", and ".join(doubts) or f"p cannot reach {SIGNIFICANT} with {n} random circuits (it takes {LEAST_CIRCUITS})"


def sign_of(comparison: str | None) -> int:
    return -1 if comparison == "<" else 1


def _on_few(metric: Metric, experiment: Experiment) -> tuple[Experiment, Measurement] | None:
    """None if the null takes all prompts, as it does if the few are too few for the metric."""
    with suppress(NotApplicable):
        few = narrowed(metric, experiment)
        if few is not experiment and np.isfinite((own := metric(few)).value.point):
            return few, own
    return None


def _as_good(metric: Metric, own: float, others: Array) -> Array:
    if metric.null and metric.null.two_sided:
        own, others = abs(own), abs(others)
    sign = -1 if metric.lower_is_better else 1
    return ~(np.isfinite(others) & (sign * others < sign * own - TIE))
