"""Two circuits compared

The value is the circuit's faithfulness minus that of the one given as --against, on the same prompts. Their overlap is
set against chance, which is the overlap once the other's heads are drawn anew within their layers.

Establishes: which of two claims at one level keeps more of the effect, and whether they share more than their shapes
would lead one to expect.

Does not establish: that the larger overlap or faithfulness is the better explanation. More units usually keep more.

Source: Hanna et al. 2024.
"""

from typing import Annotated

import numpy as np

from circuit_assay import Experiment, Measurement, NotApplicable, Option, main, metric
from circuit_assay.unstable import Caveat, choose_claim, coded, fitted, level_for, named_circuit

DRAWS = 199
AGAINST = Option(
    "The other circuit: a published one's name, a file, or heads.",
    check=lambda name, settings, _: named_circuit(name, settings.top_edges),
)


@metric("compare", "F3", headline="faithfulness_difference", null=None, ranks_units=True)
def measure(experiment: Experiment, against: Annotated[str | None, AGAINST] = None) -> Measurement:
    level, graph = experiment.level, experiment.graph
    if not against:
        raise NotApplicable("There is no other circuit. Give one as --against.")
    experiment, other, warnings = _side_by_side(experiment, against)
    first, second, rng = set(experiment.units), set(other.units), experiment.rng("overlap")
    null = level.null(other.circuit, graph)
    drawn = (level.claimed(null.draw(rng), graph) for _ in range(DRAWS))
    shared, by_chance = len(first & second), np.array([len(first.intersection(units)) for units in drawn])
    runs = [one.alone(one.sites()) for one in (experiment, other)]
    difference = (runs[0] - runs[1]).share_of(experiment.universe_effect())
    kept = list(map(experiment.faithfulness, runs))
    return Measurement(
        difference,
        {
            **dict(zip(("faithfulness_first", "faithfulness_second"), kept, strict=True)),
            "n_shared": shared,
            "n_shared_by_chance": by_chance.mean(),
            "overlap_p_value": (1 + (by_chance >= shared).sum()) / (1 + DRAWS),
            "jaccard": shared / len(first | second),
            "only_in_first": [str(unit) for unit in experiment.units if unit not in second],
            "only_in_second": [str(unit) for unit in other.units if unit not in first],
        },
        lambda: (
            f"{experiment.circuit.name} keeps {kept[0]:z.0%} with {len(first):,} {level.name}, and "
            f"{other.circuit.name} {kept[1]:z.0%} with {len(second):,}. "
            f"They share {shared:,}, where chance gives {by_chance.mean():.1f}."
        ),
        n_items=experiment.n_prompts,
        warnings=warnings,
    )


def _side_by_side(experiment: Experiment, against: str) -> tuple[Experiment, Experiment, list[Caveat]]:
    """Return an experiment for each circuit, and the warnings about the second.

    Both leave out the prompts on which the second circuit was found.
    """
    level, graph = experiment.level, experiment.graph
    circuit = named_circuit(against, experiment.settings.top_edges)
    if (theirs := level_for(circuit, experiment.settings.level_asked)).name != level.name:
        raise NotApplicable(f"One circuit claims {level.name} and the other {theirs.name}. Choose one --level.")
    own_caveats = experiment.caveats
    circuit, experiment = choose_claim(experiment, circuit)
    other = fitted(experiment, circuit.beside(experiment.circuit))
    if other.engine is not experiment.engine or other.level.size(graph) != level.size(graph):
        raise NotApplicable("The circuits differ in their dictionaries or error terms, so their F has different zeros.")
    if set(other.free) != set(experiment.free):
        raise NotApplicable("The circuits leave different units free, so their F has different zeros. List the same.")
    caveats = *other.caveats[len(own_caveats) :], *coded("untested_parts", level.untested(circuit).values())
    return experiment, other, [caveat._replace(text=f"{circuit.name}: {caveat.text}") for caveat in caveats]


if __name__ == "__main__":
    main(measure)
