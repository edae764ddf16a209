"""Turns a measurement's quantities into plain numbers with intervals."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, NotApplicable
from ..experiment.measurement import Measurement
from ..stats.effects import Effect
from ..stats.estimates import Estimate, Sample, prepare
from ..stats.intervals import Interval, band, intervals
from .results import Placement

_NOTABLE = 0.1  # of the gap: smaller effects may cancel without misleading anyone


class _Cells(list[Sequence[Any]]):
    """Rows of estimates, where any other list is one plain value."""


class Quantities:
    """A measurement's value, quantities and columns under their keys in the JSON, and where each belongs."""

    def __init__(self, headline: str, measurement: Measurement) -> None:
        self.by_key: dict[str, Any] = {}
        self.layout: dict[str, Placement] = {}
        singles = (headline, measurement.value), *measurement.quantities.items()
        given = [(name, Placement(label=name), quantity) for name, quantity in singles]
        for table in measurement.tables:
            columns = table.columns.items()
            given += [(table.key(name), Placement(label=name, per=table.per), c) for name, c in columns]
        if grid := measurement.grid:
            parts = {"rows": list(grid.rows), "columns": list(grid.columns), **grid.drawn}
            given += [(name, Placement(label=name, in_grid=True), part) for name, part in parts.items()]
            given.append(("values", Placement(label=grid.label, in_grid=True, axes=grid.axes), _Cells(grid.values)))
        prepare(_estimates(quantity for _, _, quantity in given))  # before any function asks for its runs one by one
        for key, place, quantity in given:
            self.add(key, place, quantity() if callable(quantity) else quantity)

    def add(self, key: str, place: Placement, quantity: Any) -> None:
        """An effect is joined by its mean absolute size and its flip rate."""
        if key in self.by_key:
            raise InputError(f"Two of the metric's quantities are named {key}. Rename one.")
        self.by_key[key] = quantity = _each(quantity, lambda q: q.mean() if isinstance(q, Sample) else q)
        self.layout[key] = place
        members = [quantity]
        if isinstance(quantity, Mapping):
            members, place.per = list(quantity.values()), place.per or "item"
        if members and all(isinstance(member, Effect) for member in members):
            place.mean_abs, place.flip_rate = f"mean_abs_{key}", f"flip_rate_{key}"
            self.by_key[place.mean_abs] = _each(quantity, lambda effect: effect.mean_absolute)
            self.by_key[place.flip_rate] = _each(quantity, lambda effect: effect.flip_rate)

    def values_and_intervals(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A quantity that has no meaning here, such as a share of nothing, is None."""
        estimates = list(_estimates(self.by_key.values()))
        prepare(estimates)
        values = {estimate: _value(estimate) for estimate in estimates}
        bounds = dict(zip(estimates, intervals(estimates), strict=True))
        return (
            _each(self.by_key, lambda q: values[q] if isinstance(q, Estimate) else _plain(q)),
            {
                key: _each(quantity, lambda q: bounds[q] if isinstance(q, Estimate) and values[q] is not None else None)
                for key, quantity in self.by_key.items()
                if list(_estimates([quantity]))
            },
        )

    def band(self) -> list[list[Interval | None]] | None:
        """For a map, return the band that holds all its cells together, in the shape of the map."""
        grid = self.by_key.get("values")
        cells = [cell for cell in _estimates([grid]) if _value(cell) is not None] if isinstance(grid, _Cells) else []
        if not (cells and (found := band(cells))):
            return None
        of_cell = dict(zip(cells, found, strict=True))
        return [list(map(of_cell.get, row)) for row in self.by_key["values"]]

    def cancellation_warnings(self, gap: Estimate) -> Iterator[str]:
        def cancels(effect: Any) -> bool:
            if not isinstance(effect, Effect):
                return False
            differences = effect.per_prompt.values
            return bool(abs(differences).mean() > max(2 * abs(differences.mean()), _NOTABLE * abs(gap.point), 1e-4))

        for name, quantity in self.by_key.items():
            members = quantity.items() if isinstance(quantity, Mapping) else [("", quantity)]
            if found := [str(key) for key, effect in members if cancels(effect)]:
                where = f"{name} of {', '.join(found)}" if found[0] else name
                yield (
                    f"Effects cancel across prompts in {where}: the mean absolute effect is over twice the signed mean."
                )


def plain_numbers(measurement: Measurement) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the quantities and their intervals as a result would hold them, for a metric that judges intervals."""
    return Quantities("value", measurement).values_and_intervals()


def _estimates(quantities: Iterable[Any]) -> Iterator[Estimate]:
    for quantity in quantities:
        if isinstance(quantity, Estimate):
            yield quantity
        elif isinstance(quantity, Mapping):
            yield from _estimates(quantity.values())
        elif isinstance(quantity, _Cells):
            yield from _estimates(cell for row in quantity for cell in row)


def _value(estimate: Estimate) -> float | None:
    try:
        return float(estimate) if math.isfinite(estimate.point) else None
    except NotApplicable:
        return None


def _plain(value: Any) -> Any:
    """As strict JSON can hold it. A user's metric may give numpy's numbers, or heads."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if type(value) in (list, tuple):
        return list(map(_plain, value))
    return value if isinstance(value, int | None) else str(value)


def _each(quantity: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(quantity, Mapping):
        return {str(key): _each(member, function) for key, member in quantity.items()}
    if isinstance(quantity, _Cells):
        return _Cells([function(cell) for cell in row] for row in quantity)
    return function(quantity)
