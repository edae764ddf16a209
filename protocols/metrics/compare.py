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

from circuit_assay import Experiment, Measurement, NotApplicable, main, metric
from circuit_assay.protocols.support.compare import AGAINST, side_by_side

DRAWS = 199


@metric("compare", "F3", headline="faithfulness_difference", null=None, ranks_units=True)
def measure(experiment: Experiment, against: Annotated[str | None, AGAINST] = None) -> Measurement:
    level, graph = experiment.level, experiment.graph
    if not against:
        raise NotApplicable("There is no other circuit. Give one as --against.")
    experiment, other, warnings = side_by_side(experiment, against)
    first, second, rng = set(experiment.units), set(other.units), experiment.rng("overlap")
    drawn = (level.claimed(level.random_like(other.circuit, graph, rng), graph) for _ in range(DRAWS))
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


if __name__ == "__main__":
    main(measure)
