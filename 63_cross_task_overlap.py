"""Overlap of two tasks' representations

At each layer the last token's residual stream is compared between two tasks: by linear CKA, here the alignment of the
two feature covariances since the prompts are not paired, and by the mean cosine of the principal angles between their
top-k subspaces. The value is that cosine's mean over layers. The floor is one task against the other with its
features shuffled; the ceiling is one half of a task against its other half.

Establishes: whether the two tasks vary along the same directions, and at which depths.

Does not establish: shared function. Similar activity need not be used in the same way.

Source: Kornblith et al. 2019, arXiv 1905.00414.
"""

from typing import Annotated

from circuit_assay import Experiment, Measurement, Option, Table, main, metric, shown_as
from circuit_assay.protocols.support.cross_task_overlap import Overlap

CLEAR_DECLINE = 0.05
TOP_K = Option("How many principal directions span a task's subspace.", within=(1, 32))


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


if __name__ == "__main__":
    main(measure)
