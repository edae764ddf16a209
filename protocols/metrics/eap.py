"""Edge attribution patching

Every edge of the model is ranked by the size of its signed attribution. The value is 2 * AUROC - 1 for the claimed
edges against all others: 1 if they lead the ranking, 0 if they lie anywhere.

Establishes: that the claimed edges carry more of the effect than other edges, to first order.

Does not establish: that no strong edge is missing from the claim. Saturated attention hides edges from the gradient.

Source: Syed et al. 2023, arXiv 2310.10348.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, NotApplicable, Table, above, main, metric, shown_as
from circuit_assay.unstable import Array, Attributions, GradientAt


@shown_as("2 × AUROC − 1", arrow_widths="attribution_per_edge")
@metric("eap", "A11.1", passes=above(0.5), everywhere=True, also_tests=("mlps", "edges"), ranks_units=True, cost=2.7)
def measure(experiment: Experiment, gradient_at: GradientAt = None) -> Measurement:
    found = Attributions(experiment, gradient_at)
    if len(found.claimed) == len(found.kinds):
        raise NotApplicable(f"The claim holds every {found.unit} that is ranked, so there is none for it to outrank.")
    signed = found.means[0]
    area = abs(signed).map(lambda sizes: auroc(sizes, found.claimed, found.weights)).mirrored()
    return Measurement(
        (area * 2 - 1).within(-1, 1),
        {"auroc": area},
        tables=[Table(found.unit, attribution={claim.name: signed[claim.index] for claim in found.claims})],
        reading=lambda: f"A claimed {found.unit} outranks {area:z.0%} of the other {found.unit}s, on average.",
        warnings=found.warnings,
    )


def auroc(scores: Array, chosen: Array, weights: Array | None = None) -> Array:
    """Return how often a chosen score beats another in each row. The others count by weight, and ties count half."""
    counts, found = np.delete(np.ones(scores.shape[-1]) if weights is None else weights, chosen), []
    for others, own in zip(np.delete(scores, chosen, axis=-1), scores[:, chosen], strict=True):
        order = slice(None) if weights is None else np.argsort(others)
        ranked, below = np.sort(others), np.append(0, counts[order].cumsum())
        found.append(np.mean(below[ranked.searchsorted(own, "left")] + below[ranked.searchsorted(own, "right")]) / 2)
    return np.asarray(np.array(found) / counts.sum())


if __name__ == "__main__":
    main(measure)
