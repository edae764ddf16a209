"""Who feeds it: path patching from every earlier head

Each cell corrupts one head's output only where the receivers read it; all else gets it as it is. The receivers are
`--into`: heads or one input of theirs (L9H9.q), MLPs, a role of the circuit, or the logits. The value is the largest
cell's. It needs no circuit, unless a role is named.

Establishes: which heads act on the score directly through these receivers.

Does not establish: a head's effect on them by way of an MLP or another head. Map the paths into that one next.

Source: Wang et al. 2022; Goldowsky-Dill et al. 2023.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Option, Site, Table, main, metric
from circuit_assay.unstable import (
    LOGITS,
    OUTPUT,
    Circuit,
    Edge,
    Graph,
    InputError,
    Kind,
    Node,
    field_name,
    inputs_of,
    maps,
    parse_node,
)

INTO = Option(
    "The receivers: heads or one input of theirs (L9H9.q), MLPs, roles or logits. [default: logits]",
    fits=lambda names, experiment: _inputs_named(names, experiment.circuit, experiment.graph),
)


@metric("path_map", "M3", headline="largest_effect", null=None, circuit="optional")
def measure(
    experiment: Experiment, into: Annotated[tuple[str, ...], INTO] = (), direction: maps.Direction = None
) -> Measurement:
    graph, direction = experiment.graph, direction or "noise"
    inputs = _inputs_named(into, experiment.circuit, graph)

    def effect(sender: Node) -> Estimate:
        edges = (Edge(sender, receiver, name) for receiver, name in inputs if graph.feeds(sender, receiver))
        return maps.patched(experiment, map(Site, edges), direction)

    effects = {sender: effect(sender) for sender in graph.senders[: max(graph.n_feeding(node) for node, _ in inputs)]}
    heads = {node: effect for node, effect in effects.items() if node.kind == Kind.HEAD}
    if not heads:
        raise NotApplicable(f"No head comes before {', '.join(into)}. Name a receiver in a later layer.")
    experiment.require_gap()
    top = maps.strongest(heads)
    return Measurement(
        next(iter(top.values())),
        {"into": [f"{node}.{name}".removesuffix(".in") for node, name in inputs], "direction": direction},
        lambda: f"The strongest senders are {maps.named_strongest(top)}.",
        tables=[
            Table("head", effect=top),
            Table("sender", effect={n: e for n, e in effects.items() if n not in heads}),
        ],
        grid=maps.grid_of_heads(heads, f"{maps.meaning(direction)}: into {', '.join(into) or 'logits'}"),
    )


def _receivers(names: Sequence[str], circuit: Circuit) -> Iterator[tuple[Node, str]]:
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


def _inputs_named(names: Sequence[str], circuit: Circuit, graph: Graph) -> list[tuple[Node, str]]:
    """Return each receiver with the name of its input, and refuse a receiver that the model lacks."""
    inputs = list(dict.fromkeys(_receivers(names, circuit)))
    for node, _ in set(inputs).difference(graph.inputs):
        raise InputError(f"--into: {graph.why_absent(node, 'the model')}")
    return inputs


if __name__ == "__main__":
    main(measure)
