"""What a review of one claim on one task rests on: the first results, and those of any further looks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..stats.estimates import UNBOUNDED, Bounds
from ..stats.intervals import Interval
from ..stats.looks import LOOKS, is_last, widened
from .results import MetricResult


@dataclass
class Evidence:
    """It grows while the review goes on."""

    results: Sequence[MetricResult]
    is_known_apart: bool = False  # from the prompts that chose the claim: we found the one, and drew the others
    plans_looks: bool = False
    later: list[MetricResult] = field(default_factory=list)  # in the order of the looks
    is_interrupted: bool = False

    @property
    def first(self) -> dict[str, MetricResult]:
        return {result.metric: result for result in reversed(self.results)}

    def looks_at(self, metric: str) -> list[MetricResult]:
        return [self.first[metric], *(result for result in self.later if result.metric == metric)]

    def next_look(self, metric: str) -> int | None:
        """Return the number of prompts of the metric's next look, if it has one."""
        *earlier, last = self.looks_at(metric)
        has_ended = not self.plans_looks or last.value is None or is_last(len(earlier), last.n_prompts)
        return None if has_ended else LOOKS[1 + len(earlier)]

    def latest(self, metric: str) -> MetricResult:
        """Return the last result that has a value. Random circuits are drawn only for the first."""
        first, *later = self.looks_at(metric)
        *_, last = first, *(result for result in later if result.value is not None)
        return last.model_copy(update={"null": first.null})

    def interval(self, metric: str, key: str | None = None, bounds: Bounds = UNBOUNDED) -> Interval | None:
        """Return the latest interval of the value or another quantity, made wide enough to hold over all looks."""
        result, look = self.latest(metric), sum(one.value is not None for one in self.looks_at(metric)[1:])
        value, own = (result.quantities.get(key), result.intervals.get(key)) if key else (result.value, result.ci)
        if value is None or not own:
            return None
        low, high = widened(value, (own[0], own[1]), look, result.n_prompts) if self.plans_looks else own
        return max(low, bounds[0]), min(high, bounds[1])
