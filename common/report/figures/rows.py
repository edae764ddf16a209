"""Named values with their intervals, one to a row."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from ...evaluation.results import MetricResult
from ..labels import plain
from .canvas import BLUE, GREY, ORANGE

MOST_ROWS, LONGEST_NAME = 30, 42


class Row(NamedTuple):
    """A value with its name and its interval."""

    name: str
    value: float
    bounds: Sequence[float] | None


def rows_of(result: MetricResult, key: str) -> list[Row]:
    """Return a table's column in its own order; of a long one, the largest rows."""
    values = {row: value for row, value in result.quantities[key].items() if isinstance(value, float)}
    largest = set(sorted(values, key=lambda row: -abs(values[row]))[:MOST_ROWS])
    bounds = result.intervals.get(key, {})
    return [Row(row, value, bounds.get(row)) for row, value in values.items() if row in largest]


def draw_rows(axes: Axes, rows: Sequence[Row], colour: str | None = None, shift: float = 0, fill: str = "") -> None:
    """With no colour given, a row's sign chooses it. A shift makes room for a second value in each row."""
    axes.axvline(0, color=GREY, linewidth=0.8)
    for number, (_, value, bounds) in enumerate(rows):
        own = colour or (BLUE if value >= 0 else ORANGE)
        axes.plot(bounds or [value] * 2, [number + shift] * 2, color=own)
        axes.plot(value, number + shift, "o", color=own, markerfacecolor=fill or own, markersize=4.5)
    axes.set_yticks(range(len(rows)), [plain(row.name, LONGEST_NAME) for row in rows], fontsize=8)
    axes.set_ylim(max(len(rows), 1) - 0.4, -0.6)


def rows_label(result: MetricResult, key: str, what: str) -> str:
    """Title the axis that names the rows, and say if some are left out."""
    count = sum(isinstance(value, float) for value in result.quantities[key].values())
    return f"{what} (the largest {MOST_ROWS} of {count})" if count > MOST_ROWS else what
