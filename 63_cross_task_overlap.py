"""Overlap of two tasks' representations

At each layer the last token's residual stream is compared between two tasks: by linear CKA, here the alignment of the
two feature covariances since the prompts are not paired, and by the mean cosine of the principal angles between their
top-k subspaces. The value is that cosine's mean over layers. The floor is one task against the other with its
features shuffled; the ceiling is one half of a task against its other half.

Establishes: whether the two tasks vary along the same directions, and at which depths.

Does not establish: shared function. Similar activity need not be used in the same way.

Source: Kornblith et al. 2019, arXiv 1905.00414.
"""

import math
from typing import Annotated

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Option, Table, main, metric, shown_as
from circuit_assay.unstable import Array, Cloud, Run, compare, debiased_cka, recentred

CLEAR_DECLINE = 0.05
TOP_K = Option("How many principal directions span a task's subspace.", within=(1, 32))
_DRAWS = 200  # Each bootstrap draw costs two eigendecompositions per layer.
_MOST_PAIRED = 2000  # Debiased CKA compares every row with every other.


@shown_as("subspace overlap", figures="figures.curves:overlap")
@metric("cross_task_overlap", "E63", headline="subspace_overlap", null=None, compares_tasks=True)
def measure(experiment: Experiment, top_k: Annotated[int, TOP_K] = 5) -> Measurement:
    found = Overlap(experiment, top_k)
    third = max(1, len(found.layers) // 3)
    overlap = found.cosines.map(lambda cosines: cosines.mean(1)).within(0, 1)
    decline = found.cka.map(lambda cka: cka[:, :third].mean(1) - cka[:, -third:].mean(1))
    declines = float(decline) > CLEAR_DECLINE and decline.differs_from_zero
    floor, ceiling = float(found.floor[:, 1].mean()), float(found.ceiling[:, 1].mean())

    def reading() -> str:
        if declines:
            return "Similarity falls with depth: the tasks share early features and part ways in late layers."
        if float(overlap) > (floor + ceiling) / 2:
            return "The overlap is nearer its ceiling than its floor and does not fall: the tasks share directions."
        return "The overlap is nearer its floor than its ceiling and does not fall: the tasks use separate directions."

    return Measurement(
        overlap,
        {
            "subspace_overlap_floor": floor,
            "subspace_overlap_ceiling": ceiling,
            "mean_cka": found.cka.map(lambda cka: cka.mean(1)),
            "cka_decline": decline,
            "cka_declines": declines,
        },
        tables=[
            Table(
                "layer",
                cka=found.by_layer(found.cka),
                cka_floor=found.by_layer(found.floor[:, 0]),
                cka_ceiling=found.by_layer(found.ceiling[:, 0]),
                subspace_overlap=found.by_layer(found.cosines),
                twin_cka=found.by_layer(found.twin_cka()),
            )
        ],
        reading=reading,
    )


class Overlap:
    """The tasks' similarity by layer. A row of `floor` or `ceiling` holds a layer's CKA and its mean cosine."""

    def __init__(self, experiment: Experiment, k: int) -> None:
        assert experiment.partner is not None
        partner, experiment = experiment.partner.set_up().distinct, experiment.distinct
        self._experiment = experiment
        one, other = _streams(experiment.clean), _streams(partner.clean)
        self.layers = range(one.shape[1])
        n = min(len(one), len(other))
        if n < 2 * (k + 1):
            raise NotApplicable(f"Each task needs at least {2 * (k + 1)} prompts. Use more, or lower --top-k.")
        weights = experiment.selection.weights[: _DRAWS + 1], partner.selection.weights[: _DRAWS + 1]
        rng, done = np.random.default_rng(experiment.settings.seed), experiment.reporter.progress()
        draws, floors, ceilings = [], [], []
        for layer in self.layers:
            x, y = one[:, layer], other[:, layer]
            clouds = Cloud(x), Cloud(y)
            if min(cloud.rank for cloud in clouds) < k:
                raise NotApplicable(f"At layer {layer} a task varies in fewer than {k} directions. Lower --top-k.")
            draws.append(recentred(compare(*clouds, k, weights)))
            floors.append(compare(clouds[0], Cloud(rng.permutation(y, axis=1)), k)[0])
            halves = (np.array_split(rng.permutation(rows), 2) for rows in (x, y))
            ceilings.append(np.mean([compare(Cloud(a), Cloud(b), k)[0] for a, b in halves], axis=0))
            done(1 / len(self.layers))
        self.cka, self.cosines = (Estimate.of_draws(np.stack(draws, axis=1)[..., i], n) for i in range(2))
        self.floor, self.ceiling = np.array(floors), np.array(ceilings)

    def twin_cka(self) -> Array:
        """Compare the first task's prompts with their own twins, which is the only case in which rows are paired."""
        clean, twin = (_streams(run)[:_MOST_PAIRED] for run in (self._experiment.clean, self._experiment.twin))
        return np.array([debiased_cka(clean[:, layer], twin[:, layer]) for layer in self.layers])

    def by_layer(self, values: Estimate | Array) -> dict[int, Estimate | float | None]:
        if isinstance(values, Estimate):
            return {layer: values[layer] for layer in self.layers}
        return {layer: value if math.isfinite(value) else None for layer, value in enumerate(values.tolist())}


def _streams(run: Run) -> Array:
    from circuit_assay.protocols.support.readings import last_token_streams

    return run.selection.read(last_token_streams, run.source).values


if __name__ == "__main__":
    main(measure)
