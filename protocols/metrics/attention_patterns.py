"""Where heads look

The mean attention from each labelled position to each that it sees, for the heads of `--heads` or the circuit, or else
for all. The result also holds the whole patterns of two single prompts. The value is the strongest attention to another
token than the head's own or the first, where heads rest when they have nothing to do. It needs no circuit.

Establishes: which tokens a head reads on these prompts.

Does not establish: that what it reads matters. Patch the head to see that.

Source: Wang et al. 2022.
"""

from circuit_assay import Experiment, Grid, Measurement, NotApplicable, Table, main, metric, shown_as
from circuit_assay.protocols.support.attention_patterns import (
    attending_heads,
    links_of,
    mean_attention,
    single_patterns,
)
from circuit_assay.unstable import maps

SINGLE_HEADS = 4


@shown_as(figures="figures.heads:attention")
@metric("attention_patterns", "M4", headline="strongest_attention", null=None, circuit="optional")
def measure(experiment: Experiment) -> Measurement:
    heads = attending_heads(experiment)
    positions, links = links_of(experiment)
    first_token = positions[0]
    names = [f"{query}→{key}" for query, key in links]
    telling = [column for column, (query, key) in enumerate(links) if key not in (query, first_token)]
    if not telling:
        raise NotApplicable("The prompts have only one position in common. Label some, with columns position:LABEL.")
    every = mean_attention(experiment, heads, links)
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
            {"positions": positions, **single_patterns(experiment, shown)},
        ),
    )


if __name__ == "__main__":
    main(measure)
