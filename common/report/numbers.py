"""Numbers as the terminal and the page show them."""

from collections.abc import Sequence
from typing import Any


def number(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2g}" if 1e-6 < abs(value) < 0.001 else f"{value:z.3f}"
    if isinstance(value, list):
        return "; ".join(map(number, value)) if value and isinstance(value[0], list) else " ".join(map(number, value))
    return "-" if value is None else str(value)


def interval(bounds: Sequence[float] | None) -> str:
    return f"[{number(bounds[0])}, {number(bounds[1])}]" if bounds else ""
