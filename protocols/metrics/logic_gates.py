"""Logic of connected roles

For each pathway, faithfulness is measured with its two roles on and off and the other roles on. The table is inhibitory
if adding one role to the other lowers it by 0.05; AND or OR if the interaction is over a quarter of the table's range,
upwards or downwards; and otherwise ADD. The value is the share of pathways that get the same class on both halves of
the prompts, with each of the two roles moving faithfulness by at least 0.05.

Establishes: that connected roles both matter and combine in a reproducible way.

Does not establish: that one feeds the other; parallel roles also make gates.

Source: Glennan 1996; Mackie 1965.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Null, Table, above, across, main, metric, shown_as
from circuit_assay.unstable import Pathway, stack

LEAST_EFFECT = 0.05
CLASSES = ("none", "inhibitory", "AND", "OR", "ADD")


def _table(experiment: Experiment, link: Pathway) -> Estimate:
    switched_off = ((), (link.receiver,), (link.sender,), (link.sender, link.receiver))
    return stack(
        experiment.faithfulness_of_roles([r for r in experiment.roles if r.name not in off]) for off in switched_off
    )


def _classify(table: np.ndarray) -> np.ndarray:
    both, sender, receiver, neither = table.T
    weaker = np.minimum(
        *(np.maximum(abs(both - b), abs(a - neither)) for a, b in ((sender, receiver), (receiver, sender)))
    )
    interaction = (both - sender - receiver + neither) / np.ptp(table, axis=1)
    conditions = [
        weaker < LEAST_EFFECT,
        np.maximum(sender, receiver) - both >= LEAST_EFFECT,
        interaction > 0.25,
        interaction < -0.25,
    ]
    return np.select(conditions, range(4), 4)


@shown_as("share of pathways with a stable class")
@metric("logic_gates", "A05.6", passes=above(0.5), null=Null(prompts=12), also_tests=("mlps",), cost=2.3)
def measure(experiment: Experiment) -> Measurement:
    gates = {link: [_table(half, link).map(_classify) for half in experiment.halves()] for link in experiment.links}
    repeats = {link: one.map(lambda a, b: (a == b) & (a > 0), other) for link, (one, other) in gates.items()}

    def names() -> dict[Pathway, str]:
        return {link: " or ".join(dict.fromkeys(CLASSES[half.point] for half in both)) for link, both in gates.items()}

    return Measurement(
        across(np.mean, repeats.values()).within(0, 1),
        tables=[Table("pathway", gate=names)],
        reading=lambda: "; ".join(f"{link}: {name}" for link, name in names().items()) + ".",
    )


if __name__ == "__main__":
    main(measure)
