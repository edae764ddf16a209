"""Attribution patching that survives cancellation (AtP*)

An edge contributes (clean - twin sender output) x (gradient at the receiver's input) for each prompt and position.
AtP is the signed total. If that is under half the absolute total, the edge is flagged and scores the absolute total.
The value is the share of claimed edges that score above the median of the model's edges of the same kind. With
--method kramar it is the same share for the circuit's nodes, scored with the paper's QK fix and GradDrop.

Establishes: that the claimed edges rank among those that carry the effect, to first order.

Does not establish: that they are sufficient, or the size of any real patch.

Source: Kramar et al. 2024, arXiv 2403.00745; Syed et al. 2023.
"""

from typing import Annotated, Literal

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Option, Table, at_least, main, metric, shown_as
from circuit_assay.unstable import Array, Attributions, GradientAt

METHOD = Option("edges scores the claimed edges, and kramar is the paper's method for nodes.")
QUANTILE = Option("A claimed edge must beat this quantile of the model's edges of its kind.", within=(0, 1))


def _edge_scores(found: Attributions) -> tuple[Estimate, Estimate, Estimate]:
    signed, absolute = found.means[0], found.means[1]
    flagged = abs(signed) < absolute / 2
    return signed, flagged, flagged.map(np.where, absolute, abs(signed))


@shown_as("share of the claim that scores above the median", rows="AtP* score")
@metric(
    "atp_star",
    "G2b",
    headline="frac_above_threshold",
    passes=at_least(0.8),
    everywhere=True,
    also_tests=("mlps", "edges"),
    ranks_units=True,
    cost=0.4,
)
def measure(
    experiment: Experiment,
    method: Annotated[Literal["edges", "kramar"], METHOD] = "edges",
    gradient_at: GradientAt = None,
    edge_quantile: Annotated[float, QUANTILE] = 0.5,
) -> Measurement:
    quantile, nodes = edge_quantile, method == "kramar"
    found = Attributions(experiment, gradient_at, nodes=nodes)
    check, unit = found.on_check_prompts(), found.unit
    if nodes:
        scores, signed_column = found.means, {}
        details: dict[str, object] = {"rank_agreement": check.rank_agreement(check.means)}
    else:
        signed, flagged, scores = _edge_scores(found)
        check_signed, _, check_scores = _edge_scores(check)
        details = {
            "cancellation_rate": flagged[found.claimed].map(lambda flags: flags.mean(1)),
            "rank_agreement": check.rank_agreement(check_scores),
            "rank_agreement_atp": check.rank_agreement(abs(check_signed)),
        }
        signed_column = {"atp": {claim.name: signed[claim.index] for claim in found.claims}}
    above = scores.map(lambda values: _above_peers(values, found.kinds, found.claimed, quantile, found.weights))
    share = above.map(lambda flags: flags.mean(1)).mirrored()
    return Measurement(
        share,
        {
            "n_claimed": len(found.claims),
            "mean_atp_star": scores[found.claimed].map(lambda values: values.mean(1)),
            **details,
        },
        tables=[Table(unit, atp_star={claim.name: scores[claim.index] for claim in found.claims}, **signed_column)],
        reading=lambda: (
            f"{share:z.0%} of the {len(found.claims)} claimed {unit}s score above the {quantile:g} quantile "
            f"of their kind; by chance {1 - quantile:z.0%} would."
        ),
        warnings=found.warnings,
    )


def _above_peers(scores: Array, kinds: Array, chosen: Array, quantile: float, weights: Array | None = None) -> Array:
    """Say whether each chosen score is above that quantile of the scores of its kind that have any weight."""
    peers = kinds if weights is None else np.where(weights > 0, kinds, -1)
    bars = {kind: np.quantile(scores[..., peers == kind], quantile, axis=-1) for kind in set(kinds[chosen])}
    return np.asarray(scores[..., chosen] > np.stack([bars[kind] for kind in kinds[chosen]], axis=-1))


if __name__ == "__main__":
    main(measure)
