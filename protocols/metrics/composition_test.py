"""Composition of the parts

Heads outside the circuit are corrupted, and so is every edge inside it that no pathway claims. The value is the
faithfulness of what is left.

Establishes: that the parts work when they talk to each other only as claimed.

Does not establish: that the MLPs between them are idle. A value over 1 means that an opposing path was cut.

Source: Machamer, Darden and Craver 2000; Glennan 2002.
"""

from circuit_assay import Experiment, Measurement, NotApplicable, Null, above, main, metric, shown_as
from circuit_assay.unstable import GRAPH_LEVELS


@shown_as("faithfulness")
@metric(
    "composition_test",
    "A05.5",
    passes=above(0.5),
    null=Null(prompts=16),
    also_tests=("edges",),
    levels=GRAPH_LEVELS,
    cost=0.8,
)
def measure(experiment: Experiment) -> Measurement:
    circuit, graph = experiment.circuit, experiment.graph
    if not circuit.is_wired:
        raise NotApplicable("The circuit declares no wiring, so no edge is unclaimed. Add pathways or edges.")
    unclaimed = set(circuit.inner_edges(graph)) - set(circuit.claimed_edges(graph))
    alone = experiment.alone(experiment.sites())
    still_running = () if "edges" in experiment.level.tests else unclaimed.difference(circuit.free)
    wired = experiment.faithfulness(alone.patch(experiment.edge_sites(still_running), experiment.twin))
    return Measurement(
        wired,
        {"faithfulness": experiment.faithfulness(alone), "n_edges_cut": len(unclaimed)},
        lambda: f"With {len(unclaimed)} unclaimed edges cut, the circuit keeps {wired:z.0%} of the effect.",
    )


if __name__ == "__main__":
    main(measure)
