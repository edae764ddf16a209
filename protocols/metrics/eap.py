"""Edge attribution patching

Every edge of the model is ranked by the size of its signed attribution. The value is 2 * AUROC - 1 for the claimed
edges against all others: 1 if they lead the ranking, 0 if they lie anywhere.

Establishes: that the claimed edges carry more of the effect than other edges, to first order.

Does not establish: that no strong edge is missing from the claim. Saturated attention hides edges from the gradient.

Source: Syed et al. 2023, arXiv 2310.10348.
"""

from circuit_assay import Experiment, Measurement, NotApplicable, Table, above, main, metric
from circuit_assay.protocols.support.eap import auroc
from circuit_assay.unstable import Attributions, GradientAt


@metric("eap", "A11.1", passes=above(0.5), everywhere=True, also_tests=("mlps", "edges"), ranks_units=True)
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


if __name__ == "__main__":
    main(measure)
