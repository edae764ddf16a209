"""Where missing units belong, and the circuit with them."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..circuits.circuit import OUTPUT, UNASSIGNED, Circuit, Pathway, Role, nodes_of
from ..circuits.dictionaries import written_beside
from ..circuits.files import check_readable_as, to_text, write_circuit
from ..circuits.latent_levels import LatentLevel
from ..circuits.levels import EDGES
from ..circuits.schema import to_document
from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.inputs import with_flags_in_it
from ..files.text import NotWritten
from ..methods.profiles import edge_shares
from ..reporter import Reporter
from ..settings import Settings
from ..stats.arithmetic import Array
from ..units.graph import LOGITS, Edge, Node, inputs_of
from ..units.sites import Unit, sender_of

ADDED = "added"  # the role of what was missing
_ALIKE = 0.5  # a cosine


class Kinship(NamedTuple):
    """Among the claimed roles."""

    feeds: str | None = None
    resembles: str | None = None


def kinship_of(experiment: Experiment, unit: Unit) -> Kinship:
    """By the attribution of a node's outgoing edges: which role gets most, and whose edges go to the same inputs."""
    roles = {role.name: role.nodes for role in experiment.circuit.roles if role.nodes}
    receivers = roles | {OUTPUT: (LOGITS,)}
    if isinstance(unit, Edge):
        return Kinship(*(next((name for name, own in receivers.items() if end in own), None) for end in unit[1::-1]))
    with suppress(NotApplicable):
        if isinstance(unit, Node):
            inlets = [
                (name, node, inlet) for name, own in receivers.items() for node in own for inlet in inputs_of(node)
            ]
            own = _sent(experiment, [unit], inlets)
            totals = {name: abs(own[[inlet[0] == name for inlet in inlets]].sum()) for name in receivers}
            likeness = {name: _cosine(own, _sent(experiment, nodes, inlets)) for name, nodes in roles.items()}
            likest = max(likeness, key=likeness.__getitem__)
            resembles = likest if likeness[likest] > _ALIKE and likest != UNASSIGNED else None
            return Kinship(max(totals, key=totals.__getitem__), resembles)
    return Kinship()


def _sent(experiment: Experiment, senders: Sequence[Node], inlets: Sequence[tuple[str, Node, str]]) -> Array:
    graph, shares = experiment.graph, edge_shares(experiment)
    return np.array(
        [
            sum(shares[graph.edge_index(Edge(sender, node, name))] for sender in senders if graph.feeds(sender, node))
            for _, node, name in inlets
        ]
    )


def _cosine(one: Array, other: Array) -> float:
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) or 1))


def mended(
    experiment: Experiment, added: Sequence[Unit], idle: Collection[Unit], fed: Mapping[Unit, Kinship]
) -> Circuit:
    """Added units act where they were tried. The circuit holds its level and all else that flags have changed."""
    level = experiment.level
    circuit = replace(with_flags_in_it(experiment.circuit, experiment.settings), level=level.name)
    if isinstance(level, LatentLevel) and level.ablates_errors:
        circuit = replace(circuit, errors="ablate")  # which it may have implied by an error term that is now dropped
    if level is EDGES:
        edges = {unit for unit in (*experiment.units, *added) if isinstance(unit, Edge) and unit not in idle}
        circuit = replace(circuit, edges=tuple(sorted(edges)), pathways=())
        new, gone = nodes_of(edges) - set(circuit.nodes), set(circuit.nodes) - nodes_of(edges)
        roles = [role.listing(set(role.members) - gone) for role in circuit.roles]
        return _with_roles(circuit, roles, Role(_new_name(circuit), ()).listing(new))
    roles = []
    for role in circuit.roles:
        own = set(level.members(role))
        # An MLP or L3N* stays as it is written, unless one of its neurons goes.
        spelt_out = {member for member in role.members if not level.members(role.listing([member]))} | own
        roles.append(role if own.isdisjoint(idle) else role.listing(spelt_out.difference(idle)))
    new_role = Role(_new_name(circuit), ()).listing(map(sender_of, added))
    feeding = dict.fromkeys(kin.feeds for kin in fed.values() if kin.feeds and circuit.pathways)
    pathways = (*circuit.pathways, *(Pathway(new_role.name, name) for name in feeding if name != new_role.name))
    circuit = _with_roles(replace(circuit, pathways=pathways), roles, new_role)
    # A file claims the nodes that its edges join.
    kept = tuple(edge for edge in circuit.edges if nodes_of([edge]).issubset(circuit.nodes))
    forward = tuple(p for p in circuit.pathways if _leads_forward(p, experiment.with_circuit(circuit)))
    return replace(circuit, edges=kept, pathways=forward)


def _leads_forward(pathway: Pathway, experiment: Experiment) -> bool:
    """Without its idle units, a role may no longer come before the one that it fed."""
    circuit, level = experiment.circuit, experiment.level
    if pathway.receiver == OUTPUT:
        return True
    sender, receiver = circuit.role(pathway.sender), circuit.role(pathway.receiver)
    if not (sender.latents or receiver.latents or circuit.pathway_edges(pathway, experiment.graph)):
        return False
    first, last = ([level.depth(member) for member in level.members(role)] for role in (sender, receiver))
    return not (first and last) or min(first) < max(last)


def _new_name(circuit: Circuit) -> str:
    if not circuit.has_roles and not circuit.labels:
        return UNASSIGNED
    taken = {role.name for role in circuit.roles}
    return next(name for count in range(len(taken) + 1) if (name := ADDED + f"_{count + 1}" * bool(count)) not in taken)


def _with_roles(circuit: Circuit, roles: list[Role], new: Role) -> Circuit:
    if new.name == UNASSIGNED:
        roles, new = [], roles[0].listing([*roles[0].members, *new.members])
    filled = tuple(role for role in (*roles, new) if role.members)
    names = {OUTPUT, *(role.name for role in filled)}
    return replace(
        circuit, roles=filled, pathways=tuple(p for p in circuit.pathways if {p.sender, p.receiver} <= names)
    )


def write(circuit: Circuit, path: Path, reporter: Reporter) -> None:
    """If that fails, the circuit is shown and the diagnosis goes on."""
    text = to_text(to_document(replace(circuit, dictionaries=written_beside(circuit.dictionaries, path))), path)
    try:
        write_circuit(path, text, "--repair")
    except NotWritten as error:
        reporter.show(f"The mended circuit could not be written to {path}, so here it is:\n{text}")
        reporter.broke(error)


def check_repair(path: Path, settings: Settings, _: Collection[str]) -> None:
    check_readable_as(path, "--repair")
    if len(settings.tasks) > 1:
        raise InputError("--repair writes one circuit. Name one task.")
