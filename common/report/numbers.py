"""Numbers as the terminal and the page show them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ..evaluation.results import MetricResult
from ..units.directions import STREAM

_NAMED = 5  # of a long list


def number(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2g}" if 1e-6 < abs(value) < 0.001 else f"{value:z.3f}"
    if isinstance(value, list):
        return "; ".join(map(number, value)) if value and isinstance(value[0], list) else " ".join(map(number, value))
    return "-" if value is None else str(value)


def value_of(result: MetricResult) -> str:
    """With enough digits to show on which side of its threshold it lies."""
    value, digits = result.value, 3
    if value is None or round(value, digits) != result.threshold or round(value, 9) == result.threshold:
        return number(value)
    while round(value, digits) == result.threshold:
        digits += 1
    return f"{value:.{digits}f}"


def shown(value: float, ci: Sequence[float] | None = None, threshold: float | None = None) -> str:
    """Give two decimals, or more if the value is small, or if an end of the interval would look like the threshold."""
    largest = max(map(abs, (value, *(ci or ()))))
    digits = 2 if largest >= 0.005 or largest < 1e-6 else 1 - math.floor(math.log10(largest))
    digits += any(round(end, digits) == threshold != round(end, digits + 1) for end in ci or ())
    return f"{value:z.{digits}f}" + (f" [{ci[0]:z.{digits}f}, {ci[1]:z.{digits}f}]" if ci else "")


def interval(bounds: Sequence[float] | None) -> str:
    return f"[{number(bounds[0])}, {number(bounds[1])}]" if bounds else ""


def about_dictionaries(result: MetricResult) -> str:
    if result.whole_vector is not None:
        share = f"{result.whole_vector:z.2f} {interval(result.whole_vector_ci)}".strip()
        return f"The whole vector at the claim's sites carries {share} of the gap."
    if (found := result.dictionaries) is None:
        return ""
    fits = (
        f"{name} {'-' if fit.explained_variance is None else format(fit.explained_variance, 'z.0%')}"
        for name, fit in found.by_name.items()
    )
    errors = "are units" if found.errors == "ablate" else "keep running"
    if found.error_share is not None:
        errors += f", and carry {found.error_share:z.2f} {interval(found.error_share_ci)} of the gap"
    return f"Explained variance: {', '.join(fits)}. The error terms {errors}."


def level_of(result: MetricResult) -> str:
    free = f" with {' '.join(result.free)} free" if result.free else ""
    count = f"{result.units_claimed[0]:,} " if result.units_claimed else ""
    units = "direction" if (count, result.level) == ("1 ", "directions") else result.level
    return f"tested as {count}{units}{about_directions(result)}{free}"


def about_directions(result: MetricResult) -> str:
    """Name the arrays, ranks and layers of a claim of directions, in brackets that follow their number."""
    parts = []
    for file in dict.fromkeys(one.file for one in result.directions):
        own = [one for one in result.directions if one.file == file]
        arrays = list(dict.fromkeys(one.array for one in own if one.array))
        source = [f"{PurePath(file).name}{f': {listed(arrays)}' if arrays else ''}"] if file else []
        ranks, layers = _numbers("rank", {one.rank for one in own}), _numbers("layer", {one.layer for one in own})
        parts.append(", ".join([*source, ranks, "the whole stream" if own[0].hook == STREAM else layers]))
    return f" ({'; '.join(parts)})" if parts else ""


def _numbers(noun: str, numbers: set[int]) -> str:
    low, *others = ordered = sorted(numbers)
    if len(others) > 1 and others[-1] == low + len(others):
        return f"{noun}s {low} to {others[-1]}"
    return f"{noun}{'s' * bool(others)} {', '.join(map(str, ordered))}"


def subject_of(result: MetricResult, config: Mapping[str, Any], most: int = 0) -> str:
    """Name the model, the prompts and the claim that a result is about. Later looks took up to `most` prompts."""
    model = f"{result.model} at revision {config['revision']}" if config.get("revision") else result.model
    prompts = "1 prompt" if result.n_prompts == 1 else f"{result.n_prompts} prompts"
    if most > result.n_prompts:
        prompts = f"{result.n_prompts} to {most} prompts"
    elif rows := rows_taken(config):
        prompts = f"{rows} prompts" if result.n_prompts == config["n_prompts"] else f"{prompts} from {rows} rows"
    claim = [f"circuit {result.circuit} at {result.positions} positions", level_of(result)] if result.circuit else []
    return ", ".join([model, result.task, prompts, *claim])


def rows_taken(config: Mapping[str, Any]) -> str:
    """Say which of a file's rows were used, if --n-prompts left some out."""
    taken, every = config.get("n_prompts"), config.get("n_rows")
    return f"the first {taken} of {every}" if taken and every and taken < every else ""


def listed(names: Sequence[str]) -> str:
    shown = [*names[:_NAMED], f"{len(names) - _NAMED} more"] if len(names) > _NAMED + 3 else list(names)
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
