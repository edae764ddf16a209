"""Compare two tasks' residual streams at the last token, layer by layer."""

import math

import numpy as np

from circuit_assay import Estimate, Experiment, NotApplicable
from circuit_assay.common.stats.similarity import Cloud, compare, debiased_cka, recentred
from circuit_assay.unstable import Array, Run

_DRAWS = 200  # Each bootstrap draw costs two eigendecompositions per layer.
_MOST_PAIRED = 2000  # Debiased CKA compares every row with every other.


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
    from circuit_assay.common.engine.readings.nodes import last_token_streams

    return run.selection.read(last_token_streams, run.source).values
