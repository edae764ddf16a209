"""Read the receivers that `--into` names, which are inputs of heads, MLPs, roles or the logits."""

import re
from collections.abc import Iterator, Sequence

from circuit_assay.common.circuits.circuit import OUTPUT, Circuit
from circuit_assay.common.errors import InputError
from circuit_assay.common.files.documents import field_name
from circuit_assay.common.units.graph import LOGITS, Graph, Kind, Node, inputs_of, parse_node


def _named(names: Sequence[str], circuit: Circuit) -> Iterator[tuple[Node, str]]:
    """The default receiver is the logits. A name that has no q, k or v stands for all of the receiver's inputs."""
    roles = {role.name: role.nodes for role in circuit.roles} | {OUTPUT: (LOGITS,)}
    for entry in names or (OUTPUT,):
        match = re.fullmatch(r"(?i)(.+?)(?:\.([qkv]{1,3})|<([qkv])>)?", entry, re.DOTALL)
        assert match is not None
        name, inputs = match[1], (match[2] or match[3] or "").lower()
        try:
            nodes = roles.get(field_name(name)) or (parse_node(name),)
        except InputError as error:
            raise InputError(
                f"--into: '{entry}' is not a head, an MLP or a role with either. Write L9H9.q, MLP8, or one of: "
                f"{', '.join(roles)}. Roles are those of --circuit."
            ) from error
        if inputs and not any(node.kind == Kind.HEAD for node in nodes):
            raise InputError(f"--into: only heads have a q, k or v. Write {name}.")
        yield from ((node, one) for node in nodes for one in inputs_of(node) if not inputs or one in inputs)


def inputs_named(names: Sequence[str], circuit: Circuit, graph: Graph) -> list[tuple[Node, str]]:
    """Return each receiver with the name of its input, and refuse a receiver that the model lacks."""
    inputs = list(dict.fromkeys(_named(names, circuit)))
    for node, _ in set(inputs).difference(graph.inputs):
        raise InputError(f"--into: {graph.why_absent(node, 'the model')}")
    return inputs
