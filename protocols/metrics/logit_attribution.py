"""Who writes the answer: direct effects and the logit lens

What each head and MLP writes is read straight through the final norm, with its scale frozen, and the unembedding. With
the embedding, the biases and the softmax's normaliser these parts add up to the score, and their sum is the value. The
lens is the score that the stream would give if the model stopped after each layer. It needs no circuit.

Establishes: which parts put the answer into the stream, or work against it, and from which layer on it can be read.

Does not establish: that they cause it. A part that acts through later ones shows nothing here, and a direct effect may
be made up for when the part is removed.

Source: Elhage et al. 2021; nostalgebraist 2020.
"""

from circuit_assay import Estimate, Experiment, Measurement, Table, main, metric, shown_as
from circuit_assay.unstable import EMBED, Kind, Run, direct_effects, maps


@shown_as("sum of the direct effects", figures="figures.heads:direct_effects")
@metric("logit_attribution", "M2", headline="total", null=None, circuit="unused")
def measure(experiment: Experiment) -> Measurement:
    graph, parts = experiment.graph, direct_effects(experiment)
    means = parts.mean()
    direct = {node: means[column] for column, node in enumerate(graph.senders)}
    heads = {node: direct[node] for node in graph.heads}

    def summed(kind: Kind) -> object:
        columns = [column for column, node in enumerate(graph.senders) if node.kind == kind]
        return parts.map(lambda values: values[:, columns].sum(1))

    runs = {"lens": experiment.clean} | ({"twin_lens": experiment.twin} if experiment.prompts.has_twins else {})
    lenses = {key: _lens_scores(run) for key, run in runs.items()}
    after = list(enumerate(["embed", *map(str, range(graph.n_layers))]))
    return Measurement(
        parts.map(lambda values: values.sum(1)).mean(),
        {
            "score": experiment.clean.score,
            "heads": summed(Kind.HEAD),
            "mlps": summed(Kind.MLP),
            "embedding": direct[EMBED],
            "biases": means[-2],
            "normaliser": means[-1],
        },
        lambda: f"The largest direct effects are those of {maps.named_strongest(direct)}.",
        tables=[
            Table("head", direct=maps.strongest(heads)),
            *([Table("mlp", direct={node: direct[node] for node in graph.mlps})] if graph.mlps else []),
            Table("layer", **{key: {name: lens[n] for n, name in after} for key, lens in lenses.items()}),
        ],
        grid=maps.grid_of_heads(heads, "direct effect on the score", graph.n_layers),
    )


def _lens_scores(run: Run) -> Estimate:
    """Return the mean score that an unpatched run's stream gives after the embedding and after each layer."""
    from circuit_assay.protocols.support.readings import logit_lens

    return run.selection.read(logit_lens, run.source).mean()


if __name__ == "__main__":
    main(measure)
