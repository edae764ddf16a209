"""Does the direction work through a pathway that the model never uses?

A trained direction can read one thing and write into another, and so steer the model without being its mechanism. Here
the patch reads as before, but what it writes is confined to the principal components that hold 95% of the differences
between twins and prompts. The value is the share of the noising effect that is left.

Establishes: that the patch acts through directions in which the model's own activations differ.

Does not establish: that the direction is the only one, or the best. With few prompts the differences span little, which
lowers the value.

Source: Makelov et al. 2023, arXiv 2311.17030.
"""

from collections import defaultdict

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Site, Table, above, main, metric, shown_as
from circuit_assay.unstable import Direction

VARIANCE = 0.95
FOR_FIGURE = (0.5, 0.8, 0.9, 0.95, 0.99)


@shown_as("share of the effect left", figures="figures.curves:dormant")
@metric("dormant_pathway", "V1", passes=above(0.25), null=None, levels=("directions",))
def measure(experiment: Experiment) -> Measurement:
    lost = experiment.noising(experiment.sites())
    whole = lost.as_divisor("The direction's effect cannot be told from 0, so none of it can be dormant.")

    def left(variance: float) -> Estimate:
        return experiment.noising(_confined(experiment, variance)[0]) / whole

    value, n_components = left(VARIANCE), _confined(experiment, VARIANCE)[1]
    return Measurement(
        value,
        {"noising": lost, "n_components": n_components},
        lambda: (
            f"The direction carries {lost:z.0%} of the gap. {value:z.0%} of that is left when it may write only to the "
            f"{n_components} components in which twins and prompts differ."
        ),
        tables=[Table("variance", left=lambda: {f"{share:.0%}": left(share) for share in FOR_FIGURE})],
    )


def _confined(experiment: Experiment, variance: float) -> tuple[list[Site], int]:
    """Return the claim's sites with confined directions, and how many components they may write to in all."""
    from circuit_assay.protocols.support.readings import activations

    experiment.engine.require_twins()
    by_vector, sites, count = defaultdict(list), [], 0
    for unit, at in experiment.sites():
        assert isinstance(unit, Direction)
        by_vector[unit.basis, at].append(unit.subspace)
    for (whole, at), subspaces in by_vector.items():
        clean, twin = activations(experiment.engine, experiment.distinct.rows, whole, (at,))
        if not len(clean):
            raise NotApplicable(f"The prompts have no token at which {whole} is compared with the twins'.")
        # The differences are not centred, since their mean is the most usual way in which the model uses the site.
        _, sizes, components = np.linalg.svd(twin - clean, full_matrices=False)
        kept = components[: 1 + np.searchsorted(np.cumsum(sizes**2), variance * np.sum(sizes**2))]
        both = np.stack([kept, kept])
        sites += [Site(Direction.of(own.point, own.name, own.rows, written_to=both), at) for own in subspaces]
        count += len(kept)
    return sites, count


if __name__ == "__main__":
    main(measure)
