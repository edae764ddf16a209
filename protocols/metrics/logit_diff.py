"""Association: the model does the task

The value is the task's score on the prompts. Beside it stands the circuit's direct logit attribution: the score that
is lost when the logits alone stop reading the circuit's outputs.

Establishes: that there is a behaviour to explain. It is a precondition.

Does not establish: anything causal about the circuit.

Source: Pearl and Mackenzie 2018, the first rung; Elhage et al. 2021.
"""

from contextlib import suppress

from common import Experiment, Fill, Measurement, NotApplicable, above, main, metric
from common.circuits.circuit import Site
from common.circuits.graph import LOGITS, Edge


@metric("logit_diff", "A01.1", passes=above(0), null=None)
def measure(experiment: Experiment) -> Measurement:
    clean = experiment.clean
    score, accuracy = clean.score.mean(), clean.score.positive.rate()
    quantities: dict[str, object] = {"accuracy": accuracy, "twin_score": experiment.corrupt.score.mean()}
    with suppress(NotApplicable):
        experiment.lab.model.require_edges()
        direct = {node: Site(Edge(node, LOGITS)) for node in experiment.circuit.nodes}
        quantities["direct_logit_attribution"] = clean - clean.patch(direct.values(), Fill.ZERO)
        quantities["direct_per_head"] = {node: clean - clean.patch([site], Fill.ZERO) for node, site in direct.items()}
    return Measurement(
        score, quantities, lambda: f"The model prefers the right answer on {float(accuracy):.0%} of prompts."
    )


if __name__ == "__main__":
    main(measure)
