"""Reaches a protocol's verdict, exactly as the full run would, with only the work that it hangs on."""

from collections.abc import Callable
from dataclasses import replace

from ..metric import Metric, Protocol
from ..results import MetricResult
from ..verdicts import judged
from .cache import Entry

_OF_CLAIM = {"model", "task", "n_prompts", "circuit", "positions", "level", "heads_claimed", "units_claimed", "free"}
_OF_CLAIM |= {"directions"}


def needed_entries(protocol: Protocol, entry_of: Callable[[Metric], Entry]) -> list[Entry]:
    """Return an entry for each row of the protocol's table, of which some may be skipped.

    Values come first, from cheap to costly, and the first that fails settles the verdict. Random circuits matter only
    if all pass. Each metric then only opens its null, and the joint test drops a circuit once it is worse.
    """
    tested = [(row, metric, bar) for row, (metric, bar) in enumerate(protocol.table) if bar]
    found: dict[int, Entry] = {}
    outcomes, why = set(), "It has no threshold, so the verdict does not need it."
    for row, metric, bar in sorted(tested, key=lambda test: test[1].cost):
        found[row] = entry_of(_brief(metric, with_null=False))
        if (outcome := judged(found[row].result, bar).outcome) == "fail":
            why = f"{metric.name} fails, which settles the verdict."
            break
        outcomes |= set() if found[row].result.by_construction else {outcome}
    else:
        if outcomes == {"pass"}:
            found = {row: entry_of(_brief(metric, with_null=True)) for row, metric, _ in tested}
    known = next(iter(found.values()))
    return [found.get(row) or _skipped(metric, known, why) for row, (metric, _) in enumerate(protocol.table)]


def without_opened_null(result: MetricResult) -> MetricResult:
    """A null that was only opened for the joint test gives no p-value of the metric's own."""
    return result.model_copy(update={"null": None}) if result.null and not result.null.subtracted else result


def _brief(metric: Metric, with_null: bool) -> Metric:
    if metric.null is None or metric.null.subtracted:  # the value itself then needs the whole null
        return replace(metric, value_only=True)
    return replace(metric, value_only=True, null=metric.null if with_null else None, only_opens_null=with_null)


def _skipped(metric: Metric, known: Entry, why: str) -> Entry:
    result = metric.result(outcome="skipped", reason=why, **known.result.model_dump(include=_OF_CLAIM))
    return known.model_copy(update={"result": result})
