"""A protocol's p-value: how often a random circuit does as well on its thresholded metrics together.

One that meets fewer thresholds does worse. Among the others, ranks on each metric are summed, since the metrics have
different scales. Every circuit is judged alike, on the null's prompts, so the test is exact.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..stats import sequential
from ..stats.arithmetic import Array
from .metric import Threshold
from .null import TIE, JointNull, sign_of
from .results import MetricResult, NullSummary

Further = Callable[[int, Sequence[int]], Array]  # the values of one of the results' metrics on these random circuits

_STAGES = (sequential.FIRST, sequential.CLEAR, 45, 70, sequential.MOST)


def joint_null(
    results: Sequence[MetricResult], n_null: int | None, further: Further | None = None, costs: Sequence[float] = ()
) -> JointNull | None:
    """With no fixed number of circuits, `further` gives the values that the metrics' own nulls stopped short of.

    Without it those count as doing as well, so the p-value is an upper bound.
    """
    if (first := next((result.null for result in results if result.comparison and result.null), None)) is None:
        return None
    n_null = first.n if first.least_p_value else n_null
    table = _Table(results, n_null or sequential.MOST, costs or [1] * len(results))
    if n_null:
        as_good = table.as_good(np.arange(n_null)) | np.isnan(table.values[:, 1:]).any(0)
        return JointNull((1 + int(as_good.sum())) / (1 + n_null), n_null, int(as_good.sum()), first.least_p_value)
    decisive = _drawn_until_decided(table, further) if further else table.unbeaten()
    return JointNull(sequential.p_value(decisive), len(decisive), int(decisive.sum()))


def _drawn_until_decided(table: "_Table", further: Further) -> Array:
    """Ranks shift as circuits are added, so only those of all 99 may count. Any earlier end takes the worst case."""
    for count in _STAGES:
        table.complete(count, further)
        unbeaten, as_good = table.unbeaten()[:count], table.as_good(table.contenders(count))[:count]
        if count < sequential.MOST and (sequential.is_clear(unbeaten) or as_good.sum() >= sequential.ENOUGH):
            return unbeaten
    return as_good


class _Table:
    """A row for each metric, in which higher is better. The first column is the claim's, and NaN is no known value."""

    def __init__(self, results: Sequence[MetricResult], n: int, costs: Sequence[float]) -> None:
        tested = [(index, r, r.null) for index, r in enumerate(results) if r.comparison and r.null]
        self._indices = [index for index, _, _ in tested]
        self._costs = np.array(costs)[self._indices]
        self._signs = np.array([sign_of(result.comparison) for _, result, _ in tested])
        self._bars = [_bar(result, null) for _, result, null in tested]
        self._tried = np.array([np.arange(n) < null.n for _, _, null in tested])
        self.values = self._signs[:, None] * np.array([_values(null, n) for _, _, null in tested])

    def complete(self, count: int, further: Further) -> None:
        """A circuit that misses one threshold too many needs no other value, so cheap and stern metrics go first."""
        miss_rates = (self._misses()[:, 1:].sum(1) + 1) / (self._tried.sum(1) + 2)
        for row in np.argsort(self._costs / miss_rates, kind="stable"):
            if wanted := [int(circuit) for circuit in self.contenders(count) if not self._tried[row, circuit]]:
                self.values[row, 1:][wanted] = self._signs[row] * further(self._indices[row], wanted)
                self._tried[row, wanted] = True

    def contenders(self, count: int) -> Array:
        """Return those of the first random circuits that are not known to miss more thresholds than the claim."""
        return np.flatnonzero(self._extra_misses()[:count] <= 0)

    def unbeaten(self) -> Array:
        """Which might do as well, however the ranks fall."""
        extra, worse = self._extra_misses(), self.values[:, 1:] < self.values[:, :1] - TIE
        return np.asarray((extra < 0) | ((extra == 0) & ~worse.all(0)))

    def as_good(self, ranked: Array) -> Array:
        """Say which do as well when these are ranked with the claim."""
        pool, extra = self.values[:, [0, *(1 + ranked)]], self._extra_misses()
        totals, found = np.sum(list(map(_ranks, pool)), axis=0), extra < 0
        found[ranked] |= (extra[ranked] == 0) & ((totals <= totals[0]) | np.isnan(pool).any(0))[1:]
        return found

    def _misses(self) -> Array:
        rows = zip(self._bars, self._signs[:, None] * self.values, strict=True)
        return np.array([~(np.isnan(row) | (bar.passed_by(row) if bar else True)) for bar, row in rows])

    def _extra_misses(self) -> Array:
        own, *others = self._misses().sum(0)
        return np.asarray(np.array(others) - own)


def _bar(result: MetricResult, null: NullSummary) -> Threshold | None:
    """A threshold that the null itself sets is left to the ranks."""
    assert result.comparison and result.threshold is not None
    return None if null.subtracted else Threshold(result.comparison, result.threshold)


def _values(null: NullSummary, n: int) -> Array:
    values, scored = np.full(1 + n, np.nan), np.delete(np.arange(null.n), null.unscored)
    values[0], values[1 + scored] = null.circuit_value, null.values
    return values


def _ranks(values: Array) -> Array:
    """For each, how many are at least as good."""
    values = np.nan_to_num(values, nan=np.inf)
    return np.asarray(len(values) - np.searchsorted(np.sort(values), values - TIE))
