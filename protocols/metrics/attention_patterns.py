"""Where heads look

The mean attention from each labelled position to each that it sees, for the heads of `--heads` or the circuit, or else
for all. The result also holds the whole patterns of two single prompts. The value is the strongest attention to another
token than the head's own or the first, where heads rest when they have nothing to do. It needs no circuit.

Establishes: which tokens a head reads on these prompts.

Does not establish: that what it reads matters. Patch the head to see that.

Source: Wang et al. 2022.
"""

from collections.abc import Sequence
from itertools import product

from circuit_assay import Estimate, Experiment, Grid, Measurement, NotApplicable, Table, main, metric, shown_as
from circuit_assay.unstable import START, Node, maps, operations

SINGLE_HEADS = 4
_SINGLE_PROMPTS, _SINGLE_TOKENS = 2, 32


@shown_as(figures="figures.heads:attention")
@metric("attention_patterns", "M4", headline="strongest_attention", null=None, circuit="optional")
def measure(experiment: Experiment) -> Measurement:
    heads = _attending_heads(experiment)
    positions, links = _links_of(experiment)
    firsts = {label for label in positions if not any(e.clean.position(label) for e in experiment.examples)}
    names = [f"{query}→{key}" for query, key in links]
    telling = [column for column, (query, key) in enumerate(links) if key != query and key not in firsts]
    if not telling:
        raise NotApplicable("The prompts have only one position in common. Label some, with columns position:LABEL.")
    every = _mean_attention(experiment, heads, links)
    chosen = {head: every[row] for row, head in enumerate(heads)}
    main_link = {head: telling[means.point[telling].argmax()] for head, means in chosen.items()}
    top = maps.strongest({head: chosen[head][main_link[head]] for head in heads}, count=40)
    first, shown = next(iter(top)), list(top)[:SINGLE_HEADS]
    return Measurement(
        top[first].within(0, 1),
        reading=lambda: f"{first} attends most to one place: {top[first]:.0%}, at {names[main_link[first]]}.",
        tables=[Table("head", attention=top, link={head: names[main_link[head]] for head in top})],
        grid=Grid(
            ("head", "query→key"),
            heads,
            names,
            [[means[column] for column in range(len(links))] for means in chosen.values()],
            "mean attention",
            {"positions": positions, **_single_patterns(experiment, shown)},
        ),
    )


def _attending_heads(experiment: Experiment) -> list[Node]:
    """Return those of the circuit's heads, or else of the model's, that have an attention pattern."""
    heads = experiment.circuit.heads or experiment.graph.heads
    if not (attending := list(filter(experiment.graph.attends, heads))):
        experiment.graph.require_attention(heads)
    return attending


def _links_of(experiment: Experiment) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the positions, starting with the first token, and each pair of a query and a key that it can see."""
    examples, labels = experiment.examples, operations.attention_positions(experiment)
    if experiment.model.interface.labels:  # a classifier is read at its first token
        labels = [experiment.prompts.scored_at, *labels]
    indices = {label: [example.clean.position(label) or 0 for example in examples] for label in (START, *labels)}
    links = [
        (query, key)
        for query, key in product(labels, indices)
        if any(experiment.model.first_felt(back) <= own for own, back in zip(indices[query], indices[key], strict=True))
    ]
    return list(indices), links


def _mean_attention(experiment: Experiment, heads: Sequence[Node], links: Sequence[tuple[str, str]]) -> Estimate:
    """Return the mean attention, with a row for each head and a column for each link."""
    from circuit_assay.protocols.support.readings import attention

    columns = list(map(experiment.graph.heads.index, heads))
    weights = experiment.selection.read(attention, tuple(links))
    return weights.map(lambda values: values[..., columns].swapaxes(1, 2)).mean()


def _single_patterns(experiment: Experiment, heads: list[Node]) -> dict[str, object]:
    """Return these heads' whole patterns on the first prompts, under the names that the figures read."""
    from circuit_assay.protocols.support.readings import whole_patterns

    singles = whole_patterns(experiment.engine, experiment.distinct.rows[:_SINGLE_PROMPTS], heads, _SINGLE_TOKENS)
    return {
        "single_heads": heads,
        "single_tokens": [[experiment.prompts.decode([token]) for token in tokens] for tokens, _ in singles],
        "single_patterns": [patterns.round(3) for _, patterns in singles],
    }


if __name__ == "__main__":
    main(measure)
