"""What `measure` returns."""

import copy
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import unknown
from ..evaluation.results import Report
from ..files.text import printable
from ..report.numbers import interval, value_of
from ..stats.arithmetic import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Result:
    """One metric's or one protocol's result. A protocol's metrics are results too: `result[NAME]`."""

    __module__ = "circuit_assay"  # so that a pickle names nothing internal

    def __init__(
        self, report: dict[str, Any], per_prompt: Sequence[dict[str, Array]], prompts: dict[str, list[str]]
    ) -> None:
        """Made by `measure`. Pickles hold these three arguments, so later versions must go on taking them."""
        self._report, self._per_prompt, self._prompts = Report.model_validate(report), per_prompt, prompts
        self._protocol = next(iter(self._report.protocols), None)
        self._metric = None if self._protocol else self._report.results[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.to_dict(), self._per_prompt, self._prompts)

    @property
    def name(self) -> str:
        """The name of the metric or the protocol."""
        return self._protocol.protocol if self._protocol else self._report.results[0].metric

    @property
    def value(self) -> float | None:
        """The metric's value. It is None for a protocol, and for a metric that is not applicable."""
        return self._metric.value if self._metric else None

    @property
    def ci(self) -> tuple[float, float] | None:
        """The value's 95% interval."""
        return self._metric.ci if self._metric else None

    @property
    def outcome(self) -> str:
        """A metric's outcome is pass, fail, report or not_applicable. A protocol's is pass, fail or incomplete."""
        return self._protocol.verdict if self._protocol else self._report.results[0].outcome

    @property
    def reason(self) -> str | None:
        """Why there is no value, or why a protocol that meets its thresholds does not pass."""
        return (self._protocol or self._report.results[0]).reason

    @property
    def p_value(self) -> float | None:
        """The chance that a random circuit does as well as the claim. It is None if no random circuits were run."""
        against = self._protocol or self._report.results[0].null
        return against.p_value if against else None

    @property
    def warnings(self) -> list[str]:
        """What to know before trusting the value. A protocol has the warnings of all its metrics."""
        return list(dict.fromkeys(warning for result in self._report.results for warning in result.warnings))

    @property
    def quantities(self) -> dict[str, Any]:
        """A metric's details, as in the JSON. For a protocol, it holds each metric's value."""
        if self._metric:
            return copy.deepcopy(self._metric.quantities)
        return {result.metric: result.value for result in self._report.results}

    @property
    def per_prompt(self) -> dict[str, Array]:
        """Arrays with one entry for each prompt: the two scores, and each quantity that is a mean over prompts."""
        if self._metric:
            return self._per_prompt[0]
        values = {
            result.metric: arrays[result.headline]
            for result, arrays in zip(self._report.results, self._per_prompt, strict=True)
            if result.headline in arrays
        }
        return {name: self._per_prompt[0][name] for name in ("clean_score", "twin_score")} | values

    def __getitem__(self, metric: str) -> "Result":
        for result, arrays in zip(self._report.results, self._per_prompt, strict=True):
            if result.metric == metric:
                own = result.model_copy(update={"protocol": None})
                config = self._report.config | {"script": metric}
                part = self._report.model_copy(update={"results": [own], "protocols": [], "config": config})
                return Result(part.model_dump(mode="json"), [arrays], self._prompts)
        raise KeyError(str(unknown("metric", str(metric), (result.metric for result in self._report.results))))

    def __iter__(self) -> Iterator[str]:
        """The names of its metrics."""
        return (result.metric for result in self._report.results)

    def to_dict(self) -> dict[str, Any]:
        """Return what --json prints. Saved as JSON, it opens in `circuit-assay report` and `circuit-assay rerun`."""
        return self._report.model_dump(mode="json")

    def to_frame(self, per: str | None = None) -> "DataFrame":
        """Return a DataFrame with a row for each number or, with `per`, for each "prompt", "head" or "role"."""
        from ..report import frames

        if per == "prompt":
            return frames.of_prompts(self._prompts, self.per_prompt)
        return frames.of_table(self._report, per) if per else frames.tidy(self._report)

    def plot(self) -> "Figure":
        """Return a matplotlib figure of the value against random circuits and the threshold, with the details."""
        from ..report.single import figure_of

        return figure_of(self._report)

    def __repr__(self) -> str:
        number = (
            f" = {value_of(self._metric)} {interval(self.ci)}".rstrip()
            if self._metric and self.value is not None
            else ""
        )
        return printable(f"<Result {self.name}{number}: {self.outcome}{f'. {self.reason}' if self.reason else ''}>")

    def _repr_html_(self) -> str:
        from ..report.single import html_of

        return html_of(self._report)
