"""Proposes roles for a list of heads. They are guesses from some prompts, for the protocols to test on others.

1. Heads that act at one position, feed the same kind of input and attend alike make a role (`profiles`). Those of
   groups with little effect are put together.
2. A role keeps its position unless the circuit loses much of its faithfulness by it.
3. It gets the rules that most of its heads follow better than outside heads do.
4. It carries the variables whose change in a donor matters.
5. A pathway is claimed where the edges between two roles have a notable share of the gap.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from ..circuits.circuit import OUTPUT, Circuit, Pathway, Role
from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..stats.estimates import prepare
from ..tasks.task import TEMPLATE
from ..units.graph import QKV, Node
from .operations import ANSWER, above_outsiders, rule_scores
from .profiles import Profile, edge_shares, profiles_of

_UNLIKE = 0.45  # the cosine distance at which two groups of heads attend differently
_LEAST_ATTENTION = 0.1
_ATTENDED = 0.75  # a rule names the positions that get this much of the attention, the first token's aside
_COST_OF_POSITIONS = 0.05  # in faithfulness
_NOTABLE = 0.05  # of the gap
_MINOR = 0.25  # of the largest among a role's variables, or a pathway's inputs
_MINOR_ROLE = "minor"


def with_roles(experiment: Experiment) -> Circuit:
    profiles = profiles_of(experiment)
    groups = {heads: sum(profiles[head].size for head in heads) for heads in _groups(profiles)}
    major = sorted(heads for heads, size in groups.items() if size >= min(_NOTABLE, max(groups.values())))
    roles = [_role(heads, [profiles[head] for head in heads]) for heads in major]
    if minor := sorted(set(profiles).difference(*major)):
        roles.append(Role(_MINOR_ROLE, tuple(minor), proposed=True))
    circuit = replace(experiment.circuit, roles=tuple(roles), edges=(), level="heads")
    circuit = replace(circuit, roles=tuple(_followed(experiment.with_circuit(circuit), role) for role in roles))
    circuit = _placed(experiment, circuit)
    roles, taken = [], Counter[str]()
    for role in circuit.roles:
        taken[name := role.name or _name(role, profiles[role.heads[0]])] += 1
        name += f"_{taken[name]}" if taken[name] > 1 else ""
        roles.append(replace(role, name=name, variables=_carried(experiment, role)))
    circuit = replace(circuit, roles=tuple(roles))
    return replace(circuit, pathways=tuple(_pathways(experiment, circuit)))


def _groups(profiles: dict[Node, Profile]) -> Iterator[tuple[Node, ...]]:
    from scipy.cluster.hierarchy import fclusterdata

    alike = defaultdict(list)
    for head, profile in profiles.items():
        alike[profile.at, profile.outlet, profile.helps].append(head)
    for heads in alike.values():
        # With a constant beside them, heads that attend to no label at all are alike too.
        rows = [[*profiles[head].attention.values(), _LEAST_ATTENTION / 2] for head in heads]
        numbers = fclusterdata(rows, _UNLIKE, "distance", "cosine", method="average") if heads[1:] else [1]
        for number in set(numbers):
            yield tuple(head for head, own in zip(heads, numbers, strict=True) if own == number)


def _role(heads: tuple[Node, ...], profiles: Sequence[Profile]) -> Role:
    first = profiles[0]
    means = Counter({key: np.mean([profile.attention[key] for profile in profiles]) for key in first.attention})
    keys: list[str] = []
    for key, share in means.most_common(3):
        if share >= _LEAST_ATTENTION and sum(means[one] for one in keys) < _ATTENDED * means.total():
            keys.append(key)
    writes = first.outlet == "logits"
    return Role(
        "",  # until its rules and position are settled
        heads,
        positions=(first.at,) if first.at else (),
        attends_to=tuple(keys) if first.at else (),
        copies=ANSWER if writes and first.helps else None,
        suppresses=ANSWER if writes and not first.helps else None,
        proposed=True,
    )


def _name(role: Role, profile: Profile) -> str:
    """It says what was seen, and no more."""
    if profile.outlet == "logits":
        words = ["writes" if profile.helps else "opposes", "answer", *(f"from_{key}" for key in role.attends_to[:1])]
    else:
        words = [f"reads_{role.attends_to[0]}" if role.attends_to else "acts"]
        words += [f"at_{role.positions[0]}" if role.positions else "anywhere"]
        words += ["for_queries"] * (profile.outlet == "queries") + ["against"] * (not profile.helps)
    return "_".join(words).replace("-", "_minus_").replace("+", "_plus_").replace(".", "_")


def _followed(experiment: Experiment, role: Role) -> Role:
    """Without the rules that half of its heads or more do not follow."""
    kept = set()
    for only in (replace(role, copies=None, suppresses=None), replace(role, attends_to=())):
        with suppress(NotApplicable):  # the prompts may have no answers
            for name, sample in rule_scores(experiment, only).items():
                margins = [margin.point for margin in above_outsiders(experiment, sample.mean(), role).values()]
                kept |= {name} if np.median(margins) > 0 else set()
    return replace(
        role,
        attends_to=role.attends_to if "attention" in kept else (),
        copies=role.copies if "copying" in kept else None,
        suppresses=role.suppresses if "suppression" in kept else None,
    )


def _placed(experiment: Experiment, circuit: Circuit) -> Circuit:
    """Frees one role after another from its position, the one that gains most first."""

    def kept(circuits: Sequence[Circuit]) -> list[float]:
        estimates = [experiment.with_circuit(one).faithfulness_of(one.heads) for one in circuits]
        prepare(estimates)
        return list(map(float, estimates))

    def freed(role: Role) -> Circuit:
        # Its attention was seen from that position, and would now be judged from the scored one.
        is_scored = role.positions == (experiment.prompts.scored_at,)
        own = replace(role, positions=(), attends_to=role.attends_to if is_scored else ())
        return replace(circuit, roles=tuple(own if other == role else other for other in circuit.roles))

    best, now = kept([circuit.everywhere(), circuit])
    while now < best - _COST_OF_POSITIONS:
        options = [freed(role) for role in circuit.roles if role.positions]
        now, circuit = max(zip(kept(options), options, strict=True), key=lambda option: option[0])
    return circuit


def _carried(experiment: Experiment, role: Role) -> tuple[str, ...]:
    """A donor that differs from the prompt in just one variable shows whether the role's output holds it."""
    names = sorted(set.intersection(*(set(example.variables) for example in experiment.examples)) - {TEMPLATE})
    changes = {}
    for name in names:
        with suppress(NotApplicable):  # no prompt differs in it alone, as when only the twin shows it
            changes[name] = experiment.noising(role.sites(), experiment.random_donor(set(names) - {name})).mean_absolute
    prepare(changes.values())
    sizes = {name: float(change) for name, change in changes.items()}
    carried = sorted((name for name in sizes if sizes[name] >= _MINOR * max(sizes.values())), key=sizes.__getitem__)
    while carried[1:]:
        with suppress(NotApplicable):  # scrubbing needs another prompt that agrees on them all
            experiment.random_donor(carried)
            break
        carried.pop(0)
    return tuple(reversed(carried))


def _pathways(experiment: Experiment, circuit: Circuit) -> Iterator[Pathway]:
    graph, shares = experiment.graph, edge_shares(experiment)

    def size(pathway: Pathway) -> float:
        return abs(float(shares[list(map(graph.edge_index, circuit.pathway_edges(pathway, graph)))].sum()))

    names = [role.name for role in circuit.roles]
    by_input = {pair: {one: size(Pathway(*pair, (one,))) for one in QKV} for pair in product(names, names)}
    totals = {pair: sum(sizes.values()) for pair, sizes in by_input.items()}
    strongest = max((total for (sender, receiver), total in totals.items() if sender != receiver), default=0)
    for pair, sizes in by_input.items():
        if totals[pair] > 1e-6 and totals[pair] >= min(_NOTABLE, strongest or _NOTABLE):
            yield Pathway(*pair, tuple(one for one in QKV if sizes[one] >= _MINOR * max(sizes.values())))
    direct = {role.name: size(Pathway(role.name, OUTPUT)) for role in circuit.roles}
    yield from (Pathway(name, OUTPUT) for name, own in direct.items() if own >= min(_NOTABLE, max(direct.values())))
