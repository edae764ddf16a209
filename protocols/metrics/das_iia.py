"""Distributed alignment search

In the outputs of the last heads that carry a variable, an orthonormal subspace per layer is trained so that swapping it
in from a source prompt gives the counterfactual answer. Its rank (1, 4 or 16) is chosen on validation prompts. The
value is the interchange accuracy (IIA) on held-out templates and words. Random circuits are trained in the same way.
The variable is the task's main one, or else --variable. A file of prompts needs the column `counterfactual`, and
is tested on rows that the search did not see.

Establishes: that a few directions of these heads' outputs act as the variable.

Does not establish: that the model itself relies on those directions: a trained swap can wake a dormant path.

Source: Geiger et al. 2023, arXiv 2303.02536; Makelov et al. 2023.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from circuit_assay import Experiment, Measurement, NotApplicable, Option, Table, above, main, metric, shown_as
from circuit_assay.unstable import BatchedNull, NotWritten, alignment, write_output

SAVE = Option("A folder in which the learned subspace is saved as safetensors.", kind="output_folder")


def _learn(experiments: Sequence[Experiment], **_: object) -> list[alignment.AlignedSubspace]:
    carried = alignment.carried_variables(experiments[0])
    variable = experiments[0].settings.variable or carried[0]
    if variable not in carried:
        raise NotApplicable(f"No role carries a causal variable '{variable}'. Choose from: {', '.join(carried)}.")
    return alignment.learn(experiments, variable)


@shown_as("held-out interchange accuracy", rows="interchange accuracy in validation")
@metric(
    "das_iia",
    "A02.1",
    passes=above(0.8),
    null=BatchedNull(alignment.FEW_PROMPTS, prepare=_learn),
    levels=("heads",),
    cost=2.7,
)
def measure(experiment: Experiment, save_subspaces: Annotated[Path | None, SAVE] = None) -> Measurement:
    (subspace,) = _learn([experiment])
    accuracy, variable = alignment.held_out_accuracy(experiment, subspace), subspace.variable
    return Measurement(
        accuracy,
        {
            "variable": variable,
            "rank": subspace.rank,
            "heads": list(map(str, subspace.heads)),
            "saved_to": lambda: _save(experiment, subspace, save_subspaces) if save_subspaces else None,
        },
        tables=[Table("rank", validation_iia=subspace.validation)],
        reading=lambda: (
            f"Swapping a rank-{subspace.rank} subspace acts as changing {variable} in {accuracy:z.0%} of cases."
        ),
        n_items=None if experiment.sampler else accuracy.n,
    )


def _save(experiment: Experiment, subspace: alignment.AlignedSubspace, folder: Path) -> str | None:
    """Return the path of the safetensors file, or None if it could not be written."""
    from circuit_assay.protocols.support.readings import as_safetensors

    name = "".join(c if c.isalnum() else "_" for c in f"{experiment.name} {subspace.variable}")
    path = folder / f"{name}.safetensors"
    about = {
        "model": experiment.model.name,
        "variable": subspace.variable,
        "heads": ",".join(map(str, subspace.heads)),
    }
    try:
        write_output(path, as_safetensors(subspace.sites, about), "--save-subspaces")
    except NotWritten as error:  # The result is still worth having.
        experiment.reporter.show(f"{path} was not written.")
        experiment.reporter.broke(error)
        return None
    return str(path)


if __name__ == "__main__":
    main(measure)
