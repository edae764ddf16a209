"""Association: the model does the task

The value is the task's score on the prompts. Beside it stands the circuit's direct logit attribution: the part of the
score that its outputs write, with the final norm's scale frozen, so that the parts of the whole model add up to the
score. Under --score logprob or kl, which are never above 0, or a score of your own, it is the logit difference to the
wrong answer or, if there is none, to the best other token.

Establishes: that there is a behaviour to explain. It is a precondition.

Does not establish: anything causal about the circuit.

Source: Pearl and Mackenzie 2018, the first rung; Elhage et al. 2021.
"""

from contextlib import suppress

from circuit_assay import Effect, Experiment, Measurement, NotApplicable, Table, above, main, metric, shown_as
from circuit_assay.unstable import Node, direct_effects


@shown_as("the task's score", rows="direct effect on the score")
@metric("logit_diff", "A01.1", passes=above(0), null=None, cost=0.1)
def measure(experiment: Experiment) -> Measurement:
    experiment = experiment.contrasted
    clean, nodes = experiment.clean.score, experiment.level.direct_writers(experiment.circuit, experiment.graph)
    parts, accuracy = direct_effects(experiment), clean.positive.rate()

    def direct(*chosen: Node) -> Effect:
        columns = list(map(experiment.graph.senders.index, chosen))
        return Effect(clean, clean - parts.map(lambda values: values[:, columns].sum(1)))

    quantities: dict[str, object] = {"accuracy": accuracy, "twin_score": experiment.twin.score.mean()}
    tables = []
    with suppress(NotApplicable):
        if nodes is not None:
            float(whole := direct(*nodes))
            quantities["direct_logit_attribution"] = whole
            tables = [Table("head", direct={node: direct(node) for node in nodes})]
    return Measurement(
        clean.mean(),
        quantities,
        tables=tables,
        reading=lambda: f"The model prefers the right answer on {accuracy:z.0%} of prompts.",
    )


if __name__ == "__main__":
    main(measure)
