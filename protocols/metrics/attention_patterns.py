"""Where heads look

The mean attention from each labelled position to each earlier one, for the heads of `--heads` or the circuit, or else
for all. The result also holds the whole patterns of two single prompts. The value is the strongest attention to another
token than the head's own or the first, where heads rest when they have nothing to do. It needs no circuit.

Establishes: which tokens a head reads on these prompts.

Does not establish: that what it reads matters. Patch the head to see that.

Source: Wang et al. 2022.
"""

from itertools import product

from circuit_assay import Experiment, Measurement, NotApplicable, Table, main, metric
from circuit_assay.common.experiment.measurement import Grid
from circuit_assay.common.methods.maps import strongest
from circuit_assay.common.methods.operations import attention_positions
from circuit_assay.common.prompts.pairs import START

SINGLE_PROMPTS, SINGLE_HEADS, SINGLE_TOKENS = 2, 4, 32


@metric("attention_patterns", "M4", headline="strongest_attention", null=None, circuit="optional")
def measure(experiment: Experiment) -> Measurement:
    from circuit_assay.common.engine.readings import attention, whole_patterns

    graph, examples, labels = experiment.graph, experiment.examples, attention_positions(experiment)
    heads = experiment.circuit.heads or graph.heads
    places = {label: [example.clean.position(label) or 0 for example in examples] for label in (START, *labels)}
    links = [
        (query, key)
        for query, key in product(labels, places)
        if any(back <= own for own, back in zip(places[query], places[key], strict=True))
    ]
    names = [f"{query}→{key}" for query, key in links]
    telling = [column for column, (query, key) in enumerate(links) if key not in (query, START)]
    if not telling:
        raise NotApplicable("The prompts have only one position in common. Label some, with columns position:LABEL.")
    columns = list(map(graph.heads.index, heads))
    found = experiment.selection.read(attention, tuple(links)).map(lambda values: values[..., columns].swapaxes(1, 2))
    every = found.mean()
    chosen = {head: every[row] for row, head in enumerate(heads)}
    main_link = {head: telling[means.point[telling].argmax()] for head, means in chosen.items()}
    top = strongest({head: chosen[head][main_link[head]] for head in heads}, count=40)
    first, shown = next(iter(top)), list(top)[:SINGLE_HEADS]
    singles = whole_patterns(experiment.engine, experiment.rows[:SINGLE_PROMPTS], shown, SINGLE_TOKENS)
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
            {
                "positions": list(places),
                "single_heads": shown,
                "single_tokens": [[experiment.prompts.decode([t]) for t in tokens] for tokens, _ in singles],
                "single_patterns": [patterns.round(3) for _, patterns in singles],
            },
        ),
    )


if __name__ == "__main__":
    main(measure)
