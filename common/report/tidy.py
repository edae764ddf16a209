"""Results as tidy CSV: one number in each row."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..evaluation.results import MetricResult
from ..evaluation.scripts import built_in_metric
from .groups import USUAL_ABLATION, ResultGroup

_IDENTITY = ("model", "revision", "task", "circuit", "seed")
TIDY_COLUMNS = (
    *(*_IDENTITY, "protocol", "metric", "quantity", "item", "value", "ci_low", "ci_high", "n_prompts"),
    *("null_mean", "null_p95", "p_value", "comparison", "threshold", "outcome", "reason", "level"),
    *("score", "ablation"),
)


def to_csv(groups: Sequence[ResultGroup], details: bool = True) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, TIDY_COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in tidy_rows(groups, details))
    return text.getvalue()


def tidy_rows(groups: Sequence[ResultGroup], details: bool) -> Iterator[dict[str, Any]]:
    for group in groups:
        for result in group.results:
            identity = group.identity | {"ablation": _ablation_of(result, group)}
            yield from (identity | row for row in _rows(result, details))
        for protocol in group.protocols:
            row = protocol.model_dump(include={"protocol", "p_value", "reason"})
            yield group.identity | row | {"quantity": "verdict", "outcome": protocol.verdict}


def _ablation_of(result: MetricResult, group: ResultGroup) -> str:
    """It is empty for a built-in metric that takes none."""
    if not (metric := built_in_metric(result.metric)):
        return group.identity["ablation"]
    takes_one = any(keyword.name == "ablation" for keyword in metric.keywords)
    return (group.identity["ablation"] or USUAL_ABLATION) if takes_one else ""


def _rows(result: MetricResult, details: bool) -> Iterator[dict[str, Any]]:
    shared = result.model_dump(include={"task", "protocol", "metric", "n_prompts"})
    null = result.null and {"null_mean": result.null.mean, "null_p95": result.null.p95, "p_value": result.null.p_value}
    judgement = result.model_dump(include={"comparison", "threshold", "outcome", "reason"})
    yield shared | _cell(result.headline, "", result.value, result.ci) | (null or {}) | judgement
    if details and (found := result.dictionaries):
        yield shared | _cell("error_share", "", found.error_share, found.error_share_ci)
        yield from (
            shared | _cell("explained_variance", n, f.explained_variance, None) for n, f in found.by_name.items()
        )
    for name, quantity in result.quantities.items() if details else ():
        bounds = result.intervals.get(name)
        if (place := result.layout.get(name)) and place.in_grid:
            yield from (shared | cell for cell in _cells(result) if place.axes)
        elif isinstance(quantity, Mapping):
            yield from (shared | _cell(name, item, value, (bounds or {}).get(item)) for item, value in quantity.items())
        elif name != result.headline:
            yield shared | _cell(name, "", quantity, bounds)


def _cells(result: MetricResult) -> Iterator[dict[str, Any]]:
    found = result.quantities
    for row, values, bounds in zip(found["rows"], found["values"], result.intervals["values"], strict=True):
        for column, value, own in zip(found["columns"], values, bounds, strict=True):
            yield _cell("values", f"{row} {column}", value, own)
    for row, values, band in zip(found["rows"], found["values"], result.band or (), strict=False):
        for column, value, own in zip(found["columns"], values, band, strict=True):
            yield _cell("band", f"{row} {column}", value, own)


def _cell(quantity: str, item: str, value: Any, bounds: Sequence[float] | None) -> dict[str, Any]:
    low, high = bounds or (None, None)
    value = " ".join(map(str, value)) if isinstance(value, list) else value
    return {"quantity": quantity, "item": item, "value": value, "ci_low": low, "ci_high": high}


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_formula else value
