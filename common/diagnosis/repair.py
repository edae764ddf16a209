"""Where missing units belong, and the circuit with them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..circuits.circuit import OUTPUT, UNASSIGNED, Circuit, Pathway, Role, nodes_of
from ..circuits.files import check_readable_as, to_text, write_circuit
from ..circuits.paths import written_beside
from ..circuits.schema import to_document
from ..errors import InputError
from ..experiment.experiment import Experiment
from ..experiment.inputs import with_flags_in_it
from ..experiment.setup import is_for
from ..files.text import NotWritten
from ..levels.ranking import Kinship
from ..reporter import Reporter
from ..settings import Settings
from ..units.sites import Unit

ADDED = "added"  # the role of what was missing


def kinship_of(experiment: Experiment, unit: Unit) -> Kinship:
    return experiment.ranking.kinship(unit)


def mended(
    experiment: Experiment, added: Sequence[Unit], idle: Collection[Unit], fed: Mapping[Unit, Kinship]
) -> Circuit:
    """Added units act where they were tried. The circuit holds its level and all else that flags have changed."""
    level = experiment.level
    circuit = replace(with_flags_in_it(experiment.circuit, experiment.settings), level=level.name)
    if not is_for(circuit, experiment.model.name):
        circuit = replace(circuit, model=experiment.model.name)  # It is mended for the model that it was tested in.
    if level.errors == "ablate":
        circuit = replace(circuit, errors="ablate")  # which it may have implied by an error term that is now dropped
    name, units = _new_name(circuit), {*experiment.units, *added}.difference(idle)
    circuit, unlisted = level.revised(circuit, units, experiment.graph)
    roles, new_role = list(circuit.roles), Role(name, ()).listing(unlisted)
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
    return next(name for name in (ADDED, *(f"{ADDED}_{n}" for n in range(2, len(taken) + 2))) if name not in taken)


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
    text = to_text(to_document(written_beside(circuit, path)), path)
    try:
        write_circuit(path, text, "--repair")
    except NotWritten as error:
        reporter.show(f"The mended circuit could not be written to {path}, so here it is:\n{text}")
        reporter.broke(error)


def check_repair(path: Path, settings: Settings, _: Collection[str]) -> None:
    check_readable_as(path, "--repair")
    if len(settings.tasks) > 1:
        raise InputError("--repair writes one circuit. Name one task.")
