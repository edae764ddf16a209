"""Search for the witnesses in Halpern and Pearl's definition of an actual cause."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from circuit_assay import Estimate, Experiment, Fill, Site
from circuit_assay.unstable import MOST_UNITS, Member, Role, prepare, sender_of

MOST = 0.5  # A cause must change the answer on more than this share of the prompts.

_MOST_LONE_HEADS = 8
_EVERY_PART_UP_TO = 4  # In a role with more heads, only single heads and all but one are tried.


@dataclass(frozen=True)
class Candidate:
    """A role as a possible cause, with the roles that are held as its witness."""

    role: Role
    held: tuple[Role, ...]
    choosing: Experiment
    scoring: Experiment

    @property
    def witness(self) -> str:
        return " + ".join(role.name for role in self.held) or "none needed"

    @property
    def changed(self) -> Estimate:
        return _changed(self.scoring, self.role, self.held)

    def smaller(self) -> list[str]:
        """Return the smallest part of the role that also changes most answers, on both halves of the prompts."""
        nodes = self.role.members
        parts: list[frozenset[Member]]
        if len(nodes) <= _EVERY_PART_UP_TO:
            parts = [frozenset(part) for size in range(1, len(nodes)) for part in combinations(nodes, size)]
        else:
            parts = [*(frozenset([node]) for node in nodes), *(frozenset(nodes) - {node} for node in nodes)]
        parts = parts if len(nodes) <= MOST_UNITS else []
        for half in (self.choosing, self.scoring):
            rates = [_changed(half, self.role.listing(part), self.held) for part in parts]
            prepare(rates)
            parts = [part for part, rate in zip(parts, rates, strict=True) if rate.point > MOST]
        return list(map(str, self.role.listing(parts[0]).members)) if parts else []


def players(experiment: Experiment) -> Sequence[Role]:
    """Return the possible causes. In a small circuit with no roles, each unit counts as a role."""
    circuit = experiment.circuit
    if not circuit.has_roles and len(members := experiment.level.members(circuit.roles[0])) <= _MOST_LONE_HEADS:
        return [Role(str(member), ()).listing([member]) for member in members]
    return [role.listing(members) for role in experiment.roles if (members := experiment.level.members(role))]


def examine(experiment: Experiment, roles: Sequence[Role]) -> dict[str, Candidate]:
    """Give each role the smallest witness that works or, if none does, the one that comes closest."""
    choosing, scoring = experiment.halves()
    outside = Role(f"other {experiment.level.name}", ())
    rates = {
        role: {held: _changed(choosing, role, held) for held in _witnesses(experiment, role, roles, outside)}
        for role in roles
    }
    prepare(rate for by_witness in rates.values() for rate in by_witness.values())
    cases = {}
    for role, by_witness in rates.items():
        points = np.array([rate.point for rate in by_witness.values()])
        best = np.argmax(points > MOST) if points.max() > MOST else points.argmax()
        cases[role.name] = Candidate(role, list(by_witness)[best], choosing, scoring)
    return cases


def _witnesses(experiment: Experiment, role: Role, roles: Sequence[Role], outside: Role) -> list[tuple[Role, ...]]:
    depth = experiment.level.depth
    later = tuple(r for r in roles if r != role and max(map(depth, r.members)) > min(map(depth, role.members)))
    small = [held for size in range(3) for held in combinations(later, size)]
    return list(dict.fromkeys([*small, later, (outside,), (*later, outside)]))


def _changed(experiment: Experiment, cause: Role, held: Sequence[Role]) -> Estimate:
    """Return the share of right answers that become wrong when the cause is corrupted and these roles are held."""
    clean, level = experiment.clean, experiment.level
    first = min(map(level.depth, cause.members))

    def later(sites: Iterable[Site]) -> Iterator[Site]:
        """Holding what comes before the cause changes nothing, and would only cost time."""
        return (site for site in sites if level.depth(sender_of(site.unit)) >= first)

    run = clean
    if not all(role.members for role in held):  # A role with no members stands for all outside the circuit.
        inside = [Site(member) for role in experiment.circuit.roles for member in level.members(role)]
        outside, spared = level.all_but(inside, experiment.graph)
        run = run.patch(later(outside), clean).patch(later(spared), Fill.KEEP)
    run = run.patch(later(site for role in held for site in role.sites(role.members)), clean)
    run = run.patch(cause.sites(cause.members), experiment.twin)
    return run.score.positive.map(np.logical_not).rate(among=clean.score.positive).map(np.nan_to_num)
