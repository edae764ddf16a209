"""Confine what a patch of directions writes to the components in which twins and prompts differ."""

from collections import defaultdict

import numpy as np

from circuit_assay import Experiment, NotApplicable, Site
from circuit_assay.common.units.directions import Direction


def confined(experiment: Experiment, variance: float) -> tuple[list[Site], int]:
    """Return the claim's sites with confined directions, and how many components they may write to in all."""
    from circuit_assay.common.engine.readings.directions import activations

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
        sites += [Site(Direction.of(own.point, own.name, own.rows, written_to=kept), at) for own in subspaces]
        count += len(kept)
    return sites, count
