"""The parts of a claim for which a metric gives details: its units or, if those are many, groups of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.measurement import Table
from ..stats.estimates import Estimate
from ..units.graph import EMBED
from ..units.sites import Site, Unit, sender_of
from .phrases import dominant_unit

MOST_UNITS = 200
_STRONGEST = 20

OfSites = Callable[[list[Site]], Estimate]


def by_kind(units: Iterable[Unit]) -> dict[str, list[Unit]]:
    """Heads, MLPs, edges, neurons and features each have a table of their own."""
    kinds = defaultdict(list)
    for unit in units:
        kinds[unit.noun].append(unit)
    return dict(sorted(kinds.items()))


def strongest(experiment: Experiment) -> list[Unit]:
    """Return the claim's units with the largest attributions, at the levels that rank a claim."""
    try:
        scores = experiment.ranking.claim_attributions()
    except NotApplicable:  # the score has no gradient
        return []
    sizes = np.empty(0) if scores is None else np.abs(scores)
    return [experiment.units[index] for index in np.argsort(-sizes, kind="stable")[:_STRONGEST]]


class Parts:
    """Between them the parts hold each of the claim's units once."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, units = experiment, experiment.units
        self._are_groups = len(units) > experiment.level.most_listed
        self.kind = experiment.level.unit
        self._members: Mapping[Any, Sequence[Unit]] = {unit: [unit] for unit in units}
        if self._are_groups:
            self.kind, self._members = "role" if experiment.circuit.has_roles else "layer", self._groups()

    def each(self, measure: OfSites) -> dict[Any, Estimate]:
        return self._of(self._members, measure)

    def tables(self, **columns: OfSites) -> list[Table]:
        """Their runs are not even described until they are needed, which for the null is never."""
        rows = {self.kind: self._members}
        if not self._are_groups:
            rows = {kind: {unit: [unit] for unit in some} for kind, some in by_kind(self._experiment.units).items()}
        tables = [
            Table(kind, **{name: partial(self._of, members, measure) for name, measure in columns.items()})
            for kind, members in rows.items()
        ]
        if self._are_groups and not self._experiment.level.has_few_units:
            name, measure = next(iter(columns.items()))
            tables.append(Table(self._experiment.level.unit, **{name: lambda: self._of(self._strongest, measure)}))
        return tables

    def reading(self, measure: OfSites) -> str:
        """Say which part dominates, and how the details were chosen."""
        text = dominant_unit(self.each(measure), self.kind)
        if self._are_groups:
            level = self._experiment.level
            text += f" The {len(self._experiment.units):,} {level.name} are patched by {self.kind}{level.grouped_with}."
            if self._strongest:
                text += f" Attribution chose {len(self._strongest)} to be patched singly as well."
        return text

    def _of(self, members: Mapping[Any, Sequence[Unit]], measure: OfSites) -> dict[Any, Estimate]:
        return {name: measure(self._experiment.sites(*units)) for name, units in members.items()}

    def _groups(self) -> dict[str, list[Unit]]:
        circuit, level, groups = self._experiment.circuit, self._experiment.level, defaultdict(list)
        roles = {member: role.name for role in reversed(circuit.roles) for member in level.members(role)}
        for unit in self._experiment.units:
            member = sender_of(unit)
            name = "embed" if member == EMBED else roles[member] if circuit.has_roles else f"L{level.layer(member)}"
            groups[name].append(unit)
        return dict(groups)

    @cached_property
    def _strongest(self) -> dict[Unit, list[Unit]]:
        return {unit: [unit] for unit in strongest(self._experiment)}
