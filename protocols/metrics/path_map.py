"""Who feeds it: path patching from every earlier head

Each cell corrupts one head's output only where the receivers read it; all else gets it as it is. The receivers are
`--into`: heads or one input of theirs (L9H9.q), MLPs, a role of the circuit, or the logits. The value is the largest
cell's. It needs no circuit, unless a role is named.

Establishes: which heads act on the score directly through these receivers.

Does not establish: a head's effect on them by way of an MLP or another head. Map the paths into that one next.

Source: Wang et al. 2022; Goldowsky-Dill et al. 2023.
"""

from typing import Annotated

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Option, Site, Table, main, metric
from circuit_assay.protocols.support.path_map import inputs_named
from circuit_assay.unstable import Edge, Kind, Node, maps

INTO = Option(
    "The receivers: heads or one input of theirs (L9H9.q), MLPs, roles or logits. [default: logits]",
    fits=lambda names, experiment: inputs_named(names, experiment.circuit, experiment.graph),
)


@metric("path_map", "M3", headline="largest_effect", null=None, circuit="optional")
def measure(
    experiment: Experiment, into: Annotated[tuple[str, ...], INTO] = (), direction: maps.Direction = None
) -> Measurement:
    graph, direction = experiment.graph, direction or "noise"
    inputs = inputs_named(into, experiment.circuit, graph)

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


if __name__ == "__main__":
    main(measure)
