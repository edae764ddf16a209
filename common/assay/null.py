"""The null: the same metric on random circuits of the same shape."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from common.assay.experiment import Experiment
from common.assay.metric import Measurement, Metric
from common.assay.results import NullSummary, Result
from common.circuits.circuit import Circuit
from common.errors import NotApplicable
from common.stats.estimates import Array, prepare

SIGNIFICANT = 0.05
_TIE = 1e-6  # the same run may round differently in another batch


def random_circuits(experiment: Experiment) -> list[Circuit]:
    """The same ones for every metric, so that they can be compared on a whole protocol."""
    rng = experiment.rng("null")
    return [experiment.circuit.random_like(experiment.graph, rng) for _ in range(experiment.settings.n_null)]


def compare_with_null(metric: Metric, experiment: Experiment, own: Measurement) -> NullSummary | None:
    if metric.null is None or not experiment.settings.n_null:
        return None
    if metric.null.prompts:
        experiment = narrowed(metric, experiment)
        try:
            own = metric(experiment)
        except NotApplicable:
            return None
    others = values_of(metric, experiment, random_circuits(experiment))
    return summary(metric, own.value.point, others, own.n_items or len(experiment.bench.rows))


def narrowed(metric: Metric, experiment: Experiment) -> Experiment:
    """On the prompts that the metric's null uses."""
    return experiment.first(metric.null.prompts) if metric.null and metric.null.prompts else experiment


def values_of(metric: Metric, experiment: Experiment, circuits: Sequence[Circuit]) -> Array:
    """NaN where the metric does not apply."""
    estimates = {}
    for index, circuit in enumerate(circuits):
        with suppress(NotApplicable):
            estimates[index] = metric(experiment.with_circuit(circuit)).value
    prepare(estimates.values())
    return np.array([estimates[index].point if index in estimates else np.nan for index in range(len(circuits))], float)


def summary(metric: Metric, own: float, others: Array, n_prompts: int) -> NullSummary | None:
    others = others[np.isfinite(others)]
    if not len(others) or not np.isfinite(own):
        return None
    sign = _sign(metric.threshold.comparison if metric.threshold else None)
    return NullSummary(
        n=len(others),
        mean=float(others.mean()),
        # A new random circuit exceeds this one time in 20. Numpy's default estimate from 19 values is exceeded 1 in 10.
        p95=float(np.quantile(others, 0.95, method="weibull")),
        p_value=_p_value(sign * own, sign * others),
        n_prompts=n_prompts,
        circuit_value=float(own),
        values=others.tolist(),
    )


def joint_p_value(results: Sequence[Result]) -> tuple[float, int] | None:
    """How often a random circuit does as well on the sum of the thresholded metrics, and how many were drawn."""
    nulls = [(_sign(result.comparison), result.null) for result in results if result.comparison and result.null]
    if not nulls:
        return None
    # A null that lacks some circuits no longer lines up with the others.
    n = max(null.n for _, null in nulls)
    totals = np.sum([sign * np.array([null.circuit_value, *null.values]) for sign, null in nulls if null.n == n], 0)
    return _p_value(totals[0], totals[1:]), n


def is_significant(p_value: float, n: int) -> bool:
    """As clearly as so many random circuits can show."""
    return p_value <= max(SIGNIFICANT, 1 / (1 + n))


def as_good(p_value: float, n: int) -> str:
    return f"{round(p_value * (1 + n)) - 1} of {n} random circuits do as well"


def _p_value(own: float, others: Array) -> float:
    return (1 + int((others >= own - _TIE).sum())) / (1 + len(others))


def _sign(comparison: str | None) -> int:
    return -1 if comparison == "<" else 1
