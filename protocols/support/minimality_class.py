"""Prune a circuit to minimal sets of units that are still faithful."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from circuit_assay import Estimate, Experiment, Table
from circuit_assay.common.methods.parts import by_kind
from circuit_assay.common.stats.populations import Items
from circuit_assay.unstable import Sample, Unit, prepare, stack

SUFFICIENT = 0.5

Units = frozenset[Unit]
# A search yields sets, is sent their faithfulness, and ends by returning a minimal set.
_Search = Generator[list[Units], list[float], Units]


def minimal_sets(experiment: Experiment, orders: Sequence[Sequence[Unit]]) -> list[Units]:
    """Prune in each order to a set with F >= 0.5 from which no unit can go. The list is empty if no set suffices."""
    start = frozenset(experiment.units)
    (whole,) = _faithfulness(experiment, [start])
    if whole < SUFFICIENT:
        # Units that work against the answer may hide a sufficient set.
        without = _faithfulness(experiment, [start, *(start - {unit} for unit in sorted(start))])[1:]
        start = frozenset(unit for unit, kept in zip(sorted(start), without, strict=True) if kept <= whole + 1e-6)
        if _faithfulness(experiment, [start])[0] < SUFFICIENT:
            return []
    # The searches advance together, so that their runs share the engine's batches.
    searches = {search: next(search) for search in (_prune(start, order) for order in orders)}
    found = []
    while searches:
        _faithfulness(experiment, [units for asked in searches.values() for units in asked])
        for search, asked in list(searches.items()):
            try:
                searches[search] = search.send(_faithfulness(experiment, asked))
            except StopIteration as end:
                found.append(end.value)
                del searches[search]
    return sorted(set(found), key=sorted)


def share_of_units(needed: Iterable[Estimate], seed: int) -> Estimate:
    """Return the share of units that are needed, with an interval that counts each unit as one trial.

    Other prompts would lead the pruning to other units, which resampling the scores cannot show.
    """
    flags = stack(needed := list(needed))
    trials = Sample(Items(range(len(needed)), seed), lambda: np.sort(flags.point), flags.needs)
    return trials.rate().map(lambda rate, _: rate, flags)  # The share is not applicable if the flags are not.


def unit_tables(losses: Mapping[Unit, Estimate], class_of: Callable[[Unit], str]) -> list[Table]:
    """Make a table for each kind of unit, with each unit's loss and its class."""

    def classes_of(units: list[Unit]) -> dict[Unit, str]:
        return {unit: class_of(unit) for unit in units}

    return [
        Table(kind, loss={unit: losses[unit] for unit in units}, **{"class": partial(classes_of, units)})
        for kind, units in by_kind(losses).items()
    ]


def _prune(units: Units, order: Sequence[Unit]) -> _Search:
    for unit in order:
        if unit in units and (yield [units - {unit}])[0] >= SUFFICIENT:
            units -= {unit}
    # A unit that was needed may no longer be, once a unit that opposed it has gone.
    while True:
        smaller = [units - {unit} for unit in order if unit in units]
        kept = yield smaller
        spare = [subset for subset, value in zip(smaller, kept, strict=True) if value >= SUFFICIENT]
        if not spare:
            return units
        units = spare[0]


def _faithfulness(experiment: Experiment, sets: Sequence[Units]) -> list[float]:
    estimates = [experiment.faithfulness_of(units) for units in sets]
    prepare(estimates)
    return [float(estimate) for estimate in estimates]
