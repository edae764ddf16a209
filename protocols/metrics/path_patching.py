"""Path patching of the claimed edges

All claimed edges, except those into the logits, carry the twin's values at once. Everything else reads the run's own.
The value is the share of the gap that is lost. The details give each pathway alone, those into the logits too.

Establishes: that the effect travels along the claimed connections between the circuit's parts.

Does not establish: that each edge is needed, or that nothing travels through MLPs or other heads.

Source: Wang et al. 2022; Goldowsky-Dill et al. 2023.
"""

from circuit_assay import Experiment, Measurement, Null, Table, above, main, metric, shown_as


@shown_as("share of the gap lost", rows="share of the gap lost", arrow_widths="effect_per_pathway")
@metric(
    "path_patching",
    "A02.6",
    passes=above(0.5),
    null=Null(prompts=16),
    also_tests=("mlps", "edges"),
    ranks_units=True,
    cost=1.4,
)
def measure(experiment: Experiment) -> Measurement:
    run, pathways, what = experiment.level.with_wiring_corrupted(experiment.clean, experiment.twin, experiment.circuit)
    lost = (experiment.clean - run).share_of(experiment.gap)
    return Measurement(
        lost,
        tables=[Table("pathway", effect={pathway: experiment.pathway_effect([pathway]) for pathway in pathways})],
        reading=lambda: f"Corrupting the {what} loses {lost:z.0%} of the gap.",
    )


if __name__ == "__main__":
    main(measure)
