"""Sets each choice's N and F against the default's, from a result's plain numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from circuit_assay.common.report.numbers import listed, shown
from circuit_assay.protocols.metrics.needed_and_enough import THRESHOLDS

from .choices import Choice

_CHANGES = ("the score {}", "{} ablation", "{}")  # by the parts of a choice
_SHARES = {"needed": "lost without it", "enough": "kept with it"}


class Share(NamedTuple):
    """N or F under one choice, beside the default's."""

    row: str  # needed or enough
    choice: Choice
    value: float
    ci: Sequence[float]
    default: Choice
    default_value: float
    default_ci: Sequence[float]

    @property
    def contradicts(self) -> bool:
        """A default that is unclear itself is contradicted only from outside its interval."""
        (low, high), threshold = self.ci, THRESHOLDS[self.row]
        if self.default_value > threshold:
            return high <= threshold and high < self.default_ci[0]
        return low > threshold and low > self.default_ci[1]

    @property
    def changes(self) -> list[str]:
        parts = zip(_CHANGES, self.choice, self.default, strict=True)
        return [form.format(own) for form, own, usual in parts if own != usual]

    @property
    def named(self) -> str:
        return listed(self.changes)

    def __str__(self) -> str:
        return f"With {self.named}, {shown(self.value, self.ci)} is {_SHARES[self.row]}."


class Comparison:
    """All the shares that have a value, and are not the default's own."""

    def __init__(self, quantities: Mapping[str, Any], intervals: Mapping[str, Any]) -> None:
        self.shares = [share for row in THRESHOLDS for share in _shares(row, quantities, intervals) if share.changes]
        self.choices = list(dict.fromkeys(share.choice for share in self.shares))

    @property
    def contradictions(self) -> list[Share]:
        return [share for share in self.shares if share.contradicts]

    @property
    def agreeing(self) -> float:
        return 1 - len({share.choice for share in self.contradictions}) / len(self.choices)

    @property
    def weightiest(self) -> Share:
        return weightiest(self.contradictions or self.shares)


def weightiest(shares: Sequence[Share]) -> Share:
    """Of those that differ from the default in the fewest choices, return the one that lies furthest from it."""
    return min(shares, key=lambda share: (len(share.changes), -round(abs(share.value - share.default_value), 6)))


def _shares(row: str, quantities: Mapping[str, Any], intervals: Mapping[str, Any]) -> Iterator[Share]:
    default, key = (Choice.of(quantities[f"{row}_as"]), quantities[row], intervals[row]), f"{row}_per_choice"
    for name, value in quantities[key].items() if intervals[row] else ():
        if ci := intervals[key][name]:
            yield Share(row, Choice.of(name), value, ci, *default)
