"""Numbers that are described first and computed later, for the sample and for every bootstrap draw of it.

A metric writes ordinary arithmetic on samples and estimates. Nothing runs until a value is asked for, so the
engine gets all of a metric's runs at once, and the null pays only for the runs that the headline needs.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from ..errors import NonFinite, NotApplicable
from .arithmetic import Arithmetic, Array
from .populations import DRAWS, OF_ITEMS, OF_TEMPLATES, TEMPLATE_DRAWS, Population

ROUNDING = 1e-5  # scores that differ by less may differ only by rounding

Needs = dict[tuple[Population, Hashable], None]  # an ordered set
Condition = Callable[[], str | None]  # gives the reason why a number has no meaning, if there is one
Bounds = tuple[float, float]  # the least and the most that a number can be

UNBOUNDED: Bounds = (-np.inf, np.inf)


def prepare(numbers: Iterable["Sample | Estimate"]) -> None:
    keys = defaultdict(list)
    for population, key in _needs(numbers):
        keys[population].append(key)
    for population, wanted in keys.items():
        population.prepare(wanted)


def _needs(numbers: Iterable["Sample | Estimate"]) -> Needs:
    return {need: None for number in numbers for need in number.needs}


class Sample(Arithmetic["Sample"]):
    """One value for each prompt, along the first axis."""

    def __init__(
        self,
        population: Population,
        compute: Callable[[], Array],
        needs: Needs | None = None,
        bounds: Bounds = UNBOUNDED,
        may_be_flags: Callable[[], bool] = bool,
    ) -> None:
        """`may_be_flags` says whether values that are all 0 or 1 mean no and yes. An effect of 0 does not."""
        self.population, self._compute, self.needs, self.bounds = population, compute, needs or {}, bounds
        self._may_be_flags = may_be_flags

    @cached_property
    def values(self) -> Array:
        prepare([self])
        values = self._compute()
        if not np.isfinite(values).all():
            raise NonFinite
        return values

    def map(self, function: Callable[..., Array], *others: "Sample | float") -> "Sample":
        samples = [number for number in (self, *others) if isinstance(number, Sample)]
        if any(isinstance(other, Estimate) for other in others):
            raise TypeError("A value per prompt cannot be combined with an estimate. Take its .mean() first.")
        return Sample(
            self.population,
            lambda: function(*(x.values if isinstance(x, Sample) else x for x in (self, *others))),
            _needs(samples),
            may_be_flags=lambda: all(sample.are_flags for sample in samples),
        )

    @cached_property
    def are_flags(self) -> bool:
        """Whether each value says yes or no, so that their mean is a rate."""
        if (values := self.values).ndim > 1 or not ((values == 0) | (values == 1)).all():
            return False
        return values.dtype == bool or self.bounds == (0, 1) or self._may_be_flags()

    def __bool__(self) -> bool:
        raise TypeError("A value per prompt is neither true nor false. Take its .mean() or its .values.")

    @property
    def positive(self) -> "Sample":
        return self.map(lambda values: values > 0).within(0, 1)

    def within(self, low: float, high: float) -> Self:
        """Declare that no value can lie outside these bounds."""
        self.bounds = low, high
        return self

    def _flags(self, compare: np.ufunc, other: "Sample | float") -> "Sample":
        return super()._flags(compare, other).within(0, 1)

    def mean(self, where: Array | None = None) -> "Estimate":
        """The mean over all prompts, or over some. That of values which say yes or no has the interval of a rate."""
        n = self.population.n if where is None else len(np.unique(self.population.originals[where]))

        def compute(draws: slice) -> Array:
            means = self._means(draws, where)
            return _as_rate(means, 1, n, draws) if self.are_flags else means

        return Mean(Estimate(compute, n, self.needs), self) if where is None else Estimate(compute, n, self.needs)

    def rate(self, among: "Sample | None" = None) -> "Estimate":
        """The share of items for which this is true, among all or some. With none to count, it is NaN."""
        counted = self.map(np.ones_like) if among is None else among
        hits, n = self.map(np.logical_and, counted), self.population.n

        def compute(draws: slice) -> Array:
            return _as_rate(hits._means(draws), counted._means(draws), n, draws)

        return Estimate(compute, n, hits.needs).within(0, 1)

    def _means(self, draws: slice, where: Array | None = None) -> Array:
        weights = self.population.weights[draws]
        if where is not None:
            weights = weights * where / (weights @ where)[:, None]
        if self.values.dtype == np.float32:
            weights = weights.astype(np.float32)  # or a large table of attributions would be copied to float64
        return weights @ self.values if self.values.ndim == 1 else np.tensordot(weights, self.values, 1)


def _as_rate(hits: Array, trials: Array | float, n: int, draws: slice) -> Array:
    """Each draw also holds about half a hit and half a miss (Jeffreys' prior), or 50 hits in 50 would leave no doubt.

    The hits and the trials are shares of n items.
    """
    hit, miss = _prior()[:, draws]
    hits, trials = np.round(hits * n, 9), np.round(trials * n, 9)  # so that 25 of 50 is not a hair more than half
    return np.asarray((hits + hit) / (trials + hit + miss))


@cache
def _prior() -> Array:
    draws = np.random.default_rng(0).gamma(0.5, size=(2, DRAWS))
    return np.hstack([np.zeros((2, 1)), draws, draws[:, :TEMPLATE_DRAWS]])


class Estimate(Arithmetic["Estimate"]):
    """A statistic of n prompts or other items, for the sample and for each bootstrap draw. `float` gives its value."""

    __iter__ = None  # or indexing would make it look like an endless sequence

    def __init__(
        self,
        compute: Callable[[slice], Array],
        n: int,
        needs: Needs | None = None,
        conditions: dict[Condition, None] | None = None,
        inputs: Sequence["Estimate"] = (),
    ) -> None:
        self._compute, self.n, self.needs, self.conditions = compute, n, needs or {}, conditions or {}
        self.inputs = inputs  # the estimates whose draws `compute` reads
        self._bounds = UNBOUNDED
        self._last: tuple[slice, Array] | None = None

    @classmethod
    def of_draws(cls, values: Array, n: int) -> "Estimate":
        """From the sample's value followed by bootstrap values, which are reused if there are too few."""
        table = np.concatenate([values[:1], np.resize(values[1:], (DRAWS + TEMPLATE_DRAWS, *values.shape[1:]))])
        return cls(table.__getitem__, n)

    @classmethod
    def fixed(cls, value: float, n: int) -> "Estimate":
        return cls.of_draws(np.full(2, float(value)), n)

    def at(self, draws: slice) -> Array:
        """The draws lie along the first axis. Draw 0 is the sample itself."""
        if self._last is None or self._last[0] != draws:
            with np.errstate(all="ignore"):
                self._last = draws, np.asarray(self._compute(draws))
        return self._last[1]

    @cached_property
    def point(self) -> Any:
        """The value on the sample, whether or not it has a meaning there."""
        prepare([self])
        return self.at(slice(0, 1))[0]

    def __float__(self) -> float:
        prepare([self])
        for condition in self.conditions:
            if reason := condition():
                raise NotApplicable(reason)
        if not np.isfinite(self.point):
            raise NonFinite
        return float(self.point)

    def __bool__(self) -> bool:
        return bool(float(self))

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    @cached_property
    def differs_from_zero(self) -> bool:
        """A t-test at 5% on the bootstrap's standard error."""
        from scipy.special import stdtrit

        if abs(self.point) < ROUNDING or self.n < 2:
            return False
        error = np.nanstd(self.at(OF_ITEMS)) * np.sqrt(self.n / (self.n - 1))
        return bool(abs(self.point) > stdtrit(self.n - 1, 0.975) * error)

    def as_divisor(self, reason: str) -> "Estimate":
        """Whatever is computed from the result is not applicable, for this reason, if this may be 0."""
        return self.requiring(self, reason)

    def requiring(self, other: "Estimate", reason: str) -> "Estimate":
        """The same number, but not applicable if the other may be 0."""
        return self.unless(lambda: None if other.differs_from_zero else reason, other)

    def unless(self, condition: Condition, *read: "Estimate") -> "Estimate":
        """The same number, but not applicable if the condition gives a reason. It may read those estimates."""
        conditions = self.conditions | {condition: None}
        return Estimate(self.at, self.n, _needs([self, *read]), conditions, [self]).within(*self.bounds)

    @property
    def bounds(self) -> Bounds:
        """No interval reaches past them."""
        return self._bounds

    def within(self, low: float, high: float) -> Self:
        """Declare that the number cannot lie outside these bounds."""
        self._bounds = low, high
        return self

    def mirrored(self) -> "Estimate":
        """This is for a share that noise biases, such as one of ranks or of summed sizes.

        Resampling adds noise, so the draws stray from the value in the direction in which the value strays from the
        truth. Every other draw is reflected, and the interval reaches both ways.
        """

        def compute(draws: slice) -> Array:
            reflected = np.clip(2 * self.point - self.at(draws), 0, 1)
            return np.where(np.arange(OF_TEMPLATES.stop)[draws] % 2, reflected, self.at(draws))

        return Estimate(compute, self.n, self.needs, self.conditions, [self]).within(0, 1)

    def map(self, function: Callable[..., Array], *others: "Estimate | float") -> "Estimate":
        inputs = [number for number in (self, *others) if isinstance(number, Estimate)]
        if any(isinstance(other, Sample) for other in others):
            raise TypeError("An estimate cannot be combined with a value per prompt. Take that one's .mean() first.")
        return Estimate(
            lambda draws: function(*(x.at(draws) if isinstance(x, Estimate) else x for x in (self, *others))),
            min(number.n for number in inputs),
            _needs(inputs),
            {condition: None for number in inputs for condition in number.conditions},
            inputs,
        )

    def __getitem__(self, index: Any) -> "Estimate":
        return self.map(lambda values: values[:, index])


class Mean(Estimate):
    """An estimate that is the mean of one term for each prompt."""

    def __init__(self, mean: Estimate, per_prompt: Sample) -> None:
        super().__init__(mean.at, mean.n, mean.needs, mean.conditions, [mean])
        self.per_prompt = per_prompt

    @property
    def terms(self) -> Array:
        return self.per_prompt.values

    @property
    def bounds(self) -> Bounds:
        return self.per_prompt.bounds if self._bounds == UNBOUNDED else self._bounds


def stack(estimates: Iterable[Estimate]) -> Estimate:
    first, *rest = estimates
    return first.map(lambda *values: np.stack(values, axis=1), *rest)


def across(reduce: Callable[..., Any], estimates: Iterable[Estimate]) -> Estimate:
    """`across(np.mean, effects)` is the mean of the effects, in every draw."""
    estimates = list(estimates)
    reduced = stack(estimates).map(lambda values: reduce(values, axis=1))
    if reduce not in (np.min, np.max, np.mean, np.median):
        return reduced
    lows, highs = zip(*(estimate.bounds for estimate in estimates), strict=True)
    return reduced.within(min(lows), max(highs))
