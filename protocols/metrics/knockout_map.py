"""Attention knockout by layer and key

In a `--window` of layers, no head can attend from `--query` to any token of one key. The keys are the prompts' labels,
the unlabelled tokens and the query itself, each in turn. A cell is the share of the gap that is lost, by the window's
middle layer, and the value is the largest cell's. It needs no circuit.

Establishes: in which layers the query must read which tokens directly.

Does not establish: that a key with no effect is unused. Its content may arrive through other tokens, or in layers
outside the window.

Source: Geva et al. 2023.
"""

from typing import Annotated

from circuit_assay import Estimate, Experiment, Grid, Measurement, NotApplicable, Option, Table, main, metric, shown_as
from circuit_assay.unstable import blocking, maps

WINDOW = Option("How many neighbouring layers are blocked together.", within=(1, 1000))


@shown_as(figures="figures.knockout:by_layer")
@metric("knockout_map", "K2", headline="largest_effect", null=None, circuit="unused")
def measure(experiment: Experiment, query: blocking.Query = None, window: Annotated[int, WINDOW] = 5) -> Measurement:
    graph, query = experiment.graph, blocking.query_of(experiment, query)
    if not any(map(graph.attends, graph.heads)):
        raise NotApplicable(f"{experiment.model.name} has no attention to block. Use patching_map.")
    every = (blocking.Route(query, key) for key in blocking.keys_for(experiment, [query]))
    if not (routes := [route for route in every if not blocking.why_not(experiment, route)]):
        raise NotApplicable(blocking.why_not(experiment, blocking.Route(query, query)))
    experiment.require_gap()

    def cell(layer: int, route: blocking.Route) -> Estimate | None:
        around = maps.window_around(experiment, layer, window)
        heads = [head for head in graph.heads if head.layer in around and graph.attends(head)]
        return blocking.lost(experiment, [blocking.Block("", heads, [route])]) if heads else None

    layers = range(graph.n_layers)
    columns = {route.key: [cell(layer, route) for layer in layers] for route in routes}
    refused = blocking.refused({key: [one for one in own if one is not None] for key, own in columns.items()})
    if not (columns := {key: own for key, own in columns.items() if key not in refused}):
        raise NotApplicable(f"No key can be blocked. {refused[routes[0].key]}")
    cells = {f"{key} around L{layer}": own[layer] for layer in layers for key, own in columns.items()}
    top = maps.strongest({name: one for name, one in cells.items() if one is not None})
    warnings = [*blocking.doubts(experiment, (route for route in routes if route.key in columns)), *refused.values()]
    if not all(map(graph.attends, graph.heads)):
        warnings.append("The model's recurrent or convolutional mixers cannot be blocked, and still read every key.")
    return Measurement(
        next(iter(top.values())),
        {"query": query, "window": window, "gap": experiment.gap},
        lambda: f"The strongest blocks of attention from {query} are those to {maps.named_strongest(top)}.",
        warnings=warnings,
        tables=[Table("cell", effect=top)],
        grid=Grid(
            ("layer", "key"),
            layers,
            list(columns),
            list(zip(*columns.values(), strict=True)),
            f"share of the gap lost: attention from {query} blocked in {window} layer{'s' * (window > 1)}",
        ),
    )


if __name__ == "__main__":
    main(measure)
